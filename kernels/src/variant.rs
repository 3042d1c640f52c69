//! Kernels that are specialised at run time, and loaded once for each device.

use std::{hash::Hash, sync::Mutex};

use cutwater_core::{ByValue, Device, Grid, Kernel, Result, internal, sys};
use cutwater_nvrtc::{Program, Target};
use foldhash::HashMap;

/// Names files below `src` by their own names, as they include each other.
macro_rules! files {
    ($($folder:literal / $name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/", $folder, "/", $name)))),*]
    };
}
pub(crate) use files;

pub(crate) type Files = &'static [(&'static str, &'static str)];

const SHARED: Files =
    files!["device" / "numbers.cuh", "device" / "packs.cuh", "device" / "walk.cuh"];

/// A lock for each kernel, so that it is compiled once and holds up only the threads that want it.
type Slot = &'static Mutex<Option<&'static Kernel>>;

/// All that is fixed when a kernel is compiled. No tensor's size is among it.
pub(crate) trait Variant: Clone + Eq + Hash + Send + Sync + 'static {
    const FILES: Files;
    /// Set for a kernel of only one generation.
    const TARGET: Option<Target> = None;

    /// C++ that defines what the files take as given, and a function named `kernel`.
    fn source(&self) -> String;

    /// Whether a block of the next kernel should fit beside this one's, where kernels start early. The
    /// driver would set aside only the shared memory that this kernel's own blocks can use.
    fn leaves_room(&self) -> bool {
        false
    }

    fn program(&self) -> Program {
        program(&format!("#include \"numbers.cuh\"\n{}", self.source()), Self::FILES)
            .name("kernel.cu")
    }

    fn kernel(&self, device: &Device) -> Result<&'static Kernel> {
        let all: &Mutex<HashMap<Self, Slot>> = internal::device_local(device);
        let slot = {
            let mut all = internal::lock(all);
            let known = all.get(self).copied();
            known.unwrap_or_else(|| *all.entry(self.clone()).or_insert(Box::leak(Box::default())))
        };
        match &mut *internal::lock(slot) {
            Some(kernel) => Ok(kernel),
            empty => {
                let target = Self::TARGET.map_or_else(|| Target::for_device(device), Ok)?;
                let kernel = self.program().compile(target)?.load(device)?.kernel("kernel")?;
                if self.leaves_room() && device.properties().compute_capability.major >= 9 {
                    prefer_shared_memory(device, &kernel)?;
                }
                Ok(empty.insert(Box::leak(Box::new(kernel))))
            }
        }
    }
}

/// Over the L1 cache, which is the same memory.
#[allow(unsafe_code)]
fn prefer_shared_memory(device: &Device, kernel: &Kernel) -> Result<()> {
    let share = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    internal::in_context(device, || {
        // SAFETY: the kernel is loaded, and its context is current.
        let outcome = unsafe { sys::cuFuncSetAttribute(kernel.as_raw(), share, 100) };
        internal::check_driver("cuFuncSetAttribute", outcome)
    })
}

/// `source`, which may include the shared files and `files`.
pub(crate) fn program(source: &str, files: Files) -> Program {
    // Without it NVRTC takes a generic lambda for a host function.
    let program = Program::new(source).option("-default-device");
    let add = |program: Program, &(name, text): &(&str, &str)| program.header(name, text);
    SHARED.iter().chain(files).fold(program, add)
}

/// A one-dimensional grid of `blocks`. A count that overflows u32 becomes `u32::MAX`, which is too
/// large for any GPU, so that the launch fails.
pub(crate) fn grid(blocks: usize, [x, y]: [usize; 2]) -> Grid {
    Grid::new([u32::try_from(blocks).unwrap_or(u32::MAX), 1, 1], [x as u32, y as u32, 1])
}

/// A kernel's struct of `N` fields, each aligned to 8 bytes. A narrower field reads the low half.
pub(crate) fn words<const N: usize>(parts: &[&[usize]]) -> ByValue<[u64; N]> {
    debug_assert_eq!(parts.iter().map(|part| part.len()).sum::<usize>(), N);
    let mut numbers = parts.iter().copied().flatten();
    ByValue(std::array::from_fn(|_| numbers.next().map_or(0, |&number| number as u64)))
}
