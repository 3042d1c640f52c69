//! Functions for PyTorch to call with DLPack tensors, as a framework's extension would have them.
//!
//! Each takes a stream of GPU 0 and tensors that were exported for it, and returns a tensor for the
//! same stream, or null after printing an error.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use cutwater::{
    Activation, Device, Result, Stream, TensorBuf,
    cublas::Gemm,
    cudnn::Convolution,
    dlpack::{self, Legacy, Managed, Versioned},
    doctor::Report,
    kernels::{Expr, map},
    sys::CUstream,
};

/// Runs `work` on a stream of our own, so that both crossings need ordering.
///
/// # Safety
///
/// `stream` is live, and each tensor was exported for it and is given to this call.
unsafe fn call<M: Managed, const N: usize>(
    stream: CUstream,
    tensors: [NonNull<M>; N],
    work: impl FnOnce(&Stream, [TensorBuf; N]) -> Result<TensorBuf>,
) -> *mut M {
    let attempt = || {
        let gpu = Device::new(0)?;
        // SAFETY: the caller vouches for the stream and the tensors.
        let (theirs, tensors) = unsafe {
            let theirs = Stream::borrow_raw(&gpu, stream)?;
            let tensors = tensors.map(|tensor| dlpack::import(&theirs, tensor));
            (theirs, tensors.into_iter().collect::<Result<Vec<_>>>()?)
        };
        let result = work(&gpu.stream()?, tensors.try_into().expect("as many as came in"))?;
        Result::<_>::Ok(dlpack::export(&theirs, result)?)
    };
    attempt().inspect_err(|error| eprintln!("{error}")).map_or(ptr::null_mut(), NonNull::as_ptr)
}

fn double(stream: &Stream, [mut tensor]: [TensorBuf; 1]) -> Result<TensorBuf> {
    map(stream, Expr::<f32>::previous() * 2.0, &mut tensor.as_tensor_mut()?)?;
    Ok(tensor)
}

/// Doubles a tensor in place, and returns it.
///
/// # Safety
///
/// As the crate's description says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn double_versioned(
    stream: CUstream,
    tensor: NonNull<Versioned>,
) -> *mut Versioned {
    // SAFETY: the caller's promise is the same.
    unsafe { call(stream, [tensor], double) }
}

/// The same, in the older form.
///
/// # Safety
///
/// As the crate's description says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn double_legacy(stream: CUstream, tensor: NonNull<Legacy>) -> *mut Legacy {
    // SAFETY: the caller's promise is the same.
    unsafe { call(stream, [tensor], double) }
}

/// `relu(conv2d(images, filter)) × matrix`, in memory of ours.
///
/// # Safety
///
/// As the crate's description says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn convolve_and_multiply(
    stream: CUstream,
    images: NonNull<Versioned>,
    filter: NonNull<Versioned>,
    matrix: NonNull<Versioned>,
) -> *mut Versioned {
    let work = |stream: &Stream, [images, filter, matrix]: [TensorBuf; 3]| {
        let layer = Convolution::new().activation(Activation::Relu);
        let mut features =
            TensorBuf::alloc(stream, layer.output(images.layout(), filter.layout())?)?;
        layer.run(
            stream,
            &images.as_tensor(),
            &filter.as_tensor(),
            &mut features.as_tensor_mut()?,
        )?;
        let mut product =
            TensorBuf::alloc(stream, Gemm::new().output(features.layout(), matrix.layout())?)?;
        Gemm::new().run(
            stream,
            &features.as_tensor(),
            &matrix.as_tensor(),
            &mut product.as_tensor_mut()?,
        )?;
        Ok(product)
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call(stream, [images, filter, matrix], work) }
}

/// The bytes that our buffers take, or `usize::MAX` after an error.
#[unsafe(no_mangle)]
pub extern "C" fn bytes_in_use() -> usize {
    Device::new(0).and_then(|gpu| gpu.memory_stats()).map_or(usize::MAX, |stats| stats.in_use)
}

/// Opens every library, and says whether each did a small job.
#[unsafe(no_mangle)]
pub extern "C" fn every_library_works() -> bool {
    let report = Report::collect();
    report.is_usable() && report.libraries.iter().all(|part| part.loaded.is_ok())
}
