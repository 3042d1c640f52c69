//! Pitched copies: rows that lie further apart than they are long.
#![allow(unsafe_code)]

use super::host_vec;
use crate::{
    Pod, Result, Slice, Stream,
    driver::call,
    error,
    sys::{CUDA_MEMCPY2D, CUmemorytype},
};

/// The rows that a pitched copy moves. All four numbers count elements or rows, never bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "CUDA_MEMCPY2D", alias = "pitch")]
pub struct Rows {
    /// How many rows there are.
    pub count: usize,
    /// The length of each.
    pub len: usize,
    /// The distance between the starts of rows in the source, at least `len`.
    pub from_pitch: usize,
    /// The same in the destination.
    pub to_pitch: usize,
}

impl Rows {
    /// Checks the rows against the lengths of both sides, and returns how many elements they have.
    fn check(self, from: usize, to: usize) -> Result<usize> {
        if self.count == 0 || self.len == 0 {
            return Ok(0);
        }
        for (side, pitch, held) in
            [("source", self.from_pitch, from), ("destination", self.to_pitch, to)]
        {
            let needed = (self.count as u128 - 1) * pitch as u128 + self.len as u128;
            if pitch < self.len || needed > held as u128 {
                return Err(error!(
                    InvalidArgument,
                    "{self:?} need a pitch of at least {} and {needed} elements in the {side}, which \
                     has {held}; correct the rows or pass a longer slice",
                    self.len
                ));
            }
        }
        Ok(self.count * self.len)
    }

    /// The rows must have been checked, and must not be empty.
    fn copy_on_host<T: Copy>(self, from: &[T], to: &mut [T]) {
        for (from, to) in
            from.chunks(self.from_pitch).zip(to.chunks_mut(self.to_pitch)).take(self.count)
        {
            to[..self.len].copy_from_slice(&from[..self.len]);
        }
    }
}

impl Stream {
    /// Copies rows within this stream's device, and leaves the gaps of `to` alone. A pitch may be
    /// up to 2 GiB.
    #[doc(alias = "cuMemcpy2DAsync")]
    pub fn copy_rows<T: Pod>(&self, from: &Slice<T>, to: &mut Slice<T>, rows: Rows) -> Result<()> {
        let size = size_of::<T>();
        if rows.check(from.len(), to.len())? * size == 0 {
            return Ok(());
        }
        // One row never takes its pitch, which may then be any number.
        let pitch = |pitch: usize| if rows.count == 1 { rows.len * size } else { pitch * size };
        let copy = CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcDevice: from.as_raw(),
            srcPitch: pitch(rows.from_pitch),
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: to.as_raw(),
            dstPitch: pitch(rows.to_pitch),
            WidthInBytes: rows.len * size,
            Height: rows.count,
            ..Default::default()
        };
        // SAFETY: the rows were checked against both slices, which the borrows keep apart.
        self.enqueue([from.usage(false), to.usage(true)], |stream| unsafe {
            call!(cuMemcpy2DAsync_v2(&copy, stream))
        })?
    }

    /// Like [`copy_rows`](Self::copy_rows), from the host. It has finished with `host` when it
    /// returns.
    pub fn upload_rows<T: Pod>(&self, host: &[T], to: &mut Slice<T>, rows: Rows) -> Result<()> {
        // Only the rows cross the bus, in one piece: the driver would send them one by one.
        let mut packed = host_vec(rows.check(host.len(), to.len())?)?;
        if !packed.is_empty() {
            Rows { to_pitch: rows.len, ..rows }.copy_on_host(host, &mut packed);
        }
        self.copy_rows(&*self.upload(&packed)?, to, Rows { from_pitch: rows.len, ..rows })
    }

    /// Like [`copy_rows`](Self::copy_rows), to the host. It waits for the work that writes `from`.
    pub fn download_rows<T: Pod>(&self, from: &Slice<T>, host: &mut [T], rows: Rows) -> Result<()> {
        self.require_eager("a download")?;
        let mut packed = self.alloc(rows.check(from.len(), host.len())?)?;
        self.copy_rows(from, &mut packed, Rows { to_pitch: rows.len, ..rows })?;
        if !packed.is_empty() {
            Rows { from_pitch: rows.len, ..rows }.copy_on_host(&self.download(&packed)?, host);
        }
        Ok(())
    }
}
