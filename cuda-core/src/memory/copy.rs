//! Copies and fills.
#![allow(unsafe_code)]

use crate::{Buffer, Pod, Result, Slice, Stream, driver::call, error, order::Usage, sys::CUstream};

impl Stream {
    /// A buffer of `len` elements whose bytes are all zero.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.zero(&mut buffer)?;
        Ok(buffer)
    }

    /// Sets every byte of `memory` to zero.
    #[doc(alias = "cuMemsetD8Async")]
    pub fn zero<T: Pod>(&self, memory: &mut Slice<T>) -> Result<()> {
        let (address, bytes) = (memory.as_raw(), memory.byte_len());
        // SAFETY: the range is the slice's own.
        self.move_bytes([memory.usage(true)], bytes, |stream| unsafe {
            call!(cuMemsetD8Async(address, 0, bytes, stream))
        })
    }

    /// A buffer with a copy of `host`. The call has finished with `host` when it returns.
    pub fn upload<T: Pod>(&self, host: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(host.len())?;
        self.upload_into(host, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies `host` into device memory of the same length. The call has finished with `host`
    /// when it returns.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn upload_into<T: Pod>(&self, host: &[T], to: &mut Slice<T>) -> Result<()> {
        same_length(host.len(), to.len())?;
        let (address, bytes) = (to.as_raw(), to.byte_len());
        // SAFETY: both ranges hold `bytes`, and the wait ends the copy inside the borrow of `host`.
        // The wait fails only when the context is lost, which stops the copy too.
        self.move_bytes([to.usage(true)], bytes, |stream| unsafe {
            call!(cuMemcpyHtoDAsync_v2(address, host.as_ptr().cast(), bytes, stream))?;
            call!(cuStreamSynchronize(stream))
        })
    }

    /// Waits for the work that writes `from`, and returns its contents.
    pub fn download<T: Pod>(&self, from: &Slice<T>) -> Result<Vec<T>> {
        let mut host = bytemuck::allocation::try_zeroed_vec(from.len()).map_err(|()| {
            error!(
                OutOfMemory,
                "the host cannot allocate {} bytes; download in parts",
                from.byte_len()
            )
        })?;
        self.download_into(from, &mut host)?;
        Ok(host)
    }

    /// Waits for the work that writes `from`, and copies it into `host`, of the same length.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn download_into<T: Pod>(&self, from: &Slice<T>, host: &mut [T]) -> Result<()> {
        same_length(from.len(), host.len())?;
        let (address, bytes) = (from.as_raw(), from.byte_len());
        // SAFETY: as for an upload, and any bytes are a valid `T`.
        self.move_bytes([from.usage(false)], bytes, |stream| unsafe {
            call!(cuMemcpyDtoHAsync_v2(host.as_mut_ptr().cast(), address, bytes, stream))?;
            call!(cuStreamSynchronize(stream))
        })
    }

    /// Copies between two slices of the same length on this stream's device.
    #[doc(alias = "cuMemcpyDtoDAsync")]
    pub fn copy<T: Pod>(&self, from: &Slice<T>, to: &mut Slice<T>) -> Result<()> {
        same_length(from.len(), to.len())?;
        let bytes = from.byte_len();
        // SAFETY: both ranges hold `bytes`, and the borrows keep them apart.
        self.move_bytes([from.usage(false), to.usage(true)], bytes, |stream| unsafe {
            call!(cuMemcpyDtoDAsync_v2(to.as_raw(), from.as_raw(), bytes, stream))
        })
    }

    /// Empty slices have no address that the driver knows, so it is not called for them.
    fn move_bytes<const N: usize>(
        &self,
        usages: [Usage<'_>; N],
        bytes: usize,
        work: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        self.enqueue(usages, |stream| if bytes == 0 { Ok(()) } else { work(stream) })?
    }
}

fn same_length(source: usize, destination: usize) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    Err(error!(
        InvalidArgument,
        "cannot copy {source} elements into {destination}; slice the longer side to fit"
    ))
}
