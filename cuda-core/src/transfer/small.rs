//! Small uploads. Many of them share one slot, which their stream keeps open (`open_slots`).
#![allow(unsafe_code)]

use super::{open_slots::kind_for, pieces::copy_directly, slots::Slots};
use crate::{Result, Stream, driver::call, order::Usage, sys::CUdeviceptr};

/// # Safety
///
/// `usage` declares a write of `host.len()` bytes at `to`, and `host` fits a small slot.
#[inline]
pub(super) unsafe fn upload(
    stream: &Stream,
    host: &[u8],
    usage: Usage<'_>,
    to: CUdeviceptr,
) -> Result<()> {
    // SAFETY: `enqueue` gives the lane's live stream, and the caller vouches for the rest.
    let send = |raw| unsafe { stream.0.open_slots.try_send(&stream.0, raw, host, to, &mut None) };
    match stream.enqueue([usage], send)?? {
        true => Ok(()),
        // SAFETY: the caller's promise is the same.
        false => unsafe { upload_in_new_slot(stream, host, usage, to) },
    }
}

/// The slow path of [`upload`], for a lane whose open slot is full or missing. Getting a slot can
/// wait for the GPU, so it happens outside `enqueue`, which holds locks.
///
/// # Safety
///
/// As for [`upload`].
#[cold]
unsafe fn upload_in_new_slot(
    stream: &Stream,
    host: &[u8],
    usage: Usage<'_>,
    to: CUdeviceptr,
) -> Result<()> {
    let (_current, slots) =
        (stream.device().0.enter()?, Slots::of(stream.device(), kind_for(host)));
    let mut spare = slots.take_or_wait_for(stream.0.lane)?;
    // SAFETY: as in `upload`, and the spare slot is idle.
    let sent = stream.enqueue([usage], |raw| unsafe {
        stream.0.open_slots.try_send(&stream.0, raw, host, to, &mut spare)
    });
    // Another thread may have opened a slot meanwhile.
    spare.into_iter().for_each(|unused| slots.give_back_idle(unused));
    if sent?? {
        return Ok(());
    }
    // SAFETY: the caller vouches for `to`, and `host` is borrowed until the copy is over.
    copy_directly(stream, usage, |raw| unsafe {
        call!(cuMemcpyHtoDAsync_v2(to, host.as_ptr().cast(), host.len(), raw))
    })
}
