//! A step of a model, captured as it is.

use cutwater::{
    Buffer, DType, Device, Layout, Result, Slice, Stream, Tensor, TensorMut, cublas::Gemm,
    cudnn::Convolution, f16, kernels,
};
use cutwater_testing::{Outcome, random};

const IMAGES: [usize; 4] = [4, 3, 20, 20];
const FILTERS: [usize; 4] = [16, 3, 3, 3];
const CLASSES: usize = 8;

/// Makes, uses and drops its weights and temporaries, as careless code would.
fn step(stream: &Stream, images: &Slice<f16>) -> Result<Buffer<f16>> {
    let [input, filter] = [IMAGES, FILTERS].map(|shape| Layout::channels_last(DType::F16, &shape));
    let (input, filter, layer) = (input?, filter?, Convolution::new().padding(&[1]));
    let output = layer.output(&input, &filter)?;
    let mut features = stream.alloc::<f16>(output.extent())?;
    layer.run(
        stream,
        &Tensor::new(images, input)?,
        &Tensor::new(&stream.upload(&random::<f16>(1, filter.extent()))?, filter)?,
        &mut TensorMut::new(&mut features, output)?,
    )?;

    let width = features.len() / IMAGES[0];
    let matrix = |rows, columns| Layout::contiguous(DType::F16, &[rows, columns]);
    let mut scores = stream.alloc::<f16>(IMAGES[0] * CLASSES)?;
    Gemm::new().run(
        stream,
        &Tensor::new(&features, matrix(IMAGES[0], width)?)?,
        &Tensor::new(&stream.upload(&random::<f16>(2, width * CLASSES))?, matrix(width, CLASSES)?)?,
        &mut TensorMut::new(&mut scores, matrix(IMAGES[0], CLASSES)?)?,
    )?;
    drop(features);

    let (mut bias, mut biased) = (stream.alloc(scores.len())?, stream.alloc(scores.len())?);
    stream.fill(&mut bias, f16::PI)?;
    kernels::add(stream, &scores, &bias, &mut biased)?;
    Ok(biased)
}

pub(crate) fn an_unchanged_step_replays_after_its_handles_are_gone() -> Outcome {
    let gpu = Device::new(0)?;
    let len = IMAGES.iter().product();
    let mut images = gpu.stream()?.zeros::<f16>(len)?;
    // Captured with no run before it, so the libraries even start inside the capture.
    let (graph, scores) = {
        let stream = gpu.stream()?;
        let untouched = stream.zeros::<u8>(1 << 26)?;
        stream.capture(|| {
            drop(untouched);
            step(&stream, &images)
        })?
    };
    gpu.trim_memory()?;
    let (eager, replayer) = (gpu.stream()?, gpu.stream()?);
    for seed in 3..6 {
        eager.upload_into(&random(seed, len), &mut images)?;
        replayer.replay(&graph)?;
        let expected = eager.download(&step(&eager, &images)?)?;
        assert!(expected.iter().any(|&score| score != f16::PI));
        assert_eq!(eager.download(&scores)?, expected);
    }
    Ok(())
}
