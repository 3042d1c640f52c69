//! Who has used a resource, and whom the next user must wait for.

use std::{
    ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use super::{Lane, Queue, lane::LANES_WITH_A_BIT};
use crate::{Event, Result, context::Context, internal::lock};

/// Set in a summary unless the lanes' bits tell the whole history.
const INCOMPLETE: u64 = 1 << LANES_WITH_A_BIT;

pub(crate) struct Tracker {
    pub(crate) context: &'static Context,
    /// The bits of the lanes in `history`, so that the common case takes no lock. A bit appears
    /// only after its lane's wait for the last write has been queued.
    summary: AtomicU64,
    history: Mutex<History>,
    /// Whether accesses can conflict here without the borrow checker having ordered their calls.
    /// Then each holds `gate` until its work is queued, which orders them instead.
    gated: AtomicBool,
    gate: Mutex<()>,
}

struct History {
    last_write: Option<Write>,
    /// The lanes that have read since, apart from the writer's.
    readers: Vec<&'static Lane>,
    /// The lanes that writes have displaced, kept for what is not memory. A module's gate can close
    /// while a launch is on its way, and then a write does not follow that launch.
    displaced: Option<Vec<&'static Lane>>,
}

enum Write {
    /// Somewhere in this lane's work, as are any later reads by that lane.
    On(&'static Lane),
    Before(Event),
}

impl History {
    fn lanes(&self) -> impl Iterator<Item = &'static Lane> {
        let writer = match self.last_write {
            Some(Write::On(lane)) => Some(lane),
            _ => None,
        };
        writer.into_iter().chain(self.readers.iter().copied())
    }

    fn summary(&self, context: &Context) -> u64 {
        let start = if matches!(self.last_write, Some(Write::On(_))) { 0 } else { INCOMPLETE };
        self.lanes()
            .map(|lane| lane.bit_in(context))
            .fold(start, |bits, bit| bits | if bit == 0 { INCOMPLETE } else { bit })
    }
}

impl Tracker {
    /// Tracks a resource that is ready in the order of `writer`, or everywhere if there is none.
    #[inline]
    pub(crate) fn new(context: &'static Context, writer: Option<&'static Lane>) -> Self {
        let history = History {
            last_write: writer.map(Write::On),
            readers: Vec::new(),
            displaced: writer.is_none().then(Vec::new),
        };
        Self {
            context,
            summary: AtomicU64::new(history.summary(context)),
            history: Mutex::new(history),
            gated: AtomicBool::new(false),
            gate: Mutex::new(()),
        }
    }

    /// Orders the lane of `fences` after the last write.
    #[inline]
    pub(super) fn read(&self, fences: &mut Fences<'_>) -> Result<()> {
        if self.summary.load(Ordering::Acquire) & fences.queue.lane.bit_in(self.context) != 0 {
            return Ok(());
        }
        self.add_reader(fences)
    }

    /// Orders the lane of `fences` after every use so far.
    #[inline]
    pub(crate) fn write(&self, fences: &mut Fences<'_>) -> Result<()> {
        if self.summary.load(Ordering::Acquire) == fences.queue.lane.bit_in(self.context) {
            return Ok(());
        }
        self.take_over(fences)
    }

    #[cold]
    fn add_reader(&self, fences: &mut Fences<'_>) -> Result<()> {
        let reader = fences.queue.lane;
        let mut history = lock(&self.history);
        if history.lanes().any(|lane| ptr::eq(lane, reader)) {
            return Ok(());
        }
        history.last_write.iter().try_for_each(|write| fences.follow_write(write))?;
        history.readers.push(reader);
        self.summary.store(history.summary(self.context), Ordering::Release);
        Ok(())
    }

    #[cold]
    fn take_over(&self, fences: &mut Fences<'_>) -> Result<()> {
        let mut history = lock(&self.history);
        history.last_write.iter().try_for_each(|write| fences.follow_write(write))?;
        history.readers.iter().try_for_each(|lane| fences.follow(lane))?;
        self.restart(&mut history, Write::On(fences.queue.lane));
        Ok(())
    }

    /// Notes that every use so far comes before `event`. Follows a [`write`](Self::write).
    pub(super) fn settle(&self, event: Event) {
        self.restart(&mut lock(&self.history), Write::Before(event));
    }

    fn restart(&self, history: &mut History, write: Write) {
        if let Some(mut displaced) = history.displaced.take() {
            displaced.extend(history.lanes());
            displaced.sort_unstable_by_key(|lane| ptr::from_ref(*lane));
            displaced.dedup_by_key(|lane| ptr::from_ref(*lane));
            history.displaced = Some(displaced);
        }
        history.last_write = Some(write);
        history.readers.clear();
        self.summary.store(history.summary(self.context), Ordering::Release);
    }

    /// The lane of the resource's own context that every use so far is on, if there is one.
    #[inline]
    pub(crate) fn sole_user(&mut self) -> Option<&'static Lane> {
        match self.history.get_mut().unwrap_or_else(PoisonError::into_inner) {
            History { last_write: Some(Write::On(lane)), readers, .. } if readers.is_empty() => {
                Some(*lane).filter(|lane| ptr::eq(lane.context, self.context))
            }
            _ => None,
        }
    }

    /// Blocks until every use so far has finished.
    pub(crate) fn wait(&self) -> Result<()> {
        let history = lock(&self.history);
        if let Some(Write::Before(event)) = &history.last_write {
            event.synchronize()?;
        }
        let displaced = history.displaced.iter().flatten().copied();
        history.lanes().chain(displaced).try_for_each(|lane| lane.mark_end()?.synchronize())
    }

    /// Makes every later access take the gate. The caller must hold a borrow that excludes all that
    /// could conflict with the accesses to come; its end publishes the flag.
    pub(crate) fn close_gate(&self) {
        self.gated.store(true, Ordering::Relaxed);
    }

    /// As [`close_gate`](Self::close_gate), before any access, so that none can slip past a write.
    pub(crate) fn close_gate_at_birth(&self) {
        self.close_gate();
        lock(&self.history).displaced = None;
    }

    #[inline]
    pub(super) fn is_gated(&self) -> bool {
        self.gated.load(Ordering::Relaxed)
    }

    pub(super) fn pass_gate(&self) -> MutexGuard<'_, ()> {
        lock(&self.gate)
    }
}

/// The waits that one piece of work needs. The queue's context must be current.
pub(crate) struct Fences<'a> {
    queue: &'a Queue,
    /// One wait per lane serves all the resources, whose earlier uses were all queued before it.
    followed: u64,
}

impl<'a> Fences<'a> {
    #[inline]
    pub(crate) fn on(queue: &'a Queue) -> Self {
        Self { queue, followed: 0 }
    }

    fn follow(&mut self, earlier: &Lane) -> Result<()> {
        let bit = earlier.bit_in(self.queue.lane.context);
        if !ptr::eq(earlier, self.queue.lane) && self.followed & bit == 0 {
            self.queue.wait(earlier.mark_end()?)?;
            self.followed |= bit;
        }
        Ok(())
    }

    fn follow_write(&mut self, write: &Write) -> Result<()> {
        match write {
            Write::On(lane) => self.follow(lane),
            Write::Before(event) => self.queue.wait(event),
        }
    }
}
