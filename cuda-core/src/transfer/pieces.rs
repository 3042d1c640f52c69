//! Copies of plain host slices, through pinned slots.
//!
//! The GPU touches only slots, so it never touches the caller's memory after the call returns.
//! (When no slot can be had, [`copy_directly`] waits for the copy instead.)
//!
//! A long copy is cut into *pieces* the size of a slot. One CPU core cannot fill slots as fast as
//! the bus empties them, so large copies use several threads. Each piece is queued by itself, so
//! that no lock is held while a thread waits for a slot.
#![allow(unsafe_code)]

use std::{num::NonZero, ptr, slice, sync::LazyLock, thread};

use smallvec::SmallVec;

use super::{
    slots::{Slot, Slots},
    uncached,
};
use crate::{
    Device, Result, Stream,
    driver::{call, call_relaxed},
    locks::{Mutex, rank},
    order::Usage,
    sys::{CUdeviceptr, CUstream},
};

const MOST_THREADS: usize = 12;
/// The least that a thread must copy to be worth starting.
const BYTES_PER_THREAD: usize = 4 << 20;
/// A download of this size or more would not stay in the CPU's caches anyway.
const UNCACHED_BYTES: usize = 64 << 20;
/// A thread empties one slot while the GPU copies to its others.
const DOWNLOAD_SLOTS: usize = 3;
/// The same for filling. With fewer slots, more of them stay in the CPU's cache, which the GPU reads.
const UPLOAD_SLOTS: usize = 2;

/// What the pieces of one copy share. The stream's context must be current.
pub(super) struct Transfer<'a> {
    pub(super) stream: &'a Stream,
    pub(super) usage: Usage<'a>,
    pub(super) slots: Slots,
}

impl Transfer<'_> {
    /// Takes one more slot for a thread that has `held` of its `most`. `None` means that it must
    /// reuse one of those, or copy without a slot if it has none.
    fn another_slot(&self, held: usize, most: usize) -> Result<Option<Slot>> {
        match held {
            0 => self.slots.take_or_wait_for(self.stream.0.lane),
            _ if held < most => self.slots.take(),
            _ => Ok(None),
        }
    }

    /// Queues a `copy` to or from the memory of `slot`, and records the slot's `last_copy` after
    /// it.
    pub(super) fn queue(
        &self,
        slot: Slot,
        copy: impl FnOnce(CUstream, *mut u8) -> Result<()>,
    ) -> Result<Slot> {
        let queued = self.stream.enqueue([self.usage], |stream| {
            copy(stream, slot.as_ptr())?;
            // SAFETY: `enqueue` gives a live stream of the current context, which is the slot's.
            unsafe { slot.last_copy.record_on(stream) }
        });
        match queued {
            Ok(marked) => marked.map(|()| slot),
            Err(refusal) => {
                self.slots.give_back_idle(slot);
                Err(refusal)
            }
        }
    }
}

/// # Safety
///
/// `usage` declares a write of `host.len()` bytes at `to`, on the stream's device. The calling
/// thread is neither capturing nor inside `submit`.
pub(super) unsafe fn upload(
    stream: &Stream,
    host: &[u8],
    usage: Usage<'_>,
    to: CUdeviceptr,
) -> Result<()> {
    let device = stream.device();
    let transfer = Transfer { stream, usage, slots: Slots::fitting(device, host.len()) };
    let pieces = host.chunks(Slots::LARGE).zip((to..).step_by(Slots::LARGE));
    in_parallel(device, host.len(), pieces, |next_piece| {
        let mut busy = SmallVec::<[Slot; UPLOAD_SLOTS]>::new();
        let mut send = |(piece, to): (&[u8], CUdeviceptr)| {
            // SAFETY: `from` holds the piece until the copy is over; the caller vouches for `to`.
            let copy = |raw, from: *const u8| unsafe {
                call!(cuMemcpyHtoDAsync_v2(to, from.cast(), piece.len(), raw))
            };
            let slot = match transfer.another_slot(busy.len(), UPLOAD_SLOTS)? {
                Some(slot) => slot,
                None if busy.is_empty() => {
                    return copy_directly(stream, usage, |raw| copy(raw, piece.as_ptr()));
                }
                None => busy[0].last_copy.synchronize().map(|()| busy.remove(0))?,
            };
            // SAFETY: the slot is idle, ours and as long as any piece.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), slot.as_ptr(), piece.len()) };
            busy.push(transfer.queue(slot, |raw, from| copy(raw, from))?);
            Ok(())
        };
        let outcome = std::iter::from_fn(next_piece).try_for_each(&mut send);
        transfer.slots.give_back(busy);
        outcome
    })
}

/// # Safety
///
/// `usage` declares a read of `host.len()` bytes at `from`, on the stream's device. The calling
/// thread is neither capturing nor inside `submit`.
pub(super) unsafe fn download(
    stream: &Stream,
    usage: Usage<'_>,
    from: CUdeviceptr,
    host: &mut [u8],
) -> Result<()> {
    let (device, bytes) = (stream.device(), host.len());
    let transfer = Transfer { stream, usage, slots: Slots::fitting(device, bytes) };
    let pieces = host.chunks_mut(Slots::LARGE).zip((from..).step_by(Slots::LARGE));
    in_parallel(device, bytes, pieces, |next_piece| {
        let mut arriving = SmallVec::<[(Slot, &mut [u8]); DOWNLOAD_SLOTS]>::new();
        let receive = |(slot, piece): (Slot, &mut [u8])| -> Result<Slot> {
            slot.last_copy.synchronize()?;
            // SAFETY: the copy into the slot has finished, and was as long as `piece`.
            let arrived = unsafe { slice::from_raw_parts(slot.as_ptr(), piece.len()) };
            match bytes {
                UNCACHED_BYTES.. => uncached::copy(arrived, piece),
                _ => piece.copy_from_slice(arrived),
            }
            Ok(slot)
        };
        let outcome = std::iter::from_fn(next_piece).try_for_each(|(piece, from)| {
            let len = piece.len();
            // SAFETY: `to` has room for the piece until the copy is over; the caller vouches for
            // `from`.
            let copy = |raw, to: *mut u8| unsafe {
                call!(cuMemcpyDtoHAsync_v2(to.cast(), from, len, raw))
            };
            let slot = match transfer.another_slot(arriving.len(), DOWNLOAD_SLOTS)? {
                Some(slot) => slot,
                None if arriving.is_empty() => {
                    return copy_directly(stream, usage, |raw| copy(raw, piece.as_mut_ptr()));
                }
                None => receive(arriving.remove(0))?,
            };
            arriving.push((transfer.queue(slot, copy)?, piece));
            Ok(())
        });
        // After an error too, so that the slots come back.
        let finish = |last| receive(last).map(|slot| transfer.slots.give_back_idle(slot));
        arriving.into_iter().map(finish).fold(outcome, Result::and)
    })
}

/// Queues a `copy` to or from the caller's own memory, and returns once it is over. The stream's
/// context must be current.
pub(super) fn copy_directly(
    stream: &Stream,
    usage: Usage<'_>,
    copy: impl FnOnce(CUstream) -> Result<()>,
) -> Result<()> {
    // The driver may wait for earlier work inside such a copy, while `enqueue` holds its locks. So
    // first queue the fences alone, and wait for that work with no lock held.
    stream.enqueue([usage], |_| ())?;
    stream.synchronize()?;
    stream.enqueue([usage], copy)??;
    // SAFETY: the stream is live. This wait fails only when the context is lost, which stops the
    // copy too.
    stream.synchronize().or_else(|_| unsafe { call_relaxed!(cuStreamSynchronize(stream.as_raw())) })
}

/// Runs `worker` on as many threads as a copy of `bytes` is worth, each with the context current. A
/// worker is given a function that returns the next of `pieces` that no thread has taken.
fn in_parallel<P>(
    device: Device,
    bytes: usize,
    pieces: impl Iterator<Item = P> + Send,
    worker: impl Fn(&mut dyn FnMut() -> Option<P>) -> Result<()> + Sync,
) -> Result<()> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    let pieces = Mutex::<rank::Pieces, _>::new(pieces);
    let work = || device.0.enter().and_then(|_current| worker(&mut || pieces.lock().next()));
    if bytes < 2 * BYTES_PER_THREAD {
        return work();
    }
    let threads = (bytes / BYTES_PER_THREAD).min(MOST_THREADS).min(*CORES);
    thread::scope(|scope| {
        // Where a thread cannot be started, the others do its share.
        let worker_threads: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let joined = worker_threads.into_iter().map(|worker_thread| {
            worker_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        joined.fold(work(), Result::and)
    })
}
