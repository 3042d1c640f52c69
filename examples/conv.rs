//! A 3 × 3 convolution on the tensor cores, channels last, with no `unsafe`.

mod support;

use std::process::ExitCode;

use cutwater::{
    DType, Device, Layout, Tensor, TensorMut, cudnn::Convolution, f16, loader::Library,
};
use support::Outcome;

const BATCH: usize = 32;
const CHANNELS: usize = 128;
const SIDE: usize = 58;
const FEATURES: usize = 128;
const TAPS: usize = 3;

fn main() -> ExitCode {
    support::run(conv)
}

fn conv(gpu: &Device) -> Outcome {
    support::show(Library::Cudnn)?;
    let input_layout = Layout::channels_last(DType::F16, &[BATCH, CHANNELS, SIDE, SIDE])?;
    let filter_layout = Layout::channels_last(DType::F16, &[FEATURES, CHANNELS, TAPS, TAPS])?;
    let layer = Convolution::new();
    let output_layout = layer.output(&input_layout, &filter_layout)?;

    let stream = gpu.stream()?;
    let host_input = support::random(1, input_layout.extent(), f16::from_f32);
    let host_filter = support::random(2, filter_layout.extent(), f16::from_f32);
    let (input, filter) = (stream.upload(&host_input)?, stream.upload(&host_filter)?);
    let mut output = stream.alloc::<f16>(output_layout.extent())?;
    let (input, filter) =
        (Tensor::new(&input, input_layout)?, Tensor::new(&filter, filter_layout)?);
    let seconds = support::seconds(&stream, || {
        layer.run(&stream, &input, &filter, &mut TensorMut::new(&mut output, output_layout)?)
    })?;

    // With channels last, one row of the filter meets one unbroken run of the input.
    let (run, side) = (TAPS * CHANNELS, output_layout.shape()[2]);
    let exact = |index: usize| {
        let (pixel, feature) = (index / FEATURES, index % FEATURES);
        let (image, y, x) = (pixel / (side * side), pixel / side % side, pixel % side);
        let terms = (0..TAPS).flat_map(|row| {
            let pixels = &host_input[((image * SIDE + y + row) * SIDE + x) * CHANNELS..][..run];
            pixels.iter().zip(&host_filter[(feature * TAPS + row) * run..][..run])
        });
        terms.map(|(pixel, weight)| pixel.to_f64() * weight.to_f64()).sum()
    };
    let output = stream.download(&output)?;
    support::check(
        2e-3,
        (0..output.len()).step_by(4999).map(|index| (output[index].to_f64(), exact(index))),
    )?;
    let operations = 2.0 * (output.len() * TAPS * run) as f64;
    println!(
        "f16 {:?} with {:?}: {:.1} TFLOP/s",
        input_layout.shape(),
        filter_layout.shape(),
        operations / seconds / 1e12
    );
    Ok(())
}
