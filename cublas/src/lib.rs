//! Safe matrix products on cuBLASLt, for tensors in any layout.
//!
//! ```no_run
//! use cutwater_core::{Activation, Device, bf16};
//! use cutwater_cublas::Gemm;
//!
//! let stream = Device::new(0)?.stream()?;
//! let ones = |shape: &[usize]| stream.upload_tensor(&vec![bf16::ONE; shape.iter().product()], shape);
//! let (x, weight, bias) = (ones(&[1024, 768])?, ones(&[3072, 768])?, ones(&[3072])?);
//!
//! // A linear layer: y = gelu(x times the transpose of the weight, plus the bias).
//! let gelu = Gemm::new().activation(Activation::GeluTanh);
//! let y = gelu.bias(&bias.as_tensor()).eval(&stream, &x, &weight.t()?)?;
//! assert_eq!(y.layout().shape(), [1024, 3072]);
//! # Ok::<(), cutwater_core::Error>(())
//! ```
//!
//! The first call with some layouts and options makes a plan, and later ones find it in a cache.
//! Any thread and any stream may call, inside a graph capture too.

mod accumulation;
mod batch;
mod call;
mod defects;
mod descriptor;
mod envelope;
mod few_rows;
mod gemm;
mod launch;
mod linear;
mod matmul;
mod plan;
mod problem;
mod route;
mod split;
mod status;
mod training;

pub use cutwater_cublas_sys as sys;
pub use gemm::Gemm;
pub use linear::Linear;
