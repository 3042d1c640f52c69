//! Copies between the host and devices, and fills.
//!
//! A copy of a plain host slice passes through *slots*: pieces of host memory that we own, most
//! of it pinned (page-locked). `slots` keeps them, `small` does the small uploads, and `pieces` does the other
//! uploads and all downloads. A [`Pinned`] buffer is copied directly.
#![allow(unsafe_code)]

mod awaited;
mod fill;
mod open_slots;
mod pieces;
mod pinned;
mod rows;
mod slots;
mod small;
mod uncached;

pub(crate) use open_slots::OpenSlots;
pub use pinned::Pinned;
pub use rows::Rows;
use slots::Slots;

use crate::{
    Buffer, ErrorKind, Pod, Result, Slice, Stream,
    driver::call,
    error,
    order::{Mode, check_device},
};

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
            // A replay cannot read `host`, whose borrow will have ended. So the values are uploaded
            // now to a buffer that the graph keeps, and each replay copies from that.
            let values = Mode::Eager.during(|| self.upload(host))?;
            return self.copy(&values, to);
        }
        let host: &[u8] = bytemuck::cast_slice(host);
        if host.len() <= Slots::SMALL {
            // SAFETY: the destination is as long as `host`, and ours to write.
            return unsafe { small::upload(self, host, to.usage(true), to.as_raw()) };
        }
        let temporary = self.temporary_for("an upload", to)?;
        let target = temporary.as_deref().unwrap_or(to);
        // SAFETY: the target is as long as `host`, and ours to write.
        unsafe { pieces::upload(self, host, target.usage(true), target.as_raw()) }?;
        temporary.map_or(Ok(()), |whole| self.copy(&whole, to))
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
        let mut snapshot = self.temporary_for("a download", from)?;
        snapshot.iter_mut().try_for_each(|snapshot| self.copy(from, snapshot))?;
        let (from, host) = (snapshot.as_deref().unwrap_or(from), bytemuck::cast_slice_mut(host));
        // SAFETY: the source is as long as `host`, and ours to read.
        unsafe { pieces::download(self, from.usage(false), from.as_raw(), host) }
    }

    /// Checks that this thread may copy `memory` to or from the host. If the transfer needs a
    /// temporary device buffer, this returns one.
    ///
    /// A long transfer goes in pieces, with no lock held between them. If a graph or the like
    /// shares `memory`, another thread's work on it could run between two pieces, and see or cause
    /// a mix of old and new values. So the pieces go to or from the temporary, and `memory` is
    /// touched by a single copy on the device. If there is no room for a temporary, each piece is
    /// still ordered, but other work may come between them.
    fn temporary_for<T: Pod>(&self, what: &str, memory: &Slice<T>) -> Result<Option<Buffer<T>>> {
        self.require_eager(what)?;
        check_device(self, memory.device())?;
        if memory.byte_len() <= Slots::LARGE || !memory.has_other_holders() {
            return Ok(None);
        }
        match self.alloc(memory.len()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            temporary => temporary.map(Some),
        }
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
            source.check_copies_arrive(destination)?;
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

pub(crate) fn host_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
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
