//! Downloads that async code awaits.
//!
//! The future borrows nothing, so the values leave their buffer in the order of the stream, for
//! memory that only the download holds: a slot, or else a snapshot on the device. The lane's waiter
//! takes them from there.
#![allow(unsafe_code)]

use std::ptr;

use super::{
    host_vec,
    pieces::Transfer,
    slots::{Slot, Slots},
};
use crate::{
    Completion, Pod, Result, Slice, Stream,
    driver::{call, log_failure},
    order::{Fences, Lane, check_device},
};

impl Stream {
    /// [`download`](Self::download) for async code: a future of what `from` holds after the work
    /// queued before this call. `from` may be written or dropped at once.
    ///
    /// More than 2 MiB go by way of a copy on the device, so they need as much free memory again.
    ///
    /// ```no_run
    /// # use cutwater_core::{Buffer, Result, Stream};
    /// async fn next_token(stream: &Stream, tokens: &Buffer<u32>) -> Result<u32> {
    ///     Ok(stream.download_async(tokens).await?[0])
    /// }
    /// ```
    pub fn download_async<T: Pod + Send>(&self, from: &Slice<T>) -> Completion<Vec<T>> {
        Completion::of(|| {
            self.require_eager("a download")?;
            check_device(self, from.device())?;
            let (host, bytes) = (host_vec(from.len())?, from.byte_len());
            if bytes == 0 {
                return Ok(Completion::ready(Ok(host)));
            }
            let _current = self.device().0.enter()?;
            let slots = Slots::fitting(self.device(), bytes);
            match if bytes <= Slots::LARGE { slots.take()? } else { None } {
                // SAFETY: the slot has just been taken from those that fit.
                Some(slot) => unsafe { self.download_by_slot(from, slots, slot, host) },
                None => self.download_by_snapshot(from, host),
            }
        })
    }

    /// # Safety
    ///
    /// `slot` is idle, is one of `slots`, and holds as many bytes as `from`. The context is current.
    unsafe fn download_by_slot<T: Pod + Send>(
        &self,
        from: &Slice<T>,
        slots: Slots,
        slot: Slot,
        mut host: Vec<T>,
    ) -> Result<Completion<Vec<T>>> {
        let transfer = Transfer { stream: self, usage: from.usage(false), slots };
        // SAFETY: both ranges hold the bytes. The slot's memory is never freed, and is not given out
        // again before this copy has finished.
        let slot = transfer.queue(slot, |stream, to| unsafe {
            call!(cuMemcpyDtoHAsync_v2(to.cast(), from.as_raw(), from.byte_len(), stream))
        })?;
        let arriving = Arriving { slots: transfer.slots, slot: Some(slot) };
        Completion::after(&self.0, move || {
            // SAFETY: the copy into the slot has finished, and was as long as `host`.
            unsafe { arriving.empty_into(bytemuck::cast_slice_mut(&mut host)) };
            Ok(host)
        })
    }

    fn download_by_snapshot<T: Pod + Send>(
        &self,
        from: &Slice<T>,
        mut host: Vec<T>,
    ) -> Result<Completion<Vec<T>>> {
        let mut snapshot = self.alloc(from.len())?;
        self.copy(from, &mut snapshot)?;
        // An idle stream fetches the snapshot, and must not wait for this one's later work.
        self.hand_off(&mut snapshot)?;
        let (lane, frees_wait) = (self.0.lane, self.0.allocator.supply.frees_wait());
        Completion::after(&self.0, move || {
            let fetcher = snapshot.device().stream()?;
            fetcher.download_into(&snapshot, &mut host)?;
            if frees_wait {
                log_failure("keeping a snapshot for reuse", make_sole_user(lane, &mut snapshot));
            }
            Ok(host)
        })
    }
}

/// Lets `memory` go into the cache of `lane` when it is dropped, where it would otherwise be freed.
fn make_sole_user<T>(lane: &'static Lane, memory: &mut Slice<T>) -> Result<()> {
    let Some(queue) = lane.as_queue() else { return Ok(()) };
    let _current = lane.context.enter()?;
    memory.usage(true).resource.tracker.write(&mut Fences::on(&queue))
}

/// A slot whose `last_copy` follows a download into it. It goes back even if it is never emptied, as
/// when no waiter can be started, since only so many slots are ever made.
struct Arriving {
    slots: Slots,
    slot: Option<Slot>,
}

impl Arriving {
    /// # Safety
    ///
    /// The download has finished, and was as long as `host`.
    unsafe fn empty_into(mut self, host: &mut [u8]) {
        let Some(slot) = self.slot.take() else { return };
        // SAFETY: the caller vouches for the bytes, and the slot is ours.
        unsafe { ptr::copy_nonoverlapping(slot.as_ptr(), host.as_mut_ptr(), host.len()) };
        self.slots.give_back_idle(slot);
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        self.slots.give_back(self.slot.take());
    }
}
