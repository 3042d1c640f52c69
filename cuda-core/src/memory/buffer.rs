//! Owned device memory.
#![allow(unsafe_code)]

use std::{
    any::type_name,
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{Slice, slice::Span};
use crate::{
    Pod, Result, Stream, error,
    order::{Release, Resource, Tracker},
    sys::CUdeviceptr,
};

/// The alignment of every allocation of the driver.
const ALIGNMENT: usize = 256;

/// Owned device memory, aligned to 256 bytes. It dereferences to a [`Slice`].
///
/// A buffer may be dropped at any time and on any thread: its memory is reused only after the
/// work queued on it.
pub struct Buffer<T> {
    span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    #[inline]
    fn new(stream: &Stream, address: CUdeviceptr, len: usize, release: Release) -> Self {
        let lane = stream.0.lane;
        let resource =
            Resource { context: lane.context, tracker: Tracker::new(Some(lane)), release };
        Self { span: Span { resource: Arc::new(resource), address, len }, element: PhantomData }
    }

    /// Borrows `len` elements of memory that other code owns and uses in the order of `stream`.
    /// When the buffer is dropped, `stream` waits for the work that other streams did on it; the
    /// host does not wait, and the memory is not freed.
    ///
    /// # Safety
    ///
    /// - The memory must be accessible from the stream's device, with all earlier work on it
    ///   ordered before the present end of `stream`.
    /// - Until the buffer is dropped, only this buffer may write the memory, and nothing else may
    ///   read it while this buffer is used for writing.
    /// - After that, whatever reuses or frees the memory must be ordered after `stream`.
    pub unsafe fn from_raw(stream: &Stream, address: CUdeviceptr, len: usize) -> Result<Self> {
        let bytes = byte_len::<T>(len)?;
        let is_range = (address != 0 || bytes == 0) && address.checked_add(bytes as u64).is_some();
        if !is_range || !address.is_multiple_of(align_of::<T>() as u64) {
            return Err(error!(
                InvalidArgument,
                "{address:#x} cannot be the address of {len} elements of `{}`, whose alignment is {}",
                type_name::<T>(),
                align_of::<T>()
            ));
        }
        Ok(Self::new(stream, address, len, Release::ToLender(stream.clone())))
    }
}

impl Stream {
    /// A buffer of `len` elements with arbitrary contents, for work that overwrites it.
    #[inline]
    #[doc(alias = "cuMemAlloc", alias = "cuMemAllocAsync", alias = "empty")]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        if align_of::<T>() > ALIGNMENT {
            return Err(error!(
                InvalidArgument,
                "`{}` needs an alignment of {}, and device memory has {ALIGNMENT}; lower it",
                type_name::<T>(),
                align_of::<T>()
            ));
        }
        let bytes = byte_len::<T>(len)?;
        if bytes == 0 {
            return Ok(Buffer::new(self, 0, len, Release::Nothing));
        }
        let block = self.0.lane.context.allocator.allocate(&self.0, bytes)?;
        Ok(Buffer::new(self, block.address, len, Release::Block(block)))
    }
}

#[inline]
fn byte_len<T>(len: usize) -> Result<usize> {
    len.checked_mul(size_of::<T>()).ok_or_else(|| {
        error!(
            InvalidArgument,
            "{len} elements of `{}` are more bytes than an address can count; check the length",
            type_name::<T>()
        )
    })
}

impl<T> Deref for Buffer<T> {
    type Target = Slice<T>;

    #[inline]
    fn deref(&self) -> &Slice<T> {
        self.span.as_slice()
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Slice<T> {
        self.span.as_slice_mut()
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
