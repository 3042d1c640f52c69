//! Reading the elements that indices name. `scatter` writes them.
#![allow(unsafe_code)]

mod launch;
mod owners;
mod plan;
pub(crate) mod samples;
mod scatter;
pub(crate) mod shapes;

use cutwater_core::{
    AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};
use plan::Indexed;
pub use scatter::{eval_index_copy, eval_scatter, index_copy, scatter};

use crate::tensor::{Placed, Placement, check_dtype, check_shape};

/// Queues `output[i, ..] = table[indices[i], ..]`, for a table of shape `[rows, width]` and indices
/// of any shape and integer type. The output has the table's type, and the indices' shape followed
/// by `width`.
///
/// An index that is negative or past the last row reads nothing, and gives a row of zeroes.
///
/// This is [`index_select`] along axis 0. PyTorch's `gather` is [`take_along_axis`].
#[doc(alias = "embedding")]
pub fn gather(
    stream: &Stream,
    table: &Tensor<'_>,
    indices: &Tensor<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    check_matrix(table.layout())?;
    index_select(stream, table, 0, indices, output)
}

/// [`gather`] into a new, contiguous tensor.
pub fn eval_gather(
    stream: &Stream,
    table: &dyn AsTensor,
    indices: &dyn AsTensor,
) -> Result<TensorBuf> {
    check_matrix(table.as_input().layout())?;
    eval_index_select(stream, table, 0, indices)
}

fn check_matrix(table: &Layout) -> Result<()> {
    if table.shape().len() == 2 {
        return Ok(());
    }
    Err(error!(InvalidArgument, "the table is {table}; give it the two axes [rows, width]"))
}

/// Queues `output[.., i, ..] = input[.., indices[i], ..]` along `axis`, for indices of any shape and
/// integer type. The output has the input's type and shape, with the indices' shape in the place of
/// that axis.
///
/// An index that is negative or past the axis's end reads nothing, and gives zeroes.
#[doc(alias = "take")]
pub fn index_select(
    stream: &Stream,
    input: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let shape = shapes::of_slices("the input", input.layout(), axis, indices.layout())?;
    read(stream, input, axis, indices, output, &shape, Indexed::slices)
}

/// [`index_select`] into a new, contiguous tensor.
pub fn eval_index_select(
    stream: &Stream,
    input: &dyn AsTensor,
    axis: usize,
    indices: &dyn AsTensor,
) -> Result<TensorBuf> {
    let (input, indices) = (input.as_input(), indices.as_input());
    let shape = shapes::of_slices("the input", input.layout(), axis, indices.layout())?;
    let layout = Layout::contiguous(input.layout().dtype(), &shape)?;
    internal::new_output(stream, layout, |to| index_select(stream, &input, axis, &indices, to))
}

/// Queues PyTorch's `gather`, in which each element has its own index. Along axis 1 of three it is
/// `output[i, j, k] = input[i, indices[i, j, k], k]`.
///
/// The output has the input's type and the indices' shape. The indices are of any integer type, and
/// are no larger than the input along its other axes. One that is negative or past the axis's end
/// reads nothing, and gives 0.
#[doc(alias = "take_along_dim", alias = "gather_elements")]
pub fn take_along_axis(
    stream: &Stream,
    input: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    shapes::check_elements("the input", input.layout(), axis, indices.layout())?;
    read(stream, input, axis, indices, output, indices.layout().shape(), Indexed::elements)
}

/// [`take_along_axis`] into a new, contiguous tensor.
pub fn eval_take_along_axis(
    stream: &Stream,
    input: &dyn AsTensor,
    axis: usize,
    indices: &dyn AsTensor,
) -> Result<TensorBuf> {
    let (input, indices) = (input.as_input(), indices.as_input());
    shapes::check_elements("the input", input.layout(), axis, indices.layout())?;
    let layout = Layout::contiguous(input.layout().dtype(), indices.layout().shape())?;
    internal::new_output(stream, layout, |to| take_along_axis(stream, &input, axis, &indices, to))
}

/// The table and the indices have been checked, and need an output of `shape`.
fn read(
    stream: &Stream,
    table: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    output: &mut TensorMut<'_>,
    shape: &[usize],
    pair_up: fn(&Placement, usize, &Placement, &Placement) -> Result<Indexed>,
) -> Result<()> {
    check_dtype("the output", output.layout(), table.layout().dtype())?;
    check_shape("the output", output.layout(), shape)?;
    internal::check_device(stream, output.memory().device())?;
    if output.layout().extent() == 0 {
        return Ok(());
    }
    let copy = pair_up(&table.placement(), axis, &indices.placement(), &output.placement())?;
    let inputs = [table.memory(), indices.memory()];
    // SAFETY: `copy` was made from these tensors, whose shapes were checked against each other.
    unsafe { launch::read(stream, &copy, inputs, output.memory_mut(), false) }
}
