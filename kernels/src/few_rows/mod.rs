//! Products of a few rows with a large matrix of weights, at the speed at which it can be read.
//! `product.cu` explains the words, and `bulk.cu` is its form for more rows on Hopper.
#![allow(missing_docs, reason = "all but `Weights` is hidden, and for cutwater's own crates")]

mod code;
mod launch;
mod pipeline;
mod plan;
pub(crate) mod samples;
mod schedule;

use cutwater_core::{Activation, Tensor, TensorBuf};
pub use plan::{Factor, FewRowsProblem};

use crate::PackedWeights;

/// The matrix of a linear layer, of shape `[outputs, inputs]`: a tensor, or packed weights. A
/// reference to either converts into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Weights<'a> {
    /// A tensor of the input's type.
    Dense(Tensor<'a>),
    /// Quantized weights.
    Packed(&'a PackedWeights),
}

impl<'a> From<&Tensor<'a>> for Weights<'a> {
    fn from(tensor: &Tensor<'a>) -> Self {
        Self::Dense(tensor.clone())
    }
}

impl<'a> From<&'a TensorBuf> for Weights<'a> {
    fn from(tensor: &'a TensorBuf) -> Self {
        Self::Dense(tensor.as_tensor())
    }
}

impl<'a> From<&'a PackedWeights> for Weights<'a> {
    fn from(packed: &'a PackedWeights) -> Self {
        Self::Packed(packed)
    }
}

/// What is added to a product.
#[derive(Clone, Copy, Debug)]
pub enum Addend<'a> {
    Nothing,
    Residual(&'a Tensor<'a>),
    /// What the output held.
    Output,
}

/// With `x` for the input after any RMSNorm, and `y = alpha × x × weightsᵀ + bias`:
///
/// - `output = activation(y + beta × addend)`, or with a gate
/// - `output = activation(x × gateᵀ) × y + beta × addend`.
///
/// The input, the addend and the output are matrices, and the bias is a vector.
#[derive(Clone, Copy, Debug)]
pub struct FewRows<'a> {
    pub input: &'a Tensor<'a>,
    /// The gains and the epsilon.
    pub norm: Option<(&'a Tensor<'a>, f32)>,
    pub weights: &'a Weights<'a>,
    pub gate: Option<&'a Weights<'a>>,
    pub alpha: f32,
    pub bias: Option<&'a Tensor<'a>>,
    pub beta: f32,
    pub addend: Addend<'a>,
    pub activation: Option<Activation>,
}
