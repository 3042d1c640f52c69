//! Safe CUDA devices, streams, memory, modules and launches.
//!
//! Safe code cannot cause an out-of-bounds device access, a use after free, two unordered
//! conflicting accesses, or a transfer into memory that Rust can see, on any mix of streams and
//! threads. Work that reads takes `&`, work that writes takes `&mut`, and a [`Stream`] waits for
//! another where those borrows call for it.
//!
//! ```no_run
//! use cutwater_core::Device;
//!
//! let gpu = Device::new(0)?;
//! let (first, second) = (gpu.stream()?, gpu.stream()?);
//! let numbers = first.upload(&[1.0f32, 2.0, 3.0])?;
//! let mut padded = first.zeros::<f32>(5)?;
//! first.copy(&numbers, &mut padded.slice_mut(1..4)?)?;
//! // No event is needed: `second` waits for the copy by itself.
//! assert_eq!(second.download(&padded)?, [0.0, 1.0, 2.0, 3.0, 0.0]);
//! # Ok::<(), cutwater_core::Error>(())
//! ```

mod activation;
mod allocator_setting;
mod completion;
mod context;
mod device;
pub mod dlpack;
mod driver;
mod dtype;
mod error;
mod event;
mod graph;
mod handle;
#[doc(hidden)]
pub mod internal;
mod launch;
mod layout;
mod locals;
mod locks;
mod memory;
mod module;
pub mod nvtx;
mod operation;
mod order;
mod peers;
mod plan_options;
mod properties;
mod stream;
mod tensor;
mod transfer;
mod user_files;

pub use activation::Activation;
pub use bytemuck::Pod;
pub use completion::Completion;
pub use cutwater_cuda_sys as sys;
pub use cutwater_loader::ComputeCapability;
pub use device::Device;
pub use dtype::{DType, Scalar};
pub use error::{Error, ErrorKind, Refused, Result};
pub use event::Event;
pub use graph::{Capture, Graph};
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use launch::{
    Argument, ArgumentList, Arguments, ByValue, Grid, Kernel, Peer, Swizzle, TensorMap,
};
pub use layout::Layout;
pub use memory::{Buffer, GrowableBuffer, IpcHandle, MemoryStats, Slice, View, ViewMut};
pub use module::Module;
pub use order::{Access, Accesses};
pub use plan_options::PlanOptions;
pub use properties::Properties;
pub use stream::Stream;
pub use tensor::{AsTensor, Tensor, TensorBuf, TensorMut};
pub use transfer::{Pinned, Rows};

mod sealed {
    pub trait Sealed {}
}
