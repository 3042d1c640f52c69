//! Softmax and the norms, which each need a statistic of a whole row, and what all kernels that
//! work on rows share.

mod launch;
mod norm;
pub(crate) mod operands;
pub(crate) mod plan;
pub(crate) mod samples;
mod softmax;
mod softmax_gradient;

use cutwater_core::{AsTensor, Result, Stream, Tensor, TensorBuf, TensorMut, internal};
pub(crate) use launch::{Statistic, check_statistics};
pub use norm::Norm;
pub use softmax::{
    eval_log_softmax, eval_softmax, log_softmax, log_softmax_in_place, softmax, softmax_in_place,
};
pub use softmax_gradient::{
    eval_log_softmax_gradient, eval_softmax_gradient, log_softmax_gradient, softmax_gradient,
};

use crate::tensor::contiguous;

/// Has `write` fill a new, contiguous tensor with the type and shape of `input`.
fn eval_like(
    stream: &Stream,
    input: &dyn AsTensor,
    write: impl FnOnce(&Tensor<'_>, &mut TensorMut<'_>) -> Result<()>,
) -> Result<TensorBuf> {
    let input = input.as_tensor();
    internal::new_output(stream, contiguous(input.layout())?, |output| write(&input, output))
}
