//! The allocator of a context. It serves a request from its cache of freed blocks (`cache`) if it
//! can, and otherwise from the driver (`supply`). It also counts the bytes in use, and enforces the
//! memory limit.
#![allow(unsafe_code)]

mod charge;

pub(super) use charge::Charge;

use super::{
    cache::{Cache, Evicted, SizeClass},
    queued_frees::QueuedFrees,
    supply::{self, Supply},
};
use crate::{
    Device, Error, ErrorKind, Result,
    context::Context,
    driver::log_failure,
    error::caused_by,
    locks::{Mutex, rank},
    order::{Lanes, Queue, Tracker},
    properties::device_at,
    sys::CUdeviceptr,
};

/// Bounds the cache. Of the sizes that it takes, the blocks in use and the cached ones together may
/// exceed the peak use by this many bytes, or by an eighth of the peak if that is more.
const LEAST_HEADROOM: usize = 64 << 20;

/// Device memory in bytes, from [`Device::memory_stats`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by live buffers, after rounding up.
    pub in_use: usize,
    /// The most that `in_use` has been.
    pub peak_in_use: usize,
    /// Taken from the system: `in_use` and what is kept for reuse.
    pub reserved: usize,
    /// Not taken by this or any other process.
    pub free: usize,
}

/// Memory that the allocator gave out.
pub(crate) struct Block {
    pub(super) address: CUdeviceptr,
    bytes: usize,
    class: Option<SizeClass>,
}

pub(crate) struct Allocator {
    context: &'static Context,
    pub(crate) supply: Supply,
    /// The largest request that may be cached. It is 0 with `CUTWATER_ALLOCATOR=exact`.
    largest_cached: usize,
    accounts: Mutex<rank::Accounts, Accounts>,
    /// Kept only while there is a limit.
    queued_frees: QueuedFrees,
}

/// A count of bytes in use, and the highest that it has been.
#[derive(Default)]
struct Gauge {
    in_use: usize,
    peak: usize,
}

#[derive(Default)]
struct Accounts {
    cache: Cache,
    all: Gauge,
    /// Counts only the blocks that may be cached, which are those with a size class.
    cacheable: Gauge,
    /// The part of `all` that [`Charge`]s hold.
    outside_pools: usize,
    limit: Option<usize>,
}

impl Accounts {
    #[inline]
    fn add_in_use(&mut self, block: &Block) {
        self.all.in_use += block.bytes;
        self.cacheable.in_use += block.class.map_or(0, |_| block.bytes);
    }

    #[inline]
    fn remove_in_use(&mut self, block: &Block) {
        self.all.in_use -= block.bytes;
        self.cacheable.in_use -= block.class.map_or(0, |_| block.bytes);
    }

    #[inline]
    fn note_peaks(&mut self) {
        for gauge in [&mut self.all, &mut self.cacheable] {
            gauge.peak = gauge.peak.max(gauge.in_use);
        }
    }

    /// How many more bytes the limit allows, for buffers and the cache together.
    #[inline]
    fn room(&self) -> usize {
        self.limit.unwrap_or(usize::MAX).saturating_sub(self.all.in_use)
    }

    /// What the limit leaves for the pools.
    fn pool_limit(&self) -> Option<usize> {
        self.limit.map(|limit| limit.saturating_sub(self.outside_pools))
    }

    /// Removes blocks until the cache is within its bound and the memory limit. The caller must
    /// free them.
    fn shrink_cache(&mut self) -> Vec<Evicted> {
        let Gauge { in_use, peak } = self.cacheable;
        let budget = peak.saturating_sub(in_use) + (peak / 8).max(LEAST_HEADROOM);
        self.cache.shrink_to(budget.min(self.room()))
    }
}

impl Allocator {
    /// The one allocator of `context`, made at first use. This takes a lock, so each stream and each
    /// block keeps the result.
    pub(crate) fn of(context: &'static Context) -> Result<&'static Self> {
        let mut made = context.locals.get::<Mutex<rank::Contexts, Option<&'static Self>>>().lock();
        match *made {
            Some(allocator) => Ok(allocator),
            None => Ok(made.insert(Box::leak(Box::new(Self::new(context)?)))),
        }
    }

    fn new(context: &'static Context) -> Result<Self> {
        let (_current, exact) = (context.enter()?, context.allocates_exactly);
        let supply =
            if exact { Supply::Plain } else { Supply::best_for(device_at(context.ordinal)?)? };
        let largest_cached = match supply {
            _ if exact => 0,
            // Large blocks are not cached. Allocating from a pool is quick compared with any work
            // on one, and a cached one would keep the pool from releasing the chunk it lies in.
            Supply::Pools(_) => supply::LARGEST_SMALL,
            // Without pools, each free to the driver waits for the GPU, so all sizes that can be
            // cached are.
            Supply::Plain => usize::MAX,
        };
        Ok(Self {
            context,
            supply,
            largest_cached,
            accounts: Mutex::default(),
            queued_frees: QueuedFrees::default(),
        })
    }

    /// Allocates at least `bytes`, which must not be 0. Work on `queue` may use the block at once.
    #[inline]
    pub(crate) fn allocate(&self, queue: &Queue, bytes: usize) -> Result<Block> {
        let class = SizeClass::fitting(bytes).filter(|_| bytes <= self.largest_cached);
        let block = Block { address: 0, bytes: class.map_or(bytes, SizeClass::bytes), class };
        if let Some(class) = class {
            let mut accounts = self.accounts.lock();
            if let Some(address) = accounts.cache.take(queue.lane.index, class) {
                accounts.add_in_use(&block);
                accounts.note_peaks();
                return Ok(Block { address, ..block });
            }
        }
        self.take_from_driver(queue, &block).map(|address| Block { address, ..block })
    }

    fn take_from_driver(&self, queue: &Queue, block: &Block) -> Result<CUdeviceptr> {
        self.count_and_take(block, |limit| self.take(queue, block.bytes, limit))
    }

    /// Counts `block` as in use and gets its memory by `take`, which is told the pools' limit.
    #[inline]
    fn count_and_take<R>(
        &self,
        block: &Block,
        take: impl Fn(Option<usize>) -> Result<R>,
    ) -> Result<R> {
        let bytes = block.bytes;
        let _current = self.context.enter()?;
        let (evicted, limit) = {
            let mut accounts = self.accounts.lock();
            if bytes > accounts.room().min(self.context.properties.total_memory) {
                drop(accounts);
                return Err(self.out_of_memory(bytes, None));
            }
            // Counted before the driver is asked, so that racing threads cannot exceed the limit
            // together.
            accounts.add_in_use(block);
            (accounts.shrink_cache(), accounts.pool_limit())
        };
        let is_full = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        let mut taken = self.evict(evicted).and_then(|()| take(limit));
        if taken.as_ref().is_err_and(is_full) {
            taken = self.trim().and_then(|()| take(limit));
        }
        let error = match taken {
            Ok(memory) => {
                self.accounts.lock().note_peaks();
                return Ok(memory);
            }
            Err(error) => error,
        };
        self.accounts.lock().remove_in_use(block);
        if !is_full(&error) {
            return Err(error);
        }
        // After a failed allocation a pool keeps all the memory that it could get, which is the
        // whole GPU. This returns it.
        self.supply.trim_to(0)?;
        Err(self.out_of_memory(bytes, Some(error)))
    }

    #[inline]
    fn take(&self, queue: &Queue, bytes: usize, limit: Option<usize>) -> Result<CUdeviceptr> {
        match limit {
            None => self.supply.take(queue, bytes),
            Some(limit) => self.take_within(limit, queue, bytes),
        }
    }

    /// Takes `bytes` from the driver, and keeps the pools within `limit`. The bytes must already be
    /// counted as in use.
    #[inline(never)]
    fn take_within(&self, limit: usize, queue: &Queue, bytes: usize) -> Result<CUdeviceptr> {
        let unclaimed = || {
            let accounts = self.accounts.lock();
            accounts.room().saturating_sub(accounts.cache.bytes())
        };
        self.queued_frees.make_room(queue.lane.index, bytes, unclaimed)?;
        let before = self.supply.reserved();
        let address = self.supply.take(queue, bytes)?;
        // A pool can grow although it has spare memory, if no spare piece fits. Shrink only if it
        // has just grown: the chunks that hold live buffers can keep it over the limit for a long
        // time.
        if self.supply.reserved() > before.max(Some(limit)) {
            log_failure("shrinking to the memory limit", self.shrink_to(limit));
        }
        Ok(address)
    }

    /// Brings the pools within `limit` as far as live buffers allow. It waits only if it must.
    fn shrink_to(&self, limit: usize) -> Result<()> {
        self.supply.trim_to(limit)?;
        if self.supply.reserved() > Some(limit) { self.trim() } else { Ok(()) }
    }

    /// Takes `block` back, into the cache or to the driver. `users` must know every use of it.
    #[inline]
    pub(crate) fn free(&self, block: Block, users: &mut Tracker) -> Result<()> {
        let mut accounts = self.accounts.lock();
        accounts.remove_in_use(&block);
        // Only a block with one user is cached. Reusing one that several lanes used would make one
        // of them wait for the others.
        if let (Some(class), Some(lane)) = (block.class, users.sole_user())
            && accounts.cache.bytes() + block.bytes <= accounts.room()
        {
            accounts.cache.put(lane.index, class, block.address);
            return Ok(());
        }
        let is_limited = accounts.limit.is_some();
        drop(accounts);
        // SAFETY: a `Block` comes from the supply and is consumed here.
        unsafe { self.give_back(block.address, block.bytes, users, is_limited) }
    }

    /// # Safety
    ///
    /// As for [`Supply::give_back`].
    unsafe fn give_back(
        &self,
        address: CUdeviceptr,
        bytes: usize,
        users: &mut Tracker,
        is_limited: bool,
    ) -> Result<()> {
        let _current = users.context.enter()?;
        // SAFETY: the caller's promise is the same.
        let queue = unsafe { self.supply.give_back(address, users) }?;
        if let Some(queue) = queue.filter(|_| is_limited) {
            log_failure("counting a free against the limit", self.queued_frees.add(&queue, bytes));
        }
        Ok(())
    }

    /// Frees all the blocks, even after a failure, and reports the last failure.
    fn evict(&self, blocks: Vec<Evicted>) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        let is_limited = self.accounts.lock().limit.is_some();
        let (lanes, mut outcome) = (Lanes::of(self.context), Ok(()));
        for Evicted { lane, address, bytes } in blocks {
            let mut users = Tracker::new(self.context, Some(lanes.at(lane)));
            // SAFETY: a cached block is from the supply, was used on its lane alone, and has
            // left the cache.
            outcome =
                unsafe { self.give_back(address, bytes, &mut users, is_limited) }.and(outcome);
        }
        outcome
    }

    pub(crate) fn trim(&self) -> Result<()> {
        let _current = self.context.enter()?;
        let evicted = self.accounts.lock().cache.shrink_to(0);
        self.evict(evicted)?;
        // A pool releases memory only once the host has seen its free finish, so wait for every
        // lane.
        for lane in Lanes::of(self.context).all() {
            lane.mark_end()?.synchronize()?;
        }
        self.supply.trim_to(0)
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        let _current = self.context.enter()?;
        self.supply.keep_up_to(limit.unwrap_or(usize::MAX))?;
        let (evicted, limit) = {
            let mut accounts = self.accounts.lock();
            accounts.limit = limit;
            (accounts.shrink_cache(), accounts.pool_limit())
        };
        self.evict(evicted)?;
        limit.map_or(Ok(()), |limit| self.shrink_to(limit))
    }

    pub(crate) fn stats(&self) -> Result<MemoryStats> {
        let _current = self.context.enter()?;
        let (free, pool) = (supply::free_on_device()?, self.supply.reserved());
        let accounts = self.accounts.lock();
        Ok(MemoryStats {
            in_use: accounts.all.in_use,
            peak_in_use: accounts.all.peak,
            reserved: pool.map_or(accounts.all.in_use + accounts.cache.bytes(), |pool| {
                pool + accounts.outside_pools
            }),
            free,
        })
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize, cause: Option<Error>) -> Error {
        let stats = match self.stats() {
            Ok(stats) => stats,
            Err(error) => return error,
        };
        let limit = match self.accounts.lock().limit {
            None => String::new(),
            Some(limit) => format!(", `set_memory_limit` allows {}", size(limit)),
        };
        let message = format!(
            "cannot allocate {} on {}: buffers hold {}{limit}, and {} of {} is free. Drop buffers, \
             ask for less, or stop other programs that use the GPU",
            size(bytes),
            Device(self.context),
            size(stats.in_use),
            size(stats.free),
            size(self.context.properties.total_memory),
        );
        match cause {
            Some(cause) => caused_by(cause, ErrorKind::OutOfMemory, message),
            None => Error::new(ErrorKind::OutOfMemory, None, message),
        }
    }
}

fn size(bytes: usize) -> String {
    match bytes.checked_ilog(1024) {
        None | Some(0) => format!("{bytes} B"),
        Some(power) => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.2} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_well() {
        assert_eq!(
            [0, 1023, 1536, usize::MAX].map(size),
            ["0 B", "1023 B", "1.50 KiB", "16.00 EiB"]
        );
    }
}
