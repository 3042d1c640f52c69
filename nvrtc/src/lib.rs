//! Compiles CUDA C++ at run time with NVRTC.
//!
//! It takes device code that was written for NVRTC or for nvcc. Kernels can include CUDA's headers
//! and the common standard ones with no setting, and results are kept in a [`Cache`] on disk.
//! `docs/jit.md` in the repository is the manual.
//!
//! ```no_run
//! use cutwater_core::{Device, Grid};
//! use cutwater_nvrtc::Program;
//!
//! const SOURCE: &str = r#"
//! extern "C" __global__ void halve(float* x, size_t n) {
//!     size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
//!     if (i < n) x[i] *= 0.5f;
//! }"#;
//!
//! let gpu = Device::new(0)?;
//! let stream = gpu.stream()?;
//! let halve = Program::new(SOURCE).load(&gpu)?.kernel("halve")?;
//! let mut x = stream.upload(&[2.0f32, 4.0])?;
//! // SAFETY: the kernel touches the first `n` elements of `x`, and nothing else.
//! unsafe { stream.launch(&halve, Grid::covering(2), (&mut x, 2usize)) }?;
//! assert_eq!(stream.download(&x)?, [1.0, 2.0]);
//! # Ok::<(), cutwater_core::Error>(())
//! ```

mod attempts;
mod cache;
mod compiled;
mod compiler;
mod diagnostics;
mod dialect;
mod fields;
mod files;
mod headers;
mod inputs;
mod options;
mod program;
mod remedy;
mod source;
mod syntax;
mod target;

pub use cache::Cache;
pub use compiled::Compiled;
pub use cutwater_nvrtc_sys as sys;
pub use program::Program;
pub use target::Target;
