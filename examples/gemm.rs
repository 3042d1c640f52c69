//! A linear layer on the tensor cores: `y = x × weightᵀ`, row-major, with no `unsafe`.

mod support;

use std::process::ExitCode;

use cutwater::{DType, Device, Layout, Tensor, TensorMut, cublas::Gemm, f16, loader::Library};
use support::Outcome;

const TOKENS: usize = 4096;
const INPUTS: usize = 2048;
const OUTPUTS: usize = 3072;

fn main() -> ExitCode {
    support::run(gemm)
}

fn gemm(gpu: &Device) -> Outcome {
    support::show(Library::CublasLt)?;
    let x_layout = Layout::contiguous(DType::F16, &[TOKENS, INPUTS])?;
    let weight_layout = Layout::contiguous(DType::F16, &[OUTPUTS, INPUTS])?;
    let y_layout = Layout::contiguous(DType::F16, &[TOKENS, OUTPUTS])?;

    let stream = gpu.stream()?;
    let host_x = support::random(1, x_layout.extent(), f16::from_f32);
    let host_weight = support::random(2, weight_layout.extent(), f16::from_f32);
    let (x, weight) = (stream.upload(&host_x)?, stream.upload(&host_weight)?);
    let mut y = stream.alloc::<f16>(y_layout.extent())?;
    let x = Tensor::new(&x, x_layout)?;
    let transposed = Tensor::new(&weight, weight_layout.permute(&[1, 0])?)?;
    let seconds = support::seconds(&stream, || {
        Gemm::new().run(&stream, &x, &transposed, &mut TensorMut::new(&mut y, y_layout)?)
    })?;

    let exact = |index: usize| {
        let token = &host_x[index / OUTPUTS * INPUTS..][..INPUTS];
        let weights = &host_weight[index % OUTPUTS * INPUTS..][..INPUTS];
        token.iter().zip(weights).map(|(x, weight)| x.to_f64() * weight.to_f64()).sum()
    };
    let y = stream.download(&y)?;
    support::check(
        2e-3,
        (0..y.len()).step_by(4999).map(|index| (y[index].to_f64(), exact(index))),
    )?;
    let operations = 2.0 * (TOKENS * INPUTS * OUTPUTS) as f64;
    println!("f16 {TOKENS} × {INPUTS} × {OUTPUTS}: {:.1} TFLOP/s", operations / seconds / 1e12);
    Ok(())
}
