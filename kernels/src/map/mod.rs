//! Elementwise maps, and copies as the simplest of them.

mod code;
mod launch;
mod plan;
pub(crate) mod samples;

use std::slice;

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};
pub(crate) use launch::run;
use smallvec::SmallVec;

use crate::expr::{AnyExpr, Applied, Expr, Value};

/// Queues one kernel that sets each element of `output` to `expression`, converted to the output's
/// type as by [`Expr::cast`]. Its tensors are broadcast to the output's shape, by NumPy's rules.
///
/// ```no_run
/// # use {cutwater_core::{Tensor, TensorMut}, cutwater_kernels::{Expr, map}};
/// # fn f(stream: &cutwater_core::Stream, gate: Tensor, up: Tensor, mut y: TensorMut) -> cutwater_core::Result<()> {
/// map(stream, Expr::<f32>::from(&gate).silu() * &up, &mut y)?;
/// map(stream, Expr::<f32>::previous() * 0.5, &mut y)?; // in place
/// map(stream, Expr::from(1.0f32), &mut y) // fill
/// # }
/// ```
#[doc(alias = "fill", alias = "elementwise", alias = "pointwise")]
pub fn map<T: Value>(
    stream: &Stream,
    expression: Expr<'_, T>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    map_many(stream, &[&expression], slice::from_mut(output))
}

/// [`map`] for several outputs of one shape, in one pass. A part that the expressions share is
/// read or computed once. All values are computed before any is stored, so
/// [`Expr::previous_of`] may name any output.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::{Expr, map_many}};
/// # fn f(stream: &Stream, gradient: TensorBuf, mut velocity: TensorBuf, mut weight: TensorBuf) -> Result<()> {
/// // One step of gradient descent with momentum.
/// let new_velocity = Expr::<f32>::previous_of(0) * 0.9 + &gradient;
/// let new_weight = Expr::previous_of(1) - &new_velocity * 0.01;
/// let mut outputs = [velocity.as_tensor_mut()?, weight.as_tensor_mut()?];
/// map_many(stream, &[&new_velocity, &new_weight], &mut outputs)
/// # }
/// ```
///
/// The limits of an [`Expr`] hold for all of them together, and each output after the first counts
/// as a tensor.
pub fn map_many(
    stream: &Stream,
    expressions: &[&dyn AnyExpr],
    outputs: &mut [TensorMut<'_>],
) -> Result<()> {
    if expressions.len() != outputs.len() {
        return Err(error!(
            InvalidArgument,
            "there are {} expressions for {} outputs; give one for each",
            expressions.len(),
            outputs.len()
        ));
    }
    let mut applied = Applied::default();
    applied.add(expressions)?;
    run(stream, &applied, outputs)
}

/// [`map`] into a new tensor of `T`, or of u8 for `bool`. Its shape is the one that the
/// expression's tensors broadcast to, and its axes lie in memory as those of the first tensor that
/// has that shape and repeats no element. With no such tensor it is contiguous.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf, bf16}, cutwater_kernels::{Expr, eval_map}};
/// # fn f(stream: &Stream, gate: TensorBuf, up: TensorBuf) -> Result<TensorBuf> {
/// eval_map(stream, (Expr::<f32>::from(&gate).silu() * &up).cast::<bf16>())
/// # }
/// ```
pub fn eval_map<T: Value>(stream: &Stream, expression: Expr<'_, T>) -> Result<TensorBuf> {
    let applied = Applied::new(&[&expression])?;
    let layout = result_layout(&applied, 0)?;
    internal::new_output(stream, layout, |output| run(stream, &applied, slice::from_mut(output)))
}

/// [`map_many`] into new tensors, each as [`eval_map`] would make it. All have the shape that the
/// tensors of all the expressions broadcast to.
pub fn eval_map_many<const N: usize>(
    stream: &Stream,
    expressions: [&dyn AnyExpr; N],
) -> Result<[TensorBuf; N]> {
    let applied = Applied::new(&expressions)?;
    let new = |output| TensorBuf::alloc(stream, result_layout(&applied, output)?);
    let mut results: SmallVec<[_; 4]> = (0..N).map(new).collect::<Result<_>>()?;
    let outputs = results.iter_mut().map(TensorBuf::as_tensor_mut);
    run(stream, &applied, &mut outputs.collect::<Result<SmallVec<[_; 4]>>>()?)?;
    Ok(std::array::from_fn(|_| results.remove(0)))
}

fn result_layout(applied: &Applied<'_>, output: usize) -> Result<Layout> {
    let (dtype, shape) = (applied.formula.dtype(output), applied.shape()?);
    match applied.layouts().find(|input| input.shape() == &shape[..] && internal::is_nested(input))
    {
        Some(like) => internal::dense_like(dtype, like),
        None => Layout::contiguous(dtype, &shape),
    }
}

/// [`copy`] into a new tensor of `layout`.
#[doc(alias = "contiguous", alias = "to_dtype", alias = "clone")]
pub fn eval_copy(stream: &Stream, from: &dyn AsTensor, layout: Layout) -> Result<TensorBuf> {
    internal::new_output(stream, layout, |to| copy(stream, &from.as_input(), to))
}

/// Queues a copy between two layouts, which broadcasts and converts as [`map`] does. Within one type
/// it keeps every bit.
///
/// To transpose, copy from a view such as [`t`](Tensor::t). From NCHW to NHWC, give `to` the
/// layout [`channels_last`](Layout::channels_last).
#[doc(alias = "transpose", alias = "permute", alias = "contiguous", alias = "cast")]
pub fn copy(stream: &Stream, from: &Tensor<'_>, to: &mut TensorMut<'_>) -> Result<()> {
    let dtype = from.layout().dtype();
    if dtype != to.layout().dtype() {
        return run(stream, &Applied::identity(from), slice::from_mut(to));
    }
    let (from_bits, to_bits) = (as_bits(from.layout())?, as_bits(to.layout())?);
    let from = Tensor::new(from.memory(), from_bits)?;
    run(stream, &Applied::identity(&from), &mut [TensorMut::new(to.memory_mut(), to_bits)?])
}

/// The unsigned type of the same size, so that a kernel which only moves elements serves many types.
pub(crate) fn bits_of(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][dtype.size().ilog2() as usize]
}

fn as_bits(layout: &Layout) -> Result<Layout> {
    Layout::strided(bits_of(layout.dtype()), layout.shape(), layout.strides())
}
