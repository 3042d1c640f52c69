//! A linear layer as several kernels: the norm, the products by cuBLAS, and the gating.

use cutwater_core::{DType, Layout, PlanOptions, Result, Stream, TensorBuf, TensorMut, error};
use cutwater_kernels::{
    Expr, Norm, Weights,
    internal::{Addend, FewRows, dequantize_rows},
    map,
};
use cutwater_planning::{Settings, activated};

use crate::Gemm;

/// Packed weights are dequantized in parts of up to this size, which still fill the GPU.
const PART_BYTES: usize = 128 << 20;
/// The rows of a part are a multiple of this, which keeps its results aligned.
const PART_GRAIN: usize = 256;

/// `layer` has been checked, and its alpha and beta are 1. Its activation is the gate's.
pub(super) fn run(
    stream: &Stream,
    layer: FewRows<'_>,
    options: PlanOptions,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    if let Some((gains, epsilon)) = layer.norm {
        let normed = Norm::rms(epsilon).weight(gains).eval(stream, layer.input)?;
        let layer = FewRows { input: &normed.as_tensor(), norm: None, ..layer };
        return run(stream, layer, options, output);
    }
    let Some((gate, activation)) = layer.gate.zip(layer.activation) else {
        return multiply(stream, layer, options, output);
    };
    // Rounded to another type than the output's, a product could overflow where the result does not.
    let (from, to) = (layer.input.layout().dtype(), output.layout().dtype());
    let layout =
        Layout::contiguous(if from == to { to } else { DType::F32 }, output.layout().shape())?;
    let product = |weights, bias| -> Result<TensorBuf> {
        let alone = FewRows {
            weights,
            bias,
            gate: None,
            activation: None,
            addend: Addend::Nothing,
            ..layer
        };
        let mut product = TensorBuf::alloc(stream, layout)?;
        // A gate of another kind than the weights may be all that kept a few rows from our kernel.
        match alone.problem(&layout).pays(&stream.device()) {
            true => alone.run(stream, &mut product.as_tensor_mut()?)?,
            false => multiply(stream, alone, options, &mut product.as_tensor_mut()?)?,
        }
        Ok(product)
    };
    let (gates, values) = (product(gate, None)?, product(layer.weights, layer.bias)?);
    let gated = Expr::<f32>::from(&values) * activated(Expr::from(&gates), activation)?;
    match layer.addend {
        Addend::Nothing => map(stream, gated, output),
        Addend::Residual(residual) => map(stream, gated + Expr::load(residual), output),
        Addend::Output => map(stream, gated + Expr::previous(), output),
    }
}

/// The product with its bias and its addend.
fn multiply(
    stream: &Stream,
    layer: FewRows<'_>,
    options: PlanOptions,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let packed = match layer.weights {
        Weights::Packed(packed) => packed,
        Weights::Dense(weights) => {
            let gemm = Gemm::new().options(options);
            let gemm = layer.bias.map_or(gemm, |bias| gemm.bias(bias));
            let gemm = match layer.addend {
                Addend::Nothing => gemm,
                Addend::Residual(residual) => gemm.residual(residual),
                Addend::Output => gemm.beta(1.0),
            };
            return gemm.run(stream, layer.input, &weights.t()?, output);
        }
        other => return Err(error!(Unsupported, "cannot multiply by {other:?}")),
    };
    let (dtype, [outputs, inputs]) = (layer.input.layout().dtype(), packed.shape());
    let room = PART_BYTES.min(Settings::new(options, &stream.device()).workspace_limit);
    let most = (room / (inputs * dtype.size()).max(1) / PART_GRAIN).max(1) * PART_GRAIN;
    let part_len = outputs.div_ceil(outputs.div_ceil(most)).next_multiple_of(PART_GRAIN);
    for first in (0..outputs).step_by(part_len) {
        let len = part_len.min(outputs - first);
        let mut weights = TensorBuf::alloc(stream, Layout::contiguous(dtype, &[len, inputs])?)?;
        dequantize_rows(stream, packed, first, &mut weights.as_tensor_mut()?)?;
        let bias = layer.bias.map(|bias| bias.narrow(0, first, len)).transpose()?;
        let residual = match layer.addend {
            Addend::Residual(residual) => Some(residual.narrow(1, first, len)?),
            _ => None,
        };
        let part = FewRows {
            weights: &Weights::from(&weights),
            bias: bias.as_ref(),
            addend: residual.as_ref().map_or(layer.addend, Addend::Residual),
            ..layer
        };
        multiply(stream, part, options, &mut output.reborrow().narrow(1, first, len)?)?;
    }
    Ok(())
}
