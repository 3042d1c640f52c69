//! Safe, row-major matrix products on cuBLASLt.
//!
//! Describe the operands once, make a plan, and run it as often as you like, on any stream of its
//! device and from any thread.
//!
//! ```no_run
//! use cutwater_core::{DType, Device, Layout, bf16};
//! use cutwater_cublas::Gemm;
//!
//! let gpu = Device::new(0)?;
//! let stream = gpu.stream()?;
//! // A linear layer: y = x times the transpose of the weight.
//! let x_layout = Layout::contiguous(DType::BF16, &[1024, 768])?;
//! let weight_layout = Layout::contiguous(DType::BF16, &[3072, 768])?;
//! let linear = Gemm::new(x_layout, weight_layout.permute(&[1, 0])?).plan(&gpu)?;
//!
//! let x = stream.zeros::<bf16>(x_layout.extent())?;
//! let weight = stream.zeros::<bf16>(weight_layout.extent())?;
//! let mut y = stream.alloc::<bf16>(linear.output().extent())?;
//! linear.run(&stream, &x, &weight, &mut y)?;
//! # Ok::<(), cutwater_core::Error>(())
//! ```

mod gemm;
mod matmul;
mod problem;
mod status;

pub use cutwater_cublas_sys as sys;
pub use gemm::{Gemm, GemmPlan};
