//! Small uploads. Those of one stream share a slot until it is full, because marking the end of
//! each would nearly double its cost.
#![allow(unsafe_code)]

use std::{ptr, sync::Mutex};

use super::{
    slots::{Slot, Slots},
    staged::upload_directly,
};
use crate::{
    Device, Result,
    driver::call,
    internal::lock,
    order::Lane,
    sys::{CUdeviceptr, CUstream},
};

/// Each upload starts on a cache line of its own.
const SPACING: usize = 64;

/// A lane's slot, and how much of it queued copies may be reading.
#[derive(Default)]
struct OpenSlot(Mutex<Option<(Slot, usize)>>);

/// # Safety
///
/// `stream` is the live stream of `lane`, whose context is current, and may write `host.len()`
/// bytes at `to`. `host` fits a small slot.
pub(super) unsafe fn upload(
    lane: &Lane,
    stream: CUstream,
    host: &[u8],
    to: CUdeviceptr,
) -> Result<()> {
    let mut open = lock(&lane.locals.get::<OpenSlot>().0);
    if open.as_ref().is_none_or(|(_, used)| used + host.len() > Slots::SMALL) {
        let slots = Slots::small(Device(lane.context));
        if let Some((full, _)) = open.take() {
            // SAFETY: the caller vouches for the stream, which follows all the lane's copies.
            slots.give_back([unsafe { full.mark_busy(stream) }?]);
        }
        *open = slots.take()?.map(|slot| (slot, 0));
    }
    let Some((slot, used)) = &mut *open else {
        drop(open);
        // SAFETY: the caller's promise is the same.
        return unsafe { upload_directly(stream, host, to) };
    };
    let place = slot.as_ptr().wrapping_add(*used);
    *used = (*used + host.len()).next_multiple_of(SPACING);
    // SAFETY: this part of the slot is inside it and unused, and is not written again before the
    // event recorded above has passed. The caller vouches for `to`.
    unsafe {
        ptr::copy_nonoverlapping(host.as_ptr(), place, host.len());
        call!(cuMemcpyHtoDAsync_v2(to, place.cast(), host.len(), stream))
    }
}
