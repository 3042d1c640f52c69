//! Writing the elements that indices name.
#![allow(unsafe_code)]

use cutwater_core::{
    AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use super::{launch, plan::Indexed, shapes};
use crate::{
    temporary::copy_of,
    tensor::{Placed, check_dtype},
};

/// Queues the reverse of [`take_along_axis`](crate::take_along_axis). Along axis 1 of three it is
/// `target[i, indices[i, j, k], k] = source[i, j, k]`. The target's other elements stay.
///
/// The source has the target's type, and broadcasts to the indices' shape. The indices are of any
/// integer type, and are no larger than the target along its other axes.
///
/// An index that is negative or past the axis's end writes nothing. Of several that name one element,
/// the last along the axis counts.
#[doc(alias = "put_along_axis", alias = "scatter_elements")]
pub fn scatter(
    stream: &Stream,
    source: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    shapes::check_elements("the target", target.layout(), axis, indices.layout())?;
    let source = fitted(source, target.layout(), indices.layout().shape())?;
    let copy =
        Indexed::elements(&target.placement(), axis, &indices.placement(), &source.placement())?;
    write(stream, &copy, &source, axis, indices, target)
}

/// [`scatter`] into a new, contiguous copy of `target`.
pub fn eval_scatter(
    stream: &Stream,
    source: &dyn AsTensor,
    axis: usize,
    indices: &dyn AsTensor,
    target: &dyn AsTensor,
) -> Result<TensorBuf> {
    let mut result = copy_of(stream, &target.as_input())?;
    scatter(stream, &source.as_input(), axis, &indices.as_input(), &mut result.as_tensor_mut()?)?;
    Ok(result)
}

/// Queues `target[.., indices[i], ..] = source[.., i, ..]` along `axis`, the reverse of
/// [`index_select`](crate::index_select). The target's other elements stay.
///
/// The indices have one axis, and any integer type. The source has the target's type, and broadcasts
/// to its shape with their number along `axis`.
///
/// An index that is negative or past the axis's end writes nothing. Of equal indices, the last counts.
#[doc(alias = "index_put", alias = "index_fill")]
pub fn index_copy(
    stream: &Stream,
    source: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    if indices.layout().shape().len() != 1 {
        return Err(error!(
            InvalidArgument,
            "the indices are {}; give them one axis, as `reshape` can",
            indices.layout()
        ));
    }
    let shape = shapes::of_slices("the target", target.layout(), axis, indices.layout())?;
    let source = fitted(source, target.layout(), &shape)?;
    let copy =
        Indexed::slices(&target.placement(), axis, &indices.placement(), &source.placement())?;
    write(stream, &copy, &source, axis, indices, target)
}

/// [`index_copy`] into a new, contiguous copy of `target`.
pub fn eval_index_copy(
    stream: &Stream,
    source: &dyn AsTensor,
    axis: usize,
    indices: &dyn AsTensor,
    target: &dyn AsTensor,
) -> Result<TensorBuf> {
    let (source, indices) = (source.as_input(), indices.as_input());
    let mut result = copy_of(stream, &target.as_input())?;
    index_copy(stream, &source, axis, &indices, &mut result.as_tensor_mut()?)?;
    Ok(result)
}

/// The source, broadcast to `shape`.
fn fitted<'a>(source: &Tensor<'a>, target: &Layout, shape: &[usize]) -> Result<Tensor<'a>> {
    check_dtype("the source", source.layout(), target.dtype())?;
    shapes::broadcast_source(source, shape)
}

fn write(
    stream: &Stream,
    copy: &Indexed,
    source: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    internal::check_device(stream, target.memory().device())?;
    if source.layout().extent() == 0 || target.layout().extent() == 0 {
        return Ok(());
    }
    let inputs = [source.memory(), indices.memory()];
    // SAFETY: `copy` was made from these tensors, whose shapes were checked against each other.
    unsafe { launch::write(stream, copy, axis, inputs, target.memory_mut()) }
}
