//! Buffers that other processes of this machine can open.
#![allow(unsafe_code)]

use std::{any::type_name, fmt, ptr};

use super::{Buffer, allocation_size, allocator::Charge};
use crate::{
    Pod, Result, Stream,
    driver::{call_relaxed, log_failure},
    error,
    operation::in_operation,
    sys::{self, CUdeviceptr},
};

/// The driver packs smaller allocations into blocks of this size, and shares a block whole. So a
/// shared buffer is rounded up to it, and exposes no other buffer.
const BLOCK: usize = 2 << 20;
/// Starts a handle's bytes, and names their format.
const TAG: [u8; 8] = *b"cutwIPC1";

/// Names a buffer of [`Stream::alloc_shared`] to another process. Send it there as bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(alias = "CUipcMemHandle")]
pub struct IpcHandle {
    byte_len: usize,
    raw: [u8; size_of::<sys::CUipcMemHandle>()],
}

impl IpcHandle {
    /// The handle as bytes, for a pipe, a socket or a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&TAG[..], &self.byte_len.to_le_bytes(), &self.raw].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (byte_len, raw) = bytes.strip_prefix(&TAG)?.split_first_chunk()?;
            Some(Self { byte_len: usize::from_le_bytes(*byte_len), raw: raw.try_into().ok()? })
        };
        parse().ok_or_else(|| {
            error!(
                InvalidArgument,
                "these {} bytes are not the handle of a shared buffer; pass all that \
                 `IpcHandle::to_bytes` gave, and nothing more",
                bytes.len()
            )
        })
    }
}

// The driver's part grants access to the memory, so it stays out of logs.
impl fmt::Debug for IpcHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IpcHandle").field("byte_len", &self.byte_len).finish_non_exhaustive()
    }
}

/// Our own memory. It is dropped with its context current, after all work on it.
struct Exported {
    address: CUdeviceptr,
    _charge: Charge,
}

impl Drop for Exported {
    fn drop(&mut self) {
        // SAFETY: we own the memory, our work on it is over, and whoever opened it has promised to
        // close it first.
        log_failure("freeing shared memory", unsafe { call_relaxed!(cuMemFree_v2(self.address)) });
    }
}

/// Another process's memory. It is dropped with its context current, after all our work on it.
struct Opened(CUdeviceptr);

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: we opened the memory, and nothing here uses it any more.
        log_failure("closing shared memory", unsafe { call_relaxed!(cuIpcCloseMemHandle(self.0)) });
    }
}

impl Stream {
    /// A buffer with arbitrary contents, and the handle by which other processes of this machine
    /// can [open](Buffer::open_shared) it.
    ///
    /// It takes a multiple of 2 MiB, which counts against the memory limit. Making and dropping it
    /// are slow and may wait for the GPU, so keep it for reuse.
    #[doc(alias = "cuIpcGetMemHandle")]
    pub fn alloc_shared<T: Pod>(&self, len: usize) -> Result<(Buffer<T>, IpcHandle)> {
        let (device, byte_len) = (self.device(), allocation_size::<T>(len)?);
        // A size that cannot be rounded up is refused below, as more than the GPU has.
        let bytes = byte_len.max(1).checked_next_multiple_of(BLOCK).unwrap_or(usize::MAX);
        let _current = device.0.enter()?;
        let (_charge, address) = Charge::taking(device.0, bytes, || {
            let mut address = 0;
            // SAFETY: the pointer is valid for one address.
            unsafe { call_relaxed!(cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
        })?;
        let (owner, mut raw) = (Exported { address, _charge }, sys::CUipcMemHandle::default());
        // SAFETY: the pointer is valid for one handle, and the address starts a plain allocation.
        unsafe { call_relaxed!(cuIpcGetMemHandle(&mut raw, address)) }.map_err(|error| {
            let operation = format!("cannot share memory of {device} between processes");
            in_operation(&device, format_args!("{operation}"), &error)
        })?;
        // SAFETY: the memory is new and ours alone. If it is refused, it is freed while the context
        // is still current.
        let buffer = unsafe { Buffer::from_raw_with_owner(self, address, len, owner) }?;
        Ok((buffer, IpcHandle { byte_len, raw: bytemuck::cast(raw.reserved) }))
    }
}

impl<T: Pod> Buffer<T> {
    /// Opens all of a buffer that another process made with [`Stream::alloc_shared`], on the same
    /// GPU or on one that can access it. Dropping the result waits for its work, and closes it.
    ///
    /// # Safety
    ///
    /// - `handle` must be as `alloc_shared` gave it.
    /// - The other process must keep its buffer until this one, and every graph and tensor map made
    ///   with it, has been dropped.
    /// - Nothing orders work between processes, or between two openings of one handle. While work
    ///   on one side writes an element, no other side may use it: wait for the work, as with
    ///   [`Stream::synchronize`], and only then tell the other side.
    #[doc(alias = "cuIpcOpenMemHandle")]
    pub unsafe fn open_shared(stream: &Stream, handle: &IpcHandle) -> Result<Self> {
        let (device, byte_len) = (stream.device(), handle.byte_len);
        if byte_len.checked_rem(size_of::<T>()) != Some(0) {
            return Err(error!(
                InvalidArgument,
                "the shared buffer's {byte_len} bytes are not whole elements of `{}`; open it with \
                 the type that it was made with",
                type_name::<T>()
            ));
        }
        let _current = device.0.enter()?;
        let raw = sys::CUipcMemHandle { reserved: bytemuck::cast(handle.raw) };
        let (mut address, flags) = (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0);
        // SAFETY: the pointer is valid for one address, and the caller vouches for the handle.
        unsafe { call_relaxed!(cuIpcOpenMemHandle(&mut address, raw, flags)) }.map_err(
            |error| {
                let operation = format!(
                    "cannot open a shared buffer on {device}. Another process of this machine must \
                     have made it and still hold it, on this GPU or a peer, and it must not be open \
                     here already"
                );
                in_operation(&device, format_args!("{operation}"), &error)
            },
        )?;
        let (owner, mut size) = (Opened(address), 0);
        // SAFETY: the first pointer is optional, and the second is valid for one size.
        unsafe { call_relaxed!(cuMemGetAddressRange_v2(ptr::null_mut(), &mut size, address)) }?;
        if byte_len > size {
            return Err(error!(
                InvalidArgument,
                "the handle tells of {byte_len} bytes, but its memory has {size}; send it unchanged"
            ));
        }
        // SAFETY: the memory holds the elements, and the caller vouches for its life and its order.
        // If it is refused, it is closed while the context is still current.
        Ok(unsafe { Self::from_raw_with_owner(stream, address, byte_len / size_of::<T>(), owner) }?)
    }
}
