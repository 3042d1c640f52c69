//! Owned device memory.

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
    order::{Mode, Release, Resource, recording},
    sys::CUdeviceptr,
};

/// The alignment of every allocation of the driver.
const ALIGNMENT: usize = 256;

/// Owned device memory. It dereferences to a [`Slice`].
///
/// A buffer may be dropped at any time and on any thread: its memory is reused only after the
/// work queued on it.
pub struct Buffer<T> {
    span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// The elements must lie inside `resource`, and no other live buffer may refer to them.
    #[inline]
    pub(crate) fn new(resource: Arc<Resource>, address: CUdeviceptr, len: usize) -> Self {
        Self { span: Span { resource, address, len }, element: PhantomData }
    }

    pub(crate) fn into_bytes(self) -> Buffer<u8> {
        let len = self.byte_len();
        Buffer { span: Span { len, ..self.span }, element: PhantomData }
    }

    /// Whether no graph, tensor map or module shares the memory, so that dropping this buffer
    /// releases it. Ask before ending a [borrow](Self::borrow_raw) that other code has seen.
    pub fn is_sole_holder(&mut self) -> bool {
        Arc::get_mut(&mut self.span.resource).is_some()
    }
}

impl Stream {
    /// A buffer of `len` elements with arbitrary contents, for work that overwrites it. Like all
    /// buffers that a stream makes, it is aligned to 256 bytes.
    #[inline]
    #[doc(alias = "cuMemAlloc", alias = "cuMemAllocAsync", alias = "empty")]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let (lane, bytes) = (self.0.lane, allocation_size::<T>(len)?);
        let allocate = || {
            let block = self.0.allocator.allocate(&self.0, bytes)?;
            let address = block.address;
            Ok((Resource::memory(lane, Release::Block(self.0.allocator, block)), address))
        };
        let (resource, address) = match Mode::current() {
            _ if bytes == 0 => (Resource::memory(lane, Release::Nothing), 0),
            Mode::Capturing => recording::reuse_or_allocate(self, bytes, allocate)?,
            Mode::Eager | Mode::InSubmit => allocate()?,
        };
        Ok(Buffer::new(resource, address, len))
    }
}

/// The bytes that `len` elements take in memory from the driver.
#[inline]
pub(crate) fn allocation_size<T>(len: usize) -> Result<usize> {
    if align_of::<T>() > ALIGNMENT {
        return Err(error!(
            InvalidArgument,
            "`{}` needs an alignment of {}, and the driver gives {ALIGNMENT}; lower it",
            type_name::<T>(),
            align_of::<T>()
        ));
    }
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
