//! Softmax and its logarithm.

use cutwater_core::{AsTensor, Result, Stream, Tensor, TensorBuf, TensorMut};

use super::launch::{Extras, RowOperation, Statistic};
use crate::temporary::eval_like;

/// Queues the softmax along the last axis, between tensors of one shape and of f32, f16 or bf16.
///
/// As in PyTorch, −∞ gives 0, and a row with a NaN, a +∞ or nothing but −∞ is all NaN. For another
/// axis, [`transpose`](Tensor::transpose) both tensors.
pub fn softmax(stream: &Stream, input: &Tensor<'_>, output: &mut TensorMut<'_>) -> Result<()> {
    RowOperation::new(Statistic::Softmax, 0.0).run(stream, Some(input), output, Extras::NONE)
}

/// [`softmax`] into a new, contiguous tensor of the input's type.
pub fn eval_softmax(stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
    eval_like(stream, input, |input, output| softmax(stream, input, output))
}

/// Queues the logarithm of the [`softmax`], which it computes without underflow.
pub fn log_softmax(stream: &Stream, input: &Tensor<'_>, output: &mut TensorMut<'_>) -> Result<()> {
    RowOperation::new(Statistic::LogSoftmax, 0.0).run(stream, Some(input), output, Extras::NONE)
}

/// [`log_softmax`] into a new, contiguous tensor of the input's type.
pub fn eval_log_softmax(stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
    eval_like(stream, input, |input, output| log_softmax(stream, input, output))
}

/// [`softmax`] that replaces its input.
pub fn softmax_in_place(stream: &Stream, tensor: &mut TensorMut<'_>) -> Result<()> {
    RowOperation::new(Statistic::Softmax, 0.0).run(stream, None, tensor, Extras::NONE)
}

/// [`log_softmax`] that replaces its input.
pub fn log_softmax_in_place(stream: &Stream, tensor: &mut TensorMut<'_>) -> Result<()> {
    RowOperation::new(Statistic::LogSoftmax, 0.0).run(stream, None, tensor, Extras::NONE)
}
