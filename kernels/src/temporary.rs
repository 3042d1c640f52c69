//! New tensors: copies of those that a kernel cannot take as they lie, and results.

use cutwater_core::{AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, internal};

use crate::{copy, tensor::contiguous};

/// Has `write` fill `output` directly if `suits` is set. Otherwise `write` fills a contiguous
/// temporary, which is then copied to `output`.
pub(crate) fn write_through(
    stream: &Stream,
    output: &mut TensorMut<'_>,
    suits: bool,
    write: impl FnOnce(&mut TensorMut<'_>) -> Result<()>,
) -> Result<()> {
    if suits {
        return write(output);
    }
    let mut temporary = TensorBuf::alloc(stream, contiguous(output.layout())?)?;
    write(&mut temporary.as_tensor_mut()?)?;
    copy(stream, &temporary.as_tensor(), output)
}

/// A copy with another layout of the same shape.
pub(crate) fn rearranged(
    stream: &Stream,
    tensor: &Tensor<'_>,
    layout: Layout,
) -> Result<TensorBuf> {
    let mut temporary = TensorBuf::alloc(stream, layout)?;
    copy(stream, tensor, &mut temporary.as_tensor_mut()?)?;
    Ok(temporary)
}

/// A contiguous copy.
pub(crate) fn copy_of(stream: &Stream, tensor: &Tensor<'_>) -> Result<TensorBuf> {
    rearranged(stream, tensor, contiguous(tensor.layout())?)
}

/// Has `write` fill a new, contiguous tensor with the type and shape of `input`.
pub(crate) fn eval_like(
    stream: &Stream,
    input: &dyn AsTensor,
    write: impl FnOnce(&Tensor<'_>, &mut TensorMut<'_>) -> Result<()>,
) -> Result<TensorBuf> {
    let input = input.as_input();
    internal::new_output(stream, contiguous(input.layout())?, |output| write(&input, output))
}
