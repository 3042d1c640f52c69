//! [`Stream::enqueue`], through which all work reaches a stream, and its variants.

use std::ptr;

use smallvec::SmallVec;

use super::{
    Fences, Mode, Usage, mode::inside_submit, recording, tracker::GateGuard, usage::Reach,
};
use crate::{Device, Error, Result, Stream, error, sys::CUstream};

/// Work with up to this many gated resources stays off the heap.
const INLINE_GATES: usize = 17;

type Gates<'a> = SmallVec<[GateGuard<'a>; INLINE_GATES]>;

impl Stream {
    /// Makes this stream wait for all earlier work that conflicts with `usages`, then calls `work`
    /// with a live raw stream and the context current. Inside a capture `work` gets the capture's
    /// hidden stream, and the waiting is left to each replay.
    ///
    /// `work` must not wait for the GPU, because it runs with locks held: the stream's turn and the
    /// resources' gates.
    #[inline]
    pub(crate) fn enqueue<'a, R>(
        &self,
        usages: impl IntoIterator<Item = Usage<'a>, IntoIter: Clone>,
        work: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let usages = usages.into_iter();
        let context = self.0.lane.context;
        let mut has_gates = false;
        // Over a launch's chain of arguments, this compiles to less than a `for` loop does.
        usages.clone().try_for_each(|Usage { resource, reach, .. }| {
            if !ptr::eq(resource.tracker.context, context) {
                match reach {
                    Reach::None => return Err(self.wrong_device(resource.device())),
                    Reach::Peers => self.device().check_peer_access(resource.device())?,
                    Reach::Any => {}
                }
            }
            has_gates |= resource.tracker.is_gated();
            Ok(())
        })?;
        let _current = context.enter()?;
        match Mode::current() {
            Mode::Eager => {
                let _turn = self.0.shared_turn();
                let in_order =
                    |usages| self.order_after_conflicts(usages).map(|()| work(self.as_raw()));
                if has_gates { under_gates(usages, in_order) } else { in_order(usages) }
            }
            Mode::Capturing => recording::redirect(self, usages).map(work),
            Mode::InSubmit => Err(inside_submit()),
        }
    }

    /// [`enqueue`](Self::enqueue) for the one driver call that launches a graph of `device`.
    /// `usages` must list each resource once, in the order in which gates are locked: by address,
    /// with the graph's own resource last.
    pub(crate) fn enqueue_replay<'a, R>(
        &self,
        device: Device,
        usages: impl Iterator<Item = Usage<'a>> + Clone,
        launch: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        self.require_eager("a replay")?;
        check_device(self, device)?;
        let _current = device.0.enter()?;
        // The turn is taken first, so that a replay holds no gate while it waits for its turn.
        let _turn = self.0.exclusive_turn();
        let mut gates = Gates::with_capacity(usages.size_hint().0);
        for Usage { resource, writes, .. } in usages.clone() {
            if resource.tracker.is_gated() {
                gates.push(resource.tracker.lock_gate(writes));
            }
        }
        self.order_after_conflicts(usages)?;
        Ok(self.0.between_replays(launch))
    }

    /// [`enqueue`](Self::enqueue) for work that cannot be captured. `what` names it in the error.
    pub(crate) fn enqueue_eager<'a, R>(
        &self,
        what: &str,
        usages: impl IntoIterator<Item = Usage<'a>, IntoIter: Clone>,
        work: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        self.require_eager(what)?;
        self.enqueue(usages, work)
    }

    /// Fails if this thread is capturing or inside `submit`. `what` names the work in the error.
    pub(crate) fn require_eager(&self, what: &str) -> Result<()> {
        match Mode::current() {
            Mode::Eager => Ok(()),
            Mode::Capturing => Err(error!(
                NotCapturable,
                "{what} cannot be part of a graph; do it before or after the capture"
            )),
            Mode::InSubmit => Err(inside_submit()),
        }
    }

    #[inline]
    fn order_after_conflicts<'a>(&self, usages: impl Iterator<Item = Usage<'a>>) -> Result<()> {
        let mut fences = Fences::on(&self.0);
        for Usage { resource, writes, .. } in usages {
            match writes {
                true => resource.tracker.write(&mut fences)?,
                false => resource.tracker.read(&mut fences)?,
            }
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn wrong_device(&self, owner: Device) -> Error {
        error!(
            InvalidArgument,
            "a buffer, kernel, plan or graph of {owner} (context {:?}) was used on a stream of {} \
             (context {:?}); use a stream of its own device",
            owner.as_raw(),
            self.device(),
            self.device().as_raw()
        )
    }
}

/// Runs `work` under the gate of each gated resource, taken for writing if any of its uses writes.
#[inline(never)]
fn under_gates<'a, I: Iterator<Item = Usage<'a>> + Clone, R>(
    usages: I,
    work: impl FnOnce(I) -> R,
) -> R {
    let mut gated = SmallVec::<[_; INLINE_GATES]>::new();
    for Usage { resource, writes, .. } in usages.clone() {
        if resource.tracker.is_gated() {
            gated.push((&resource.tracker, writes));
        }
    }
    // All threads lock gates in order of address, so that they cannot deadlock.
    gated.sort_unstable_by_key(|(tracker, _)| ptr::from_ref(*tracker));
    let mut gates = Gates::with_capacity(gated.len());
    for uses in gated.chunk_by(|one, next| ptr::eq(one.0, next.0)) {
        gates.push(uses[0].0.lock_gate(uses.iter().any(|&(_, writes)| writes)));
    }
    work(usages)
}

/// Checks that `stream` belongs to `owner`.
pub fn check_device(stream: &Stream, owner: Device) -> Result<()> {
    if stream.device() == owner { Ok(()) } else { Err(stream.wrong_device(owner)) }
}
