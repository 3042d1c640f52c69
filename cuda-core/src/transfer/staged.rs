//! Copies of plain host slices, through pinned slots.
//!
//! The GPU never touches the caller's memory after the call returns, because it touches only
//! slots. One core cannot fill slots as fast as the bus drains them, so large copies use several.
#![allow(unsafe_code)]

use std::{
    num::NonZero,
    ptr,
    sync::{LazyLock, Mutex},
    thread,
};

use smallvec::SmallVec;

use super::slots::{Slot, Slots};
use crate::{
    Device, Result,
    driver::{call, call_relaxed},
    internal::{Handle, lock},
    sys::{CUdeviceptr, CUstream},
};

const MOST_THREADS: usize = 12;
/// What repays starting a thread.
const BYTES_PER_THREAD: usize = 4 << 20;
/// Each thread works on one slot while the bus works on its others.
const SLOTS_PER_THREAD: usize = 3;
/// Below this, a download has to wait anyway and the driver's own way is the quickest.
const LEAST_STAGED_DOWNLOAD: usize = 4 << 20;

/// # Safety
///
/// `stream` is a live stream of `device`, whose context is current, and may write `host.len()`
/// bytes at `to`.
pub(super) unsafe fn upload(
    device: Device,
    stream: CUstream,
    host: &[u8],
    to: CUdeviceptr,
) -> Result<()> {
    let (slots, stream) = (Slots::large(device), Handle(stream));
    let pieces = host.chunks(slots.bytes).zip((to..).step_by(slots.bytes));
    in_parallel(device, host.len(), pieces, |next_piece| {
        let stream = { stream }.0;
        let mut busy = SmallVec::<[Slot; SLOTS_PER_THREAD]>::new();
        let mut send = |(piece, to): (&[u8], CUdeviceptr)| {
            let fresh = if busy.len() < SLOTS_PER_THREAD { slots.take()? } else { None };
            let slot = match fresh {
                Some(slot) => slot,
                // SAFETY: the piece is part of what the caller vouches for.
                None if busy.is_empty() => return unsafe { upload_directly(stream, piece, to) },
                None => busy[0].last_copy.synchronize().map(|()| busy.remove(0))?,
            };
            // SAFETY: the slot is idle, ours and as long as any piece; the caller vouches for `to`.
            unsafe {
                ptr::copy_nonoverlapping(piece.as_ptr(), slot.as_ptr(), piece.len());
                call!(cuMemcpyHtoDAsync_v2(to, slot.as_ptr().cast(), piece.len(), stream))?;
                busy.push(slot.mark_busy(stream)?);
            }
            Ok(())
        };
        let outcome = std::iter::from_fn(next_piece).try_for_each(&mut send);
        slots.give_back(busy);
        outcome
    })
}

/// # Safety
///
/// `stream` is a live stream of `device`, whose context is current, and may read `host.len()`
/// bytes at `from`.
pub(super) unsafe fn download(
    device: Device,
    stream: CUstream,
    from: CUdeviceptr,
    host: &mut [u8],
) -> Result<()> {
    match host.len() {
        0 => return Ok(()),
        // SAFETY: the caller's promise is the same.
        1..LEAST_STAGED_DOWNLOAD => return unsafe { download_directly(stream, from, host) },
        _ => {}
    }
    let (slots, stream, bytes) = (Slots::large(device), Handle(stream), host.len());
    let pieces = host.chunks_mut(slots.bytes).zip((from..).step_by(slots.bytes));
    in_parallel(device, bytes, pieces, |next_piece| {
        let stream = { stream }.0;
        let mut arriving = SmallVec::<[(Slot, &mut [u8]); SLOTS_PER_THREAD]>::new();
        let receive = |(slot, piece): (Slot, &mut [u8])| -> Result<Slot> {
            slot.last_copy.synchronize()?;
            // SAFETY: the copy into the slot has finished, and was as long as `piece`.
            unsafe { ptr::copy_nonoverlapping(slot.as_ptr(), piece.as_mut_ptr(), piece.len()) };
            Ok(slot)
        };
        while let Some((piece, from)) = next_piece() {
            let fresh = if arriving.len() < SLOTS_PER_THREAD { slots.take()? } else { None };
            let slot = match fresh {
                Some(slot) => slot,
                None if arriving.is_empty() => {
                    // SAFETY: the piece is part of what the caller vouches for.
                    unsafe { download_directly(stream, from, piece) }?;
                    continue;
                }
                None => receive(arriving.remove(0))?,
            };
            // SAFETY: the slot is idle, ours and as long as any piece; the caller vouches for `from`.
            unsafe {
                call!(cuMemcpyDtoHAsync_v2(slot.as_ptr().cast(), from, piece.len(), stream))?;
                arriving.push((slot.mark_busy(stream)?, piece));
            }
        }
        arriving.into_iter().try_for_each(|last| receive(last).map(|slot| slots.give_back([slot])))
    })
}

/// # Safety
///
/// As for [`upload`].
pub(super) unsafe fn upload_directly(stream: CUstream, host: &[u8], to: CUdeviceptr) -> Result<()> {
    // SAFETY: the wait ends the copy inside the borrow of `host`. It fails only when the context
    // is lost, which stops the copy too.
    unsafe {
        call!(cuMemcpyHtoDAsync_v2(to, host.as_ptr().cast(), host.len(), stream))?;
        call_relaxed!(cuStreamSynchronize(stream))
    }
}

/// # Safety
///
/// As for [`download`].
unsafe fn download_directly(stream: CUstream, from: CUdeviceptr, host: &mut [u8]) -> Result<()> {
    // SAFETY: the wait ends the copy inside the borrow of `host`. It fails only when the context
    // is lost, which stops the copy too.
    unsafe {
        call!(cuMemcpyDtoHAsync_v2(host.as_mut_ptr().cast(), from, host.len(), stream))?;
        call_relaxed!(cuStreamSynchronize(stream))
    }
}

/// Runs `worker` on as many threads as `bytes` repay, each with the context current. They share
/// `pieces` out through the function that they are given.
fn in_parallel<P>(
    device: Device,
    bytes: usize,
    pieces: impl Iterator<Item = P> + Send,
    worker: impl Fn(&mut dyn FnMut() -> Option<P>) -> Result<()> + Sync,
) -> Result<()> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    let pieces = Mutex::new(pieces);
    let work = || worker(&mut || lock(&pieces).next());
    if bytes < 2 * BYTES_PER_THREAD {
        return work();
    }
    let threads = (bytes / BYTES_PER_THREAD).min(MOST_THREADS).min(*CORES);
    thread::scope(|scope| {
        let assist = || device.0.enter().and_then(|_current| work());
        // Where a thread cannot be started, the others do its share.
        let assistants: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, assist).ok())
            .collect();
        let joined = assistants.into_iter().map(|assistant| {
            assistant.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        joined.fold(work(), Result::and)
    })
}
