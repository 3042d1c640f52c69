//! GPU compute for people who write ML frameworks: device memory, JIT kernels, GEMM,
//! convolution and tuned kernels, on whichever CUDA 11 to 13 install the machine has.
//!
//! Nothing is linked and no CUDA is needed to build. Each library is found and opened at its
//! first use, and where none is usable the error says why and what to do.
//!
//! ```no_run
//! use cutwater::{Device, cublas::Gemm, kernels::eval_softmax};
//!
//! let stream = Device::new(0)?.stream()?;
//! let x = stream.upload_tensor(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let scores = Gemm::new().eval(&stream, &x, &x.t()?)?;
//! assert_eq!(stream.download_tensor::<f32>(&scores)?, [5.0, 11.0, 11.0, 25.0]);
//! println!("{}", stream.format_tensor(&eval_softmax(&stream, &scores)?)?);
//! # Ok::<(), cutwater::Error>(())
//! ```
//!
//! # Safety
//!
//! Safe code cannot cause an out-of-bounds device access, a use after free, two unordered
//! conflicting accesses, or a transfer into memory that Rust can see, on any mix of streams and
//! threads. `unsafe` is kept for what cannot be checked, such as your own kernels and foreign handles.
//!
//! # Features
//!
//! Each of `nvrtc`, `cublas`, `cudnn`, `nccl` and `kernels` adds the module of its name, and all are on by
//! default. No feature chooses a CUDA version.
//!
//! `cufft`, `curand`, `cusolver` and `cusparse` are off by default. Each adds the module of its name,
//! with the raw bindings in `sys`. `cufft` has a safe FFT too.
//!
//! `half` adds the types `f16` and `bf16`, which are those of half 2. It is on by default, and with
//! `cublas`, `cudnn`, `cufft` or `kernels`. [`DType::F16`] and [`DType::BF16`] describe bytes without it.
//!
//! [`Pod`] is that of bytemuck 1.

pub mod doctor;

pub use cutwater_core::{
    Access, Accesses, Activation, Argument, ArgumentList, Arguments, AsTensor, Buffer, ByValue,
    Capture, Completion, ComputeCapability, DType, Device, Error, ErrorKind, Event, Graph, Grid,
    GrowableBuffer, IpcHandle, Kernel, Layout, MemoryStats, Module, Peer, Pinned, PlanOptions, Pod,
    Properties, Refused, Result, Rows, Scalar, Slice, Stream, Swizzle, Tensor, TensorBuf,
    TensorMap, TensorMut, View, ViewMut, dlpack, nvtx, sys,
};
#[cfg(feature = "half")]
pub use cutwater_core::{bf16, f16};
#[cfg(feature = "cublas")]
pub use cutwater_cublas as cublas;
#[cfg(feature = "cudnn")]
pub use cutwater_cudnn as cudnn;
#[cfg(feature = "cufft")]
pub use cutwater_cufft as cufft;
#[cfg(feature = "kernels")]
pub use cutwater_kernels as kernels;
pub use cutwater_loader as loader;
pub use cutwater_loader::is_available;
#[cfg(feature = "nccl")]
pub use cutwater_nccl as nccl;
#[cfg(feature = "nvrtc")]
pub use cutwater_nvrtc as nvrtc;

/// cuRAND, as raw bindings.
#[cfg(feature = "curand")]
pub mod curand {
    pub use cutwater_curand_sys as sys;
}

/// cuSOLVER, as raw bindings.
#[cfg(feature = "cusolver")]
pub mod cusolver {
    pub use cutwater_cusolver_sys as sys;
}

/// cuSPARSE, as raw bindings.
#[cfg(feature = "cusparse")]
pub mod cusparse {
    pub use cutwater_cusparse_sys as sys;
}

/// Has `cargo test` compile the manual's whole programs.
#[cfg(all(doctest, feature = "cublas", feature = "kernels"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/finding-cuda.md")]
    struct FindingCuda;
}
