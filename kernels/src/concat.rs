//! Joining tensors along an axis.

use cutwater_core::{
    AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use crate::{
    copy,
    lines::{len_of_axis, shape_with},
    tensor::{check_dtype, check_shape},
};

/// Queues a [`copy`] of each input into `output`, one after another along `axis`. All have one type,
/// and one shape but for that axis. There must be at least one input.
///
/// To stack tensors along a new axis, [`unsqueeze`](Tensor::unsqueeze) each.
#[doc(alias = "cat", alias = "concatenate", alias = "stack")]
pub fn concat(
    stream: &Stream,
    inputs: &[&Tensor<'_>],
    axis: usize,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let joined = joined(inputs, axis)?;
    check_dtype("the output", output.layout(), joined.dtype())?;
    check_shape("the output", output.layout(), joined.shape())?;
    inputs.iter().try_for_each(|input| internal::check_device(stream, input.memory().device()))?;
    let mut start = 0;
    for input in inputs {
        let len = input.layout().shape()[axis];
        copy(stream, input, &mut output.reborrow().narrow(axis, start, len)?)?;
        start += len;
    }
    Ok(())
}

/// [`concat()`] into a new, contiguous tensor.
pub fn eval_concat(stream: &Stream, inputs: &[&dyn AsTensor], axis: usize) -> Result<TensorBuf> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.as_input()).collect();
    let inputs: Vec<_> = inputs.iter().collect();
    let layout = joined(&inputs, axis)?;
    internal::new_output(stream, layout, |output| concat(stream, &inputs, axis, output))
}

/// The contiguous layout of the result.
fn joined(inputs: &[&Tensor<'_>], axis: usize) -> Result<Layout> {
    let Some(first) = inputs.first().map(|first| first.layout()) else {
        return Err(error!(InvalidArgument, "there is nothing to join; give at least one input"));
    };
    len_of_axis("input 0", first, axis)?;
    let mut total = 0usize;
    for (number, input) in inputs.iter().map(|input| input.layout()).enumerate() {
        let role = format!("input {number}");
        let len = len_of_axis(&role, input, axis)?;
        check_dtype(&role, input, first.dtype())?;
        check_shape(&role, input, &shape_with(first, axis, len))?;
        // A layout refuses a length that saturates.
        total = total.saturating_add(len);
    }
    Layout::contiguous(first.dtype(), &shape_with(first, axis, total))
}
