//! Owned host memory that the GPU copies to and from while the host goes on.
#![allow(unsafe_code)]

use std::{fmt, marker::PhantomData, ops::RangeBounds, slice};

use super::{same_length, slots::HostBlock};
use crate::{
    Device, Pod, Result, Slice, Stream,
    driver::call,
    internal::Resident,
    memory::{allocation_size, within},
    order::Usage,
    sys::CUstream,
};

/// Page-locked host memory, for copies that overlap with other work.
///
/// Copies to and from it return at once. The host reaches the elements only through methods that
/// first wait for those copies, and so does dropping it.
#[doc(alias = "cuMemHostAlloc")]
pub struct Pinned<T> {
    block: Resident<HostBlock>,
    len: usize,
    element: PhantomData<T>,
}

impl Device {
    /// Pinned memory of `len` zeroed elements, for this device's streams. Making it is slow, so
    /// keep it for reuse.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        let bytes = allocation_size::<T>(len)?;
        let _current = self.0.enter()?;
        // At least one byte, so that even an empty slice has an aligned address.
        let block = HostBlock::new(bytes.max(1))?;
        // SAFETY: the block is new and has `bytes`.
        unsafe { block.as_ptr().write_bytes(0, bytes) };
        let block = Resident::new(self, block);
        // Uploads share the borrow, yet each moves the one event that the host waits for.
        block.resource().tracker.close_gate_at_birth();
        Ok(Pinned { block, len, element: PhantomData })
    }
}

impl<T: Pod> Pinned<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the copies queued so far, and returns the elements.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.block.resource().tracker.wait()?;
        // SAFETY: the block holds `len` aligned, initialised elements. No copy is writing them, and
        // none can be queued during this borrow.
        Ok(unsafe { slice::from_raw_parts(self.block.as_ptr().cast(), self.len) })
    }

    /// Waits for the copies queued so far, and returns the elements for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.block.resource().tracker.wait()?;
        // SAFETY: as in `as_slice`, and no copy is reading them either.
        Ok(unsafe { slice::from_raw_parts_mut(self.block.as_ptr().cast(), self.len) })
    }
}

impl<T> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pinned [{}; {}]", std::any::type_name::<T>(), self.len)
    }
}

impl Stream {
    /// Queues a copy of the elements of `from` in `range` into device memory of that length.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn upload_pinned<T: Pod>(
        &self,
        from: &Pinned<T>,
        range: impl RangeBounds<usize>,
        to: &mut Slice<T>,
    ) -> Result<()> {
        // SAFETY: both ranges hold the bytes, and the host cannot write its own until this is over.
        self.copy_pinned(from, range, to, true, |stream, host| unsafe {
            call!(cuMemcpyHtoDAsync_v2(to.as_raw(), host.cast(), to.byte_len(), stream))
        })
    }

    /// Queues a copy of device memory into the elements of `to` in `range`, of that length.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn download_pinned<T: Pod>(
        &self,
        from: &Slice<T>,
        to: &mut Pinned<T>,
        range: impl RangeBounds<usize>,
    ) -> Result<()> {
        // SAFETY: both ranges hold the bytes, and the host cannot see its own until this is over.
        self.copy_pinned(to, range, from, false, |stream, host| unsafe {
            call!(cuMemcpyDtoHAsync_v2(host.cast(), from.as_raw(), from.byte_len(), stream))
        })
    }

    fn copy_pinned<T>(
        &self,
        pinned: &Pinned<T>,
        range: impl RangeBounds<usize>,
        memory: &Slice<T>,
        is_upload: bool,
        copy: impl FnOnce(CUstream, *mut u8) -> Result<()>,
    ) -> Result<()> {
        let range = within(range, pinned.len)?;
        let lengths = [range.len(), memory.len()];
        same_length(lengths[usize::from(!is_upload)], lengths[usize::from(is_upload)])?;
        let resource = pinned.block.resource();
        self.enqueue_eager(
            "a copy of pinned memory",
            [Usage::new(resource, true), memory.usage(is_upload)],
            |stream| {
                if memory.byte_len() > 0 {
                    copy(stream, pinned.block.as_ptr().wrapping_add(range.start * size_of::<T>()))?;
                }
                // So that the host waits for this copy, and not for what is queued after it.
                // SAFETY: `enqueue_eager` gives a live stream, and has made it the sole user.
                unsafe { resource.settle(stream) }
            },
        )?
    }
}
