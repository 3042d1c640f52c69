//! Each lane has two *open slots*, a pageable and a pinned one, which its small uploads fill one
//! after another. An event is recorded only when the slot is given back, because recording one for
//! each upload would nearly double its cost.
#![allow(unsafe_code)]

use std::ptr;

use super::slots::{Kind, Slot, Slots};
use crate::{
    Device, Result,
    driver::call,
    locks::{Mutex, rank},
    order::Queue,
    sys::{CUdeviceptr, CUstream},
};

/// Each upload starts on a cache line of its own.
const SPACING: usize = 64;
/// The longest upload that goes through a pageable slot. Longer ones gain nothing by it, and would
/// fill the driver's queue sooner.
const MOST_PAGEABLE: usize = 4 << 10;

/// A lane's open slots, indexed by their kind, and how many of each one's bytes are used. Queued
/// copies may still be reading those.
#[derive(Default)]
pub(crate) struct OpenSlots([Mutex<rank::OpenSlot, Option<(Slot, usize)>>; 2]);

impl OpenSlots {
    /// Queues the copy through the lane's open slot. If that is full or missing, `spare` takes its
    /// place. Returns false, with no copy queued, if a spare was needed and there was none.
    ///
    /// # Safety
    ///
    /// `queue` is of these slots' lane, whose context is current. `stream` is its live stream, and
    /// may write `host.len()` bytes at `to`. `host` fits a small slot, and `spare` is an idle one of
    /// its kind.
    #[inline]
    pub(super) unsafe fn try_send(
        &self,
        queue: &Queue,
        stream: CUstream,
        host: &[u8],
        to: CUdeviceptr,
        spare: &mut Option<Slot>,
    ) -> Result<bool> {
        if host.is_empty() {
            return Ok(true);
        }
        let kind = kind_for(host);
        let mut open = self.0[kind as usize].lock();
        if open.as_ref().is_none_or(|(_, used)| used + host.len() > kind.bytes()) {
            if let Some((full, _)) = open.take() {
                // SAFETY: the caller vouches for the stream, which follows all the lane's copies.
                slots(queue, kind).give_back([unsafe { full.mark_busy(stream) }?]);
            }
            *open = spare.take().map(|slot| (slot, 0));
        }
        let Some((slot, used)) = &mut *open else { return Ok(false) };
        let place = slot.as_ptr().wrapping_add(*used);
        *used = (*used + host.len()).next_multiple_of(SPACING);
        // SAFETY: this part of the slot is inside it and unused, and is not written again before the
        // event that marks the slot busy has passed. The caller vouches for `to`.
        unsafe {
            ptr::copy_nonoverlapping(host.as_ptr(), place, host.len());
            // The call that infers the direction takes 1% less time than the one that is told it.
            call!(cuMemcpyAsync(to, place.expose_provenance() as CUdeviceptr, host.len(), stream))?;
        }
        Ok(true)
    }

    /// Gives the slots back for other streams to use. `queue` is that of their lane.
    pub(crate) fn close(&self, queue: &Queue) -> Result<()> {
        let close = |kind: Kind| {
            let Some((slot, _)) = self.0[kind as usize].lock().take() else { return Ok(()) };
            let _current = queue.lane.context.enter()?;
            // SAFETY: the stream of a `Queue` is live, and follows all the lane's copies.
            let slot = queue.between_replays(|stream| unsafe { slot.mark_busy(stream) })?;
            slots(queue, kind).give_back([slot]);
            Ok(())
        };
        close(Kind::Pageable).and(close(Kind::Small))
    }
}

#[inline]
pub(super) fn kind_for(host: &[u8]) -> Kind {
    if host.len() <= MOST_PAGEABLE { Kind::Pageable } else { Kind::Small }
}

fn slots(queue: &Queue, kind: Kind) -> Slots {
    Slots::of(Device(queue.lane.context), kind)
}
