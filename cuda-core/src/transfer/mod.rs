//! Copies between the host and devices, and fills.
#![allow(unsafe_code)]

mod fill;
mod pinned;
mod rows;
mod slots;
mod small;
mod staged;

pub use pinned::Pinned;
pub use rows::Rows;
use slots::Slots;

use crate::{Buffer, Pod, Result, Slice, Stream, driver::call, error, order::Mode};

impl Stream {
    /// A buffer with a copy of `host`. The call has finished with `host` when it returns.
    pub fn upload<T: Pod>(&self, host: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(host.len())?;
        self.upload_into(host, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies `host` into device memory of the same length. The call has finished with `host`
    /// when it returns, but a small copy does not wait for the stream.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn upload_into<T: Pod>(&self, host: &[T], to: &mut Slice<T>) -> Result<()> {
        same_length(host.len(), to.len())?;
        if Mode::current() == Mode::Capturing {
            // The graph gets its own copy of the values, which outlives the borrow.
            let values = Mode::Eager.during(|| self.upload(host))?;
            return self.copy(&values, to);
        }
        let host: &[u8] = bytemuck::cast_slice(host);
        // SAFETY: the stream is live, and the destination is as long as `host` and ours to write.
        self.enqueue([to.usage(true)], |stream| unsafe {
            match host.len() {
                0 => Ok(()),
                1..=Slots::SMALL => small::upload(self.0.lane, stream, host, to.as_raw()),
                _ => staged::upload(self.device(), stream, host, to.as_raw()),
            }
        })?
    }

    /// Waits for the work that writes `from`, and returns its contents.
    pub fn download<T: Pod>(&self, from: &Slice<T>) -> Result<Vec<T>> {
        let mut host = host_vec(from.len())?;
        self.download_into(from, &mut host)?;
        Ok(host)
    }

    /// Waits for the work that writes `from`, and copies it into `host`, of the same length.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn download_into<T: Pod>(&self, from: &Slice<T>, host: &mut [T]) -> Result<()> {
        same_length(from.len(), host.len())?;
        // SAFETY: the stream is live, and the source is as long as `host` and ours to read.
        self.enqueue_eager("a download", [from.usage(false)], |stream| unsafe {
            staged::download(self.device(), stream, from.as_raw(), bytemuck::cast_slice_mut(host))
        })?
    }

    /// Copies between two slices of the same length. Either may be on another device; the driver
    /// then routes the copy through the host unless the devices have peer access.
    #[doc(alias = "cuMemcpyDtoDAsync", alias = "cuMemcpyPeerAsync")]
    pub fn copy<T: Pod>(&self, from: &Slice<T>, to: &mut Slice<T>) -> Result<()> {
        same_length(from.len(), to.len())?;
        let (bytes, source, destination) = (from.byte_len(), from.device(), to.device());
        let is_local = [source, destination] == [self.device(); 2];
        if !is_local {
            self.require_eager("a copy between devices")?;
        }
        let usages = [from.usage(false).on_any_device(), to.usage(true).on_any_device()];
        let (from, to) = (from.as_raw(), to.as_raw());
        // SAFETY: both ranges hold `bytes` in their contexts, and the borrows keep them apart.
        self.enqueue(usages, |stream| unsafe {
            match bytes {
                // Empty slices have no address that the driver knows.
                0 => Ok(()),
                _ if is_local => call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                _ => call!(cuMemcpyPeerAsync(
                    to,
                    destination.as_raw(),
                    from,
                    source.as_raw(),
                    bytes,
                    stream
                )),
            }
        })?
    }
}

fn host_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        error!(
            OutOfMemory,
            "the host cannot allocate {len} elements of {} bytes; copy in parts",
            size_of::<T>()
        )
    })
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
