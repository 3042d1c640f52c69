//! Lanes. A lane is our record of one CUDA stream, which is either *our own* (we created it) or
//! *imported* (other code lent it through `Stream::borrow_raw`).
//!
//! A resource remembers which streams used it, and may outlive their `Stream` handles. So it refers
//! to lanes, which are never destroyed. A `Stream` only *leases* a lane, and a later `Stream` may
//! lease the same one. The work of the later lease always runs after that of the earlier, so
//! waiting for a lane covers all the work that it has ever had.
#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, VecDeque},
    ptr,
};

use crate::{
    Device, Error, Event, Result,
    context::Context,
    driver::{call, call_relaxed},
    handle::Handle,
    locals::Locals,
    locks::{Mutex, ReadGuard, RwLock, WriteGuard, rank},
    sys::{CUstream, CUstream_flags, CUstream_st},
};

/// How many lanes of a context get a bit in `Tracker::summary`. Lanes made after those are slower,
/// because each of their accesses locks the resource's history.
pub(super) const LANES_WITH_A_BIT: usize = 63;
/// A search for a lane to reuse gives up after finding this many still busy, so that its cost does
/// not grow with their number. The next search tries those last.
const MOST_BUSY_PROBES: usize = 2;

pub(crate) struct Lane {
    pub(crate) context: &'static Context,
    pub(crate) index: usize,
    bit: u64,
    /// The stream and its priority, if it is our own. Such a stream is never destroyed.
    own_stream: Option<(Handle<CUstream_st>, i32)>,
    /// Held while work is ordered and queued on this lane. A replay holds it exclusively, and all
    /// other work shares it.
    turns: RwLock<rank::Turn>,
    /// Locked for one driver call on the stream at a time. A graph's launch locks it too, so that
    /// calls made without a turn cannot overlap a replay.
    tail: Mutex<rank::Tail, Tail>,
    /// The event that others wait on to wait for this lane. Each fence records it again. That only
    /// moves it later in the lane's work, so it is safe to wait on after `tail` is unlocked.
    event: Event,
    pub(crate) locals: Locals,
}

/// How to find the end of the work queued on a lane.
enum Tail {
    /// The stream is live, so an event can be recorded on it.
    Stream(Handle<CUstream_st>),
    /// The imported stream has gone back to its owner, and `event` marks its end.
    Recorded,
    /// The end of an imported stream could not be marked.
    Unknown(Error),
}

impl Lane {
    /// This lane's bit in the summary of a resource of `context`. It is 0 if the lane has no bit,
    /// or belongs to another context.
    #[inline]
    pub(super) fn bit_in(&self, context: &Context) -> u64 {
        if ptr::eq(self.context, context) { self.bit } else { 0 }
    }

    /// Returns an event that completes once all the work queued so far has finished.
    pub(crate) fn mark_end(&self) -> Result<&Event> {
        let _current = self.context.enter()?;
        match &*self.tail.lock() {
            // SAFETY: an imported stream is not given back while the lock is held.
            Tail::Stream(stream) => unsafe { self.event.record_on(stream.0) }?,
            Tail::Recorded => {}
            Tail::Unknown(error) => return Err(error.clone()),
        }
        Ok(&self.event)
    }

    /// A way to queue work on this lane without leasing it. `None` for an imported stream, which
    /// its owner may have destroyed.
    pub(crate) fn as_queue(&'static self) -> Option<Queue> {
        self.own_stream.map(|(stream, _)| Queue { lane: self, stream })
    }
}

/// A lane together with its stream. The stream stays live for as long as this value can be reached.
pub(crate) struct Queue {
    pub(crate) lane: &'static Lane,
    stream: Handle<CUstream_st>,
}

impl Queue {
    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.stream.0
    }

    /// Makes later work wait for `event`. The lane's context must be current.
    pub(crate) fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream of a `Queue` is live.
        self.between_replays(|stream| unsafe { event.make_stream_wait(stream) })
    }

    /// Takes a turn that other threads' work may share, but a replay may not. A thread must not ask
    /// for a turn while it has one.
    #[inline]
    pub(super) fn shared_turn(&self) -> ReadGuard<'_, rank::Turn> {
        self.lane.turns.read()
    }

    /// Takes a turn that keeps all other work off the stream, as a replay needs: driver 580 loses
    /// the order between streams when `cuGraphLaunch` overlaps another thread's calls on its
    /// stream.
    #[inline]
    pub(super) fn exclusive_turn(&self) -> WriteGuard<'_, rank::Turn> {
        self.lane.turns.write()
    }

    /// Runs one driver call on the stream, at a moment when no graph is being launched on it.
    ///
    /// This takes no turn, because an allocation or a drop may come from a thread that has one
    /// already. If a replay were waiting for that turn to end, asking for a second would deadlock.
    pub(crate) fn between_replays<R>(&self, call: impl FnOnce(CUstream) -> R) -> R {
        let _tail = self.lane.tail.lock();
        call(self.raw())
    }
}

/// The use of a lane by one `Stream` and its clones.
pub(crate) struct Lease(Queue);

impl std::ops::Deref for Lease {
    type Target = Queue;

    #[inline]
    fn deref(&self) -> &Queue {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (lane, lanes) = (self.lane, Lanes::of(self.lane.context));
        if let Some((_, priority)) = lane.own_stream {
            return lanes.0.lock().draining.push_back((priority, Queue { ..self.0 }));
        }
        let marked = lane.context.enter().and_then(|_current| {
            // SAFETY: the importer keeps the stream alive until this drop has ended.
            let wait = |_| unsafe { call_relaxed!(cuStreamSynchronize(self.raw())) };
            lane.mark_end().map(drop).or_else(wait)
        });
        match marked {
            Ok(()) => {
                *lane.tail.lock() = Tail::Recorded;
                lanes.0.lock().imported.push_back((self.raw().addr(), lane));
            }
            Err(error) => *lane.tail.lock() = Tail::Unknown(error),
        }
    }
}

/// The lanes of one context.
#[derive(Default)]
pub(crate) struct Lanes(Mutex<rank::Roster, Roster>);

/// Every lane of a context, and lists of those that no `Stream` is leasing.
#[derive(Default)]
struct Roster {
    all: Vec<&'static Lane>,
    /// Our own streams that were dropped and may have work left, with their priorities.
    draining: VecDeque<(i32, Queue)>,
    /// Our own streams that were dropped and have no work left, by priority and lane index. The
    /// lowest index is reused first, since only the low ones have a bit in summaries.
    idle: BTreeMap<(i32, usize), Queue>,
    /// The lanes of dropped imports, each with the address of its last stream.
    imported: VecDeque<(usize, &'static Lane)>,
    /// See [`Lanes::housekeeping`].
    housekeeping: Option<Queue>,
}

impl Lanes {
    pub(crate) fn of(context: &Context) -> &'static Self {
        context.locals.get()
    }

    pub(crate) fn all(&self) -> Vec<&'static Lane> {
        self.0.lock().all.clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().all.len()
    }

    pub(crate) fn at(&self, index: usize) -> &'static Lane {
        self.0.lock().all[index]
    }

    /// Leases one of our own streams that has no unfinished work, creating one if none is found.
    pub(crate) fn lease(&self, context: &'static Context, priority: i32) -> Result<Lease> {
        let _current = context.enter()?;
        let mut roster = self.0.lock();
        roster.collect_drained();
        let first = roster.idle.range((priority, 0)..=(priority, usize::MAX)).next();
        let reused = first.map(|(&key, _)| key).and_then(|key| roster.idle.remove(&key));
        reused.map_or_else(|| roster.add_own(context, priority), Ok).map(Lease)
    }

    /// The lane that frees memory which several streams have used. It carries no user's work, so
    /// making it wait for those streams delays nobody.
    pub(crate) fn housekeeping(&self, context: &'static Context) -> Result<Queue> {
        let mut roster = self.0.lock();
        let queue = roster.housekeeping.take().map_or_else(|| roster.add_own(context, 0), Ok)?;
        Ok(Queue { ..*roster.housekeeping.insert(queue) })
    }

    /// # Safety
    ///
    /// `stream` belongs to `context`, which is current, and outlives the lease.
    pub(crate) unsafe fn adopt(
        &self,
        context: &'static Context,
        stream: CUstream,
    ) -> Result<Lease> {
        let stream = Handle(stream);
        let mut roster = self.0.lock();
        let Some(position) = roster.reusable_import(stream.0.addr()) else {
            let event = Event::untimed(Device(context))?;
            return Ok(Lease(Queue { lane: roster.add(context, event, stream, None), stream }));
        };
        let queue = Queue { lane: roster.imported[position].1, stream };
        queue.wait(&queue.lane.event)?;
        roster.imported.remove(position);
        *queue.lane.tail.lock() = Tail::Stream(stream);
        Ok(Lease(queue))
    }
}

impl Roster {
    /// Moves streams that have finished their work from `draining` to `idle`. The context must be
    /// current.
    fn collect_drained(&mut self) {
        let mut busy = Vec::new();
        while busy.len() < MOST_BUSY_PROBES
            && let Some((priority, queue)) = self.draining.pop_front()
        {
            // SAFETY: the stream of a `Queue` is live.
            match queue.between_replays(|stream| unsafe { call_relaxed!(cuStreamQuery(stream)) }) {
                Ok(()) => drop(self.idle.insert((priority, queue.lane.index), queue)),
                Err(_) => busy.push((priority, queue)),
            }
        }
        self.draining.extend(busy);
    }

    /// Finds a lane to reuse for importing the stream at `address`, and returns its place in
    /// `imported`. The stream will have to wait for the lane's earlier work, so the lane must be
    /// one where that costs nothing: the one this stream had before, or one whose work has
    /// finished.
    fn reusable_import(&mut self, address: usize) -> Option<usize> {
        if let Some(position) = self.imported.iter().rposition(|&(last, _)| last == address) {
            return Some(position);
        }
        for _ in 0..self.imported.len().min(MOST_BUSY_PROBES) {
            if self.imported[0].1.event.is_complete().unwrap_or(false) {
                return Some(0);
            }
            self.imported.rotate_left(1);
        }
        None
    }

    fn add_own(&mut self, context: &'static Context, priority: i32) -> Result<Queue> {
        let _current = context.enter()?;
        let event = Event::untimed(Device(context))?;
        let stream = create_stream(priority)?;
        Ok(Queue { lane: self.add(context, event, stream, Some(priority)), stream })
    }

    fn add(
        &mut self,
        context: &'static Context,
        event: Event,
        stream: Handle<CUstream_st>,
        own_priority: Option<i32>,
    ) -> &'static Lane {
        let index = self.all.len();
        let lane = Box::leak(Box::new(Lane {
            context,
            index,
            bit: if index < LANES_WITH_A_BIT { 1 << index } else { 0 },
            own_stream: own_priority.map(|priority| (stream, priority)),
            turns: RwLock::new(),
            tail: Mutex::new(Tail::Stream(stream)),
            event,
            locals: Locals::default(),
        }));
        self.all.push(lane);
        lane
    }
}

/// A stream of the current context that does not wait for the default stream.
pub(super) fn create_stream(priority: i32) -> Result<Handle<CUstream_st>> {
    let (mut stream, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING.0);
    // SAFETY: the pointer is valid for one handle.
    unsafe { call!(cuStreamCreateWithPriority(&mut stream, flags, priority)) }?;
    Ok(Handle(stream))
}
