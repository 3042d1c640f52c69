//! What the choice of a kernel may know of the GPU.

use std::sync::OnceLock;

use cutwater_core::{Device, Result, internal};
use cutwater_loader::{Library, Version};
use cutwater_nvrtc::Target;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    /// The compute capability that kernels are compiled for, such as 86. With an old NVRTC it is
    /// earlier than the GPU's.
    pub(crate) generation: u32,
    pub(crate) nvrtc: Version,
    pub(crate) multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub(crate) shared_bytes: usize,
    /// Whether a kernel may start before the one ahead of it has ended, in a graph too.
    pub(crate) overlaps_launches: bool,
}

impl Hardware {
    pub(crate) fn of(device: &Device) -> Result<Self> {
        let known: &OnceLock<Self> = internal::device_local(device);
        if let Some(&hardware) = known.get() {
            return Ok(hardware);
        }
        let generation = match Target::for_device(device)? {
            Target::Cubin(target) | Target::Ptx(target) => target.major * 10 + target.minor,
            _ => 0,
        };
        let driver = cutwater_loader::load(Library::Driver)?.version();
        let nvrtc = cutwater_loader::load(Library::Nvrtc)?.version();
        let properties = device.properties();
        Ok(*known.get_or_init(|| Self {
            generation,
            nvrtc,
            multiprocessors: properties.multiprocessors as usize,
            shared_bytes: properties.max_shared_memory_per_block,
            overlaps_launches: generation >= 90 && driver >= Version::new(12, 3, 0),
        }))
    }

    /// A smaller GPU, or a slice of one, may not fit a cluster of 8.
    pub(crate) fn has_clusters(&self) -> bool {
        self.generation >= 90 && self.multiprocessors >= 16
    }

    /// Whether it has clusters, and NVRTC has the instructions of `barriers.cuh`.
    pub(crate) fn has_counting_barriers(&self) -> bool {
        self.has_clusters() && self.nvrtc >= Version::new(12, 1, 0)
    }
}
