//! How a program watches and bounds its use of a GPU's memory.

use super::{Allocator, MemoryStats};
use crate::{Device, Result};

impl Device {
    /// How much device memory is in use, held back and free.
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        Allocator::of(self.0)?.stats()
    }

    /// Waits for this GPU's streams, then gives all memory that no buffer uses back to the
    /// system, for other libraries and processes.
    #[doc(alias = "cuMemPoolTrimTo", alias = "empty_cache")]
    pub fn trim_memory(&self) -> Result<()> {
        Allocator::of(self.0)?.trim()
    }

    /// Makes allocations fail once buffers would take more than `bytes`; `None` lifts the limit.
    /// Buffers that exist already stay.
    ///
    /// The limit also bounds what is [reserved](MemoryStats::reserved), as far as the driver's chunks
    /// of memory allow. To stay within it, this call and allocations may wait for the GPU.
    pub fn set_memory_limit(&self, bytes: Option<usize>) -> Result<()> {
        Allocator::of(self.0)?.set_limit(bytes)
    }
}
