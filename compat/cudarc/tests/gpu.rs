//! The numbers, on a real GPU. `cargo xtask candle --bundle` packs candle's own tests.
#![allow(unsafe_code)]

use std::{process::ExitCode, sync::Arc};

use cudarc::{
    cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t},
    curand::{CudaRng, Draw},
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
        ValidAsZeroBits,
        sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode},
    },
    nvrtc::{CompileError, CompileOptions, compile_ptx, compile_ptx_with_opts},
};
use cutwater::{f16, loader::Library};
use cutwater_testing::{Need, Outcome, Suite, tests};

const NVRTC: Need = Need::Library(Library::Nvrtc);

fn main() -> ExitCode {
    let suite = Suite::from_args()
        .needing(&[NVRTC], tests![options_reach_the_compiler_and_its_log_comes_back])
        .needing(
            &[Need::Gpu, NVRTC],
            tests![
                a_kernel_takes_views_and_structs_and_is_timed,
                a_write_to_uploaded_dims_reaches_no_other_upload,
                candles_kernels_see_dims_as_they_are_now,
                a_replay_sees_new_input_and_draws_new_numbers,
                draws_have_their_distributions::<f32>,
                draws_have_their_distributions::<f64>,
            ],
        )
        .needing(&[Need::Gpu, Need::Library(Library::Cublas)], tests![halves_are_multiplied]);
    #[cfg(feature = "cudnn")]
    let suite =
        suite.needing(&[Need::Gpu, Need::Library(Library::Cudnn)], tests![an_image_is_convolved]);
    suite.run()
}

fn stream() -> Outcome<Arc<CudaStream>> {
    Ok(CudaContext::new(0)?.per_thread_stream())
}

fn compile(stream: &CudaStream, source: &str) -> Outcome<CudaFunction> {
    Ok(stream.context().load_module(compile_ptx(source)?)?.load_function("run")?)
}

/// Adds 1 to each element, through `&`.
fn increment(stream: &CudaStream, kernel: &CudaFunction, list: &CudaSlice<usize>) -> Outcome {
    let one_block = LaunchConfig::for_num_elems(1);
    // SAFETY: the kernel touches `n` elements.
    unsafe { stream.launch_builder(kernel).arg(list).arg(&list.len()).launch(one_block) }?;
    Ok(())
}

const INCREMENT: &str = r#"extern "C" __global__ void run(size_t* x, size_t n) { if (threadIdx.x < n) ++x[threadIdx.x]; }"#;

fn options_reach_the_compiler_and_its_log_comes_back() -> Outcome {
    let source = r#"extern "C" __global__ void run(float* x) { *x /= DIVISOR; }"#;
    let options = CompileOptions {
        arch: Some("sm_80"),
        use_fast_math: Some(true),
        prec_div: Some(false),
        options: vec!["-DDIVISOR=x[1]".into()],
        ..CompileOptions::default()
    };
    let text = compile_ptx_with_opts(source, options)?.to_src();
    assert!(text.contains(".target sm_80") && text.contains("div.full.f32"), "{text}");
    let Err(CompileError::CompileError { log, .. }) = compile_ptx(source) else {
        return Err("an undefined name compiled".into());
    };
    assert!(log.to_str()?.contains("DIVISOR"));
    Ok(())
}

fn a_kernel_takes_views_and_structs_and_is_timed() -> Outcome {
    #[repr(C)]
    struct Line(f32, f32);
    // SAFETY: it is two floats, as in the kernel.
    unsafe impl DeviceRepr for Line {}
    let source = r#"struct Line { float slope, offset; };
        extern "C" __global__ void run(float* y, const float* x, Line line) {
            if (threadIdx.x < 2) y[threadIdx.x] = x[threadIdx.x] * line.slope + line.offset;
        }"#;
    let stream = CudaContext::new(0)?.default_stream();
    let kernel = compile(&stream, source)?;
    let (x, mut y) = (stream.clone_htod(&[1.0f32, 2.0, 3.0])?, stream.alloc_zeros::<f32>(4)?);
    let (input, mut output) = (x.slice(1..), y.slice_mut(1..3));
    let mut launch = stream.launch_builder(&kernel);
    launch.arg(&mut output).arg(&input).arg(&Line(10.0, 1.0));
    launch.record_kernel_launch(CUevent_flags::CU_EVENT_DEFAULT);
    // SAFETY: each view has two elements.
    let (start, end) =
        unsafe { launch.launch(LaunchConfig::for_num_elems(2)) }?.ok_or("no events")?;
    assert!(start.elapsed_ms(&end)? > 0.0);
    assert_eq!(stream.clone_dtoh(&y)?, [0.0, 21.0, 31.0, 0.0]);
    Ok(())
}

fn a_write_to_uploaded_dims_reaches_no_other_upload() -> Outcome {
    let stream = stream()?;
    let (first, second) = (stream.clone_htod(&[1usize, 2])?, stream.clone_htod(&[1usize, 2])?);
    increment(&stream, &compile(&stream, INCREMENT)?, &first)?;
    let mut third = stream.clone_htod(&[1usize, 2])?;
    stream.memcpy_htod(&[7], &mut third)?;
    let lists = [first, second, third].map(Vec::try_from);
    assert_eq!(lists, [Ok(vec![2, 3]), Ok(vec![1, 2]), Ok(vec![7, 2])]);
    Ok(())
}

fn candles_kernels_see_dims_as_they_are_now() -> Outcome {
    let stream = stream()?;
    let module = stream.context().load_module(candle_kernels::UNARY.ptx().into())?;
    let (copy, x) =
        (module.load_function("ucopy_f32")?, stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?);
    let gather = |dims_and_strides: &CudaSlice<usize>| -> Outcome<Vec<f32>> {
        let y = stream.alloc_zeros::<f32>(2)?;
        let mut launch = stream.launch_builder(&copy);
        launch.arg(&2usize).arg(&1usize).arg(dims_and_strides).arg(&x).arg(&y);
        // SAFETY: two elements with a stride of up to 3 lie inside `x`.
        unsafe { launch.launch(LaunchConfig::for_num_elems(2)) }?;
        Ok(stream.clone_dtoh(&y)?)
    };
    let mut layout = stream.clone_htod(&[2usize, 2])?;
    assert_eq!(gather(&layout)?, [1.0, 3.0]);
    stream.memcpy_htod(&[3], &mut layout.slice_mut(1..))?;
    assert_eq!(gather(&layout)?, [1.0, 4.0]);
    assert_eq!(gather(&stream.clone_htod(&[2usize, 2])?)?, [1.0, 3.0]);
    Ok(())
}

fn a_replay_sees_new_input_and_draws_new_numbers() -> Outcome {
    let stream = stream()?;
    let (kernel, generator) = (compile(&stream, INCREMENT)?, CudaRng::new(1, stream.clone())?);
    let (mut counter, mut noise) = (stream.clone_htod(&[5usize])?, stream.alloc_zeros::<f32>(4)?);
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    increment(&stream, &kernel, &counter)?;
    generator.fill_with_uniform(&mut noise)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("no graph")?;
    assert_eq!(stream.clone_dtoh(&counter)?, [5]);

    graph.launch()?;
    let first = stream.clone_dtoh(&noise)?;
    assert_eq!(stream.clone_dtoh(&counter)?, [6]);
    stream.memcpy_htod(&[10], &mut counter)?;
    graph.launch()?;
    assert_eq!(stream.clone_dtoh(&counter)?, [11]);
    assert_ne!(stream.clone_dtoh(&noise)?, first);
    Ok(())
}

fn draws_have_their_distributions<T>() -> Outcome
where
    T: Draw + DeviceRepr + ValidAsZeroBits + From<f32> + Into<f64>,
{
    const COUNT: usize = 40_001;
    let stream = stream()?;
    let (mut generator, mut memory) =
        (CudaRng::new(7, stream.clone())?, stream.alloc_zeros::<T>(COUNT)?);
    let read = |memory: &CudaSlice<T>| -> Outcome<Vec<f64>> {
        Ok(stream.clone_dtoh(memory)?.into_iter().map(T::into).collect())
    };
    // A fortieth of the deviation is five standard errors of the mean.
    let assert_moments = |values: &[f64], mean: f64, deviation: f64| {
        let moment =
            |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / COUNT as f64;
        assert!(moment(1).abs() < deviation / 40.0, "the mean is off by {}", moment(1));
        assert!((moment(2).sqrt() - deviation).abs() < deviation / 40.0, "variance {}", moment(2));
    };
    generator.fill_with_uniform(&mut memory)?;
    let uniform = read(&memory)?;
    assert!(uniform.iter().all(|&x| x > 0.0 && x <= 1.0));
    assert_eq!(uniform.iter().any(|&x| f64::from(x as f32) != x), size_of::<T>() == 8);
    assert_moments(&uniform, 0.5, 12f64.sqrt().recip());

    generator.fill_with_normal(&mut memory, 3.0.into(), 2.0.into())?;
    assert_moments(&read(&memory)?, 3.0, 2.0);

    generator.set_seed(7)?;
    generator.fill_with_uniform(&mut memory)?;
    assert_eq!(read(&memory)?, uniform);
    Ok(())
}

fn halves_are_multiplied() -> Outcome {
    let stream = stream()?;
    let upload = |values: [f32; 4]| stream.clone_htod(&values.map(f16::from_f32));
    let (a, mut c) = (upload([1.0, 2.0, 3.0, 4.0])?, upload([1.0; 4])?);
    #[rustfmt::skip]
    let config = GemmConfig {
        transa: cublasOperation_t::CUBLAS_OP_T, transb: cublasOperation_t::CUBLAS_OP_N,
        m: 2, n: 2, k: 2, alpha: f16::from_f32(2.0), lda: 2, ldb: 2, beta: f16::ONE, ldc: 2,
    };
    // SAFETY: each matrix has four elements.
    unsafe { CudaBlas::new(stream.clone())?.gemm(config, &a, &a, &mut c) }?;
    assert_eq!(stream.clone_dtoh(&c)?, [11.0, 23.0, 23.0, 51.0].map(f16::from_f32));
    Ok(())
}

#[cfg(feature = "cudnn")]
fn an_image_is_convolved() -> Outcome {
    use cudarc::cudnn::{ConvForward, Cudnn, sys};

    let stream = stream()?;
    let (cudnn, format) =
        (Cudnn::new(stream.clone())?, sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW);
    let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
    let forward = ConvForward {
        conv: &cudnn.create_conv2d::<f64>([0, 1], [1, 2], [1, 1], mode)?,
        x: &cudnn.create_4d_tensor::<f64>(format, [1, 1, 1, 4])?,
        w: &cudnn.create_4d_filter::<f64>(format, [1, 1, 1, 2])?,
        y: &cudnn.create_4d_tensor::<f64>(format, [1, 1, 1, 3])?,
    };
    let algorithm = forward.pick_algorithm()?;
    let mut workspace = stream.alloc_zeros::<u8>(forward.get_workspace_size(algorithm)?)?;
    let (x, w) = (stream.clone_htod(&[1.0, 2.0, 3.0, 4.0])?, stream.clone_htod(&[10.0, 1.0])?);
    let mut y = stream.alloc_zeros(3)?;
    // SAFETY: each slice has the elements of its descriptor.
    unsafe { forward.launch(algorithm, Some(&mut workspace), (1.0, 0.0), &x, &w, &mut y) }?;
    assert_eq!(stream.clone_dtoh(&y)?, [1.0, 23.0, 40.0]);
    Ok(())
}
