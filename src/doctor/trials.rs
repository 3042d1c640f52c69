//! A small job for each library.
#![allow(unsafe_code)]

use cutwater_core::{Device, Slice, Stream};
use cutwater_loader::Library;

use super::outcome::{Outcome, Trial};

pub(super) fn run(library: Library) -> Trial {
    let job: fn(&Stream) -> Outcome = match library {
        Library::Driver => copy,
        #[cfg(feature = "nvrtc")]
        Library::Nvrtc => compile_and_launch,
        #[cfg(feature = "cublas")]
        Library::Cublas => scale,
        #[cfg(feature = "cublas")]
        Library::CublasLt => multiply,
        #[cfg(feature = "cudnn")]
        Library::Cudnn => convolve,
        #[cfg(feature = "nccl")]
        Library::Nccl => gather,
        #[cfg(feature = "cufft")]
        Library::Cufft => super::math_trials::transform,
        #[cfg(feature = "curand")]
        Library::Curand => super::math_trials::draw,
        #[cfg(feature = "cusolver")]
        Library::Cusolver => super::math_trials::factor,
        #[cfg(feature = "cusparse")]
        Library::Cusparse => super::math_trials::compress,
        Library::NvJitLink => return Trial::Skipped("it has no trial".into()),
        _ => return Trial::Skipped("this program was built without its feature".into()),
    };
    let outcome = match (Device::new(0).and_then(|gpu| gpu.stream()), library) {
        (Ok(stream), _) => job(&stream),
        (Err(error), Library::Driver) => Err(error.into()),
        #[cfg(feature = "nvrtc")]
        (Err(_), Library::Nvrtc) => compile(),
        (Err(_), _) => return Trial::Skipped("there is no working GPU".into()),
    };
    outcome.map_or_else(|error| Trial::Failed(error.to_string()), Trial::Passed)
}

fn expect_all(stream: &Stream, results: &Slice<f32>, expected: f32, job: &str) -> Outcome {
    // The inputs are small integers, for which only a transform-based convolution is inexact.
    let is_right = |value: &f32| (value - expected).abs() <= expected / 100.0;
    match stream.download(results)?.iter().find(|value| !is_right(value)) {
        Some(wrong) => Err(format!("{job}, but got {wrong} in place of {expected}").into()),
        None => Ok(job.into()),
    }
}

fn copy(stream: &Stream) -> Outcome {
    let (source, mut target) = (stream.upload(&[7.0f32; 64])?, stream.zeros::<f32>(64)?);
    stream.copy(&source, &mut target)?;
    expect_all(stream, &target, 7.0, "copied to, on and from the GPU")
}

#[cfg(feature = "nvrtc")]
const SQUARE: &str =
    r#"extern "C" __global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }"#;

#[cfg(feature = "nvrtc")]
fn compile() -> Outcome {
    compile_to_ptx(SQUARE)?;
    Ok(try_a_header("compiled a kernel, with no GPU to run it"))
}

#[cfg(feature = "nvrtc")]
fn compile_to_ptx(source: &str) -> cutwater_core::Result<cutwater_nvrtc::Compiled> {
    // The one generation that every supported NVRTC has.
    let turing = cutwater_core::ComputeCapability::new(7, 5);
    cutwater_nvrtc::Program::new(source)
        .cache(cutwater_nvrtc::Cache::Off)
        .compile(cutwater_nvrtc::Target::Ptx(turing))
}

/// Adds to `done` what came of including one of CUDA's headers. A fault there is no failure, since
/// cutwater's own kernels need none.
#[cfg(feature = "nvrtc")]
fn try_a_header(done: &str) -> String {
    const HALVES: &str = "#include <cuda_fp16.h>\n__global__ void widen(__half x, float* y) { *y = __half2float(x); }";

    let Err(error) = compile_to_ptx(HALVES) else {
        return format!("{done}; cuda_fp16.h compiles too");
    };
    let message = error.to_string();
    // For a missing file, the remedy on the last line is enough.
    let remedy = message.lines().last().filter(|_| message.contains("open source file"));
    format!("{done}, but kernels cannot include CUDA's headers: {}", remedy.unwrap_or(&message))
}

#[cfg(feature = "nvrtc")]
fn compile_and_launch(stream: &Stream) -> Outcome {
    let square = cutwater_nvrtc::Program::new(SQUARE)
        .cache(cutwater_nvrtc::Cache::Off)
        .load(&stream.device())?
        .kernel("square")?;
    let mut x = stream.upload(&[3.0f32; 32])?;
    // SAFETY: each of the 32 threads touches its own element of `x`.
    unsafe { stream.launch(&square, cutwater_core::Grid::new([1, 1, 1], [32, 1, 1]), (&mut x,)) }?;
    Ok(try_a_header(&expect_all(stream, &x, 9.0, "compiled and ran a kernel")?))
}

/// The safe layer uses only cuBLASLt, so this goes through the raw bindings.
#[cfg(feature = "cublas")]
fn scale(stream: &Stream) -> Outcome {
    use cutwater_cublas::sys;

    let check = |status: Result<sys::cublasStatus_t, _>| -> Outcome {
        match status.map_err(cutwater_core::Error::from)? {
            sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(String::new()),
            status => Err(format!("cuBLAS gave status {}", status.0).into()),
        }
    };
    let mut x = stream.upload(&[3.0f32; 64])?;
    stream.submit([x.write()], |raw, [address]| {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the context is current, and `address` has 64 floats that this stream may write.
        // The factor is read before the call returns, and destroying the handle waits for its work.
        unsafe {
            check(sys::cublasCreate_v2(&mut handle))?;
            let scaled = check(sys::cublasSetStream_v2(handle, raw.cast()))
                .and_then(|_| check(sys::cublasSscal_v2(handle, 64, &2.0, address as *mut f32, 1)));
            scaled.and(check(sys::cublasDestroy_v2(handle)))
        }
    })??;
    expect_all(stream, &x, 6.0, "scaled a vector")
}

#[cfg(feature = "cublas")]
fn multiply(stream: &Stream) -> Outcome {
    use cutwater_core::{DType, Layout, Tensor, TensorMut};

    let layout = Layout::contiguous(DType::F32, &[16, 16])?;
    let (a, b) = (stream.upload(&[2.0f32; 256])?, stream.upload(&[3.0f32; 256])?);
    let mut c = stream.zeros::<f32>(256)?;
    let (a, b) = (Tensor::new(&a, layout)?, Tensor::new(&b, layout)?);
    cutwater_cublas::Gemm::new().run(stream, &a, &b, &mut TensorMut::new(&mut c, layout)?)?;
    expect_all(stream, &c, 2.0 * 3.0 * 16.0, "multiplied two matrices")
}

#[cfg(feature = "cudnn")]
fn convolve(stream: &Stream) -> Outcome {
    use cutwater_core::{DType, Layout, Tensor, TensorMut};

    let layout = |shape| Layout::channels_last(DType::F32, shape);
    let (image, filter) = (layout(&[1, 8, 8, 8])?, layout(&[8, 8, 3, 3])?);
    let layer = cutwater_cudnn::Convolution::new();
    let features = layer.output(&image, &filter)?;
    let x = stream.upload(&vec![2.0f32; image.extent()])?;
    let weights = stream.upload(&vec![1.0f32; filter.extent()])?;
    let mut y = stream.zeros::<f32>(features.extent())?;
    let (x, weights) = (Tensor::new(&x, image)?, Tensor::new(&weights, filter)?);
    layer.run(stream, &x, &weights, &mut TensorMut::new(&mut y, features)?)?;
    expect_all(stream, &y, 2.0 * 8.0 * 9.0, "convolved an image")
}

#[cfg(feature = "nccl")]
fn gather(stream: &Stream) -> Outcome {
    use cutwater_nccl::{Communicator, Id, Operation};

    let timeout = std::time::Duration::from_secs(60);
    let world = Communicator::new(&stream.device(), &Id::new()?, 0, 1, timeout)?;
    let (part, mut whole) = (stream.upload(&[5.0f32; 64])?, stream.zeros::<f32>(64)?);
    world.run(stream, [Operation::all_gather(&part, &mut whole)])?;
    world.synchronize()?;
    expect_all(stream, &whole, 5.0, "gathered a vector on one rank")
}
