//! What to compile for.

use std::fmt;

use cutwater_core::{ComputeCapability, Device, Result, error};
use cutwater_loader::Version;

use crate::compiler;

/// The kind of code to make, and the GPU generation to make it for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Machine code for this generation. Any driver of NVRTC's major version or later loads it.
    Cubin(ComputeCapability),
    /// Text that the driver compiles for this or any later generation. The driver must be at
    /// least as new as NVRTC.
    Ptx(ComputeCapability),
    /// Machine code that may use what only this very generation has, as `sm_90a` may use `wgmma`.
    /// It runs on no other. It needs NVRTC 12 and compute capability 9.0, or later.
    #[doc(alias = "sm_90a")]
    SpecificCubin(ComputeCapability),
    /// PTX with the freedom and the limits of [`SpecificCubin`](Self::SpecificCubin).
    #[doc(alias = "compute_90a")]
    SpecificPtx(ComputeCapability),
}

impl Target {
    /// A CUBIN for `device`, or PTX where the GPU is newer than the compiler.
    pub fn for_device(device: &Device) -> Result<Self> {
        let gpu = device.properties().compute_capability;
        Self::best(gpu, compiler::version()?, &compiler::generations()?)
    }

    fn best(gpu: ComputeCapability, nvrtc: Version, known: &[ComputeCapability]) -> Result<Self> {
        let makes_cubins = nvrtc >= Version::new(11, 1, 0);
        match known.iter().copied().filter(|&generation| generation <= gpu).max() {
            Some(generation) if generation == gpu && makes_cubins => Ok(Self::Cubin(gpu)),
            Some(generation) => Ok(Self::Ptx(generation)),
            None => Err(error!(
                Unsupported,
                "NVRTC {nvrtc} no longer compiles for compute capability {gpu}; install NVRTC of an \
                 earlier CUDA major version"
            )),
        }
    }

    /// Refuses a target that the NVRTC in use does not have.
    pub(crate) fn check(self) -> Result<()> {
        let (nvrtc, known) = (compiler::version()?, compiler::generations()?);
        let remedy = if !known.contains(&self.generation()) {
            let known: Vec<_> = known.iter().map(ToString::to_string).collect();
            format!("choose one of {}, or install another NVRTC", known.join(", "))
        } else if self.is_specific() && self.generation().major < 9 {
            "architecture-specific targets start at sm_90a, so choose the plain one".into()
        } else if self.is_specific() && nvrtc.major < 12 {
            "install NVRTC 12 or later, or choose the plain target".into()
        } else {
            return Ok(());
        };
        Err(error!(Unsupported, "NVRTC {nvrtc} cannot compile for {self}; {remedy}"))
    }

    fn generation(self) -> ComputeCapability {
        let (Self::Cubin(it) | Self::Ptx(it) | Self::SpecificCubin(it) | Self::SpecificPtx(it)) =
            self;
        it
    }

    pub(crate) fn is_cubin(self) -> bool {
        matches!(self, Self::Cubin(_) | Self::SpecificCubin(_))
    }

    fn is_specific(self) -> bool {
        matches!(self, Self::SpecificCubin(_) | Self::SpecificPtx(_))
    }
}

/// NVIDIA's name, such as `sm_90`, `sm_90a` or `compute_90`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_cubin() { "sm" } else { "compute" };
        let suffix = if self.is_specific() { "a" } else { "" };
        write!(f, "{kind}_{}{}{suffix}", self.generation().major, self.generation().minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(gpu: (u32, u32), nvrtc: (u32, u32)) -> Result<String> {
        let known = [(7, 5), (8, 0), (8, 6), (9, 0)]
            .map(|(major, minor)| ComputeCapability::new(major, minor));
        let (gpu, nvrtc) =
            (ComputeCapability::new(gpu.0, gpu.1), Version::new(nvrtc.0, nvrtc.1, 0));
        Target::best(gpu, nvrtc, &known).map(|target| target.to_string())
    }

    #[test]
    fn a_known_gpu_gets_a_cubin() {
        assert_eq!(best((8, 6), (12, 0)).unwrap(), "sm_86");
    }

    #[test]
    fn a_gpu_that_the_compiler_does_not_know_gets_the_nearest_earlier_ptx() {
        assert_eq!(best((12, 0), (12, 0)).unwrap(), "compute_90");
        assert_eq!(best((8, 9), (11, 7)).unwrap(), "compute_86");
    }

    #[test]
    fn a_compiler_without_cubins_makes_ptx() {
        assert_eq!(best((8, 0), (11, 0)).unwrap(), "compute_80");
    }

    #[test]
    fn a_dropped_gpu_is_named() {
        assert!(best((6, 1), (13, 0)).unwrap_err().to_string().contains("capability 6.1"));
    }
}
