//! Gets memory from the driver. Where the driver has memory pools, we use two of our own, whose
//! allocations and frees are queued on a stream. Otherwise we use plain `cuMemAlloc`.
//!
//! Every function needs the context to be current.
#![allow(unsafe_code)]

use std::ptr;

use crate::{
    Result,
    driver::call_relaxed,
    handle::Handle,
    order::{Fences, Lane, Lanes, Queue, Tracker},
    properties,
    sys::{self, CUdevice, CUdevice_attribute, CUdeviceptr, CUmemPool_attribute},
};

/// Blocks up to this size have a pool of their own. A pool reuses and releases memory in large
/// chunks, and one long-lived small block would tie up a chunk that large blocks need.
pub(super) const LARGEST_SMALL: usize = 2 << 20;

type Pool = Handle<sys::CUmemPoolHandle_st>;

pub(crate) enum Supply {
    /// For small blocks, and for large ones.
    Pools([Pool; 2]),
    Plain,
}

impl Supply {
    pub(super) fn best_for(device: CUdevice) -> Result<Self> {
        // Drivers older than pools return an error for this attribute.
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        if properties::attribute(device, attribute).unwrap_or(0) == 0 {
            return Ok(Self::Plain);
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location(device),
            ..Default::default()
        };
        let create = || {
            let mut pool = ptr::null_mut();
            // SAFETY: both pointers are valid, and the fields not set above are zero.
            unsafe { call_relaxed!(cuMemPoolCreate(&mut pool, &properties)) }.map(|()| Handle(pool))
        };
        let supply = Self::Pools([create()?, create()?]);
        supply.keep_up_to(usize::MAX)?;
        Ok(supply)
    }

    /// Whether giving memory back waits for all the GPU's work.
    pub(crate) fn frees_wait(&self) -> bool {
        matches!(self, Self::Plain)
    }

    fn pools(&self) -> &[Pool] {
        match self {
            Self::Pools(pools) => pools,
            Self::Plain => &[],
        }
    }

    /// Lets each pool hold up to `bytes` before it returns spare memory to the system. By default
    /// it returns all of that at every synchronisation, and getting it back takes milliseconds.
    pub(super) fn keep_up_to(&self, bytes: usize) -> Result<()> {
        let (attribute, mut bytes) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes as u64);
        self.pools().iter().try_for_each(|pool| {
            // SAFETY: the pool is live, and this attribute is a `u64`.
            unsafe {
                call_relaxed!(cuMemPoolSetAttribute(pool.0, attribute, (&raw mut bytes).cast()))
            }
        })
    }

    /// Allocates `bytes`, which work on `queue` may use at once.
    pub(super) fn take(&self, queue: &Queue, bytes: usize) -> Result<CUdeviceptr> {
        let mut address = 0;
        match self {
            // SAFETY: the pool and the stream are live, and the pointer is valid for one address.
            Self::Pools(pools) => queue.between_replays(|stream| unsafe {
                let pool = pools[usize::from(bytes > LARGEST_SMALL)];
                call_relaxed!(cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream))
            }),
            // SAFETY: the pointer is valid for one address.
            Self::Plain => unsafe { call_relaxed!(cuMemAlloc_v2(&mut address, bytes)) },
        }?;
        Ok(address)
    }

    /// Frees memory once its users are done with it. On an error it is leaked. Returns the queue
    /// that the free was put on, or `None` if the memory is free already.
    ///
    /// # Safety
    ///
    /// `address` came from [`take`](Self::take), `users` knows every use of it, and there will be
    /// no other.
    #[inline]
    pub(super) unsafe fn give_back(
        &self,
        address: CUdeviceptr,
        users: &mut Tracker,
    ) -> Result<Option<Queue>> {
        if let Self::Plain = self {
            users.wait()?;
            // SAFETY: every use has finished.
            return unsafe { call_relaxed!(cuMemFree_v2(address)) }.map(|()| None);
        }
        let queue = match users.sole_user().and_then(Lane::as_queue) {
            Some(queue) => queue,
            None => Lanes::of(users.context).housekeeping(users.context)?,
        };
        users.write(&mut Fences::on(&queue))?;
        // SAFETY: the stream is live and now follows every use.
        let free = |stream| unsafe { call_relaxed!(cuMemFreeAsync(address, stream)) };
        queue.between_replays(free)?;
        Ok(Some(queue))
    }

    /// Returns spare memory to the system, until the pools together hold no more than `bytes`.
    /// Memory counts as spare only once the host has seen its free finish.
    pub(super) fn trim_to(&self, bytes: usize) -> Result<()> {
        let Self::Pools([small, large]) = *self else { return Ok(()) };
        [(small, large), (large, small)].into_iter().try_for_each(|(pool, other)| {
            let kept = if bytes == 0 { 0 } else { bytes.saturating_sub(size(other).unwrap_or(0)) };
            // SAFETY: the pool is live, and trimming leaves live allocations alone.
            unsafe { call_relaxed!(cuMemPoolTrimTo(pool.0, kept)) }
        })
    }

    /// The pools' whole size, if there are pools and the driver tells it.
    pub(super) fn reserved(&self) -> Option<usize> {
        let Self::Pools(pools) = self else { return None };
        pools.iter().copied().map(size).sum()
    }

    /// Opens or closes the pools to GPU `peer`, which must be able to reach theirs.
    pub(crate) fn set_access(&self, peer: CUdevice, is_open: bool) -> Result<()> {
        let access = access(peer, is_open);
        // SAFETY: the pool is live, and the pointer is valid for one entry.
        let set = |pool: &Pool| unsafe { call_relaxed!(cuMemPoolSetAccess(pool.0, &access, 1)) };
        self.pools().iter().try_for_each(set)
    }
}

/// Says that `device` may read and write some memory, or that it may do neither.
pub(super) fn access(device: CUdevice, is_open: bool) -> sys::CUmemAccessDesc {
    let flags = match is_open {
        true => sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        false => sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
    };
    sys::CUmemAccessDesc { location: location(device), flags }
}

pub(super) fn location(device: CUdevice) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

/// What a pool has taken from the system. Drivers before 11.3 do not tell.
fn size(pool: Pool) -> Option<usize> {
    let (attribute, mut bytes) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0u64);
    // SAFETY: the pool is live, and this attribute is a `u64`.
    unsafe { call_relaxed!(cuMemPoolGetAttribute(pool.0, attribute, (&raw mut bytes).cast())) }
        .ok()?;
    Some(bytes as usize)
}

/// The device memory that no process has taken.
pub(super) fn free_on_device() -> Result<usize> {
    let (mut free, mut total) = (0, 0);
    // SAFETY: each pointer is valid for one size.
    unsafe { call_relaxed!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
    Ok(free)
}
