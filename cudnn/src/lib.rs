//! Safe convolution on cuDNN's graph API.
//!
//! Describe the tensors once, make a plan, and run it as often as you like, on any stream of its
//! device and from any thread.
//!
//! ```no_run
//! use cutwater_core::{DType, Device, Layout, f16};
//! use cutwater_cudnn::Convolution;
//!
//! let gpu = Device::new(0)?;
//! let stream = gpu.stream()?;
//! let input_layout = Layout::channels_last(DType::F16, &[8, 64, 56, 56])?;
//! let filter_layout = Layout::channels_last(DType::F16, &[128, 64, 3, 3])?;
//! let layer = Convolution::new(input_layout, filter_layout).stride(&[2, 2]).padding(&[1, 1]).plan(&gpu)?;
//! assert_eq!(layer.output().shape(), [8, 128, 28, 28]);
//!
//! let input = stream.zeros::<f16>(input_layout.extent())?;
//! let filter = stream.zeros::<f16>(filter_layout.extent())?;
//! let mut output = stream.alloc::<f16>(layer.output().extent())?;
//! layer.run(&stream, &input, &filter, &mut output)?;
//! # Ok::<(), cutwater_core::Error>(())
//! ```

mod convolution;
mod descriptor;
mod engine;
mod geometry;
mod graph;
mod handle;
mod status;

pub use convolution::{Convolution, ConvolutionPlan};
pub use cutwater_cudnn_sys as sys;
