//! Reductions over any axes.
#![allow(unsafe_code)]

mod code;
mod kind;
mod plan;
pub(crate) mod samples;

use std::slice;

use cutwater_core::{
    ArgumentList, AsTensor, ByValue, DType, Layout, Result, Slice, Stream, Tensor, TensorBuf,
    TensorMut, error, internal,
};
pub use kind::Reduction;
use plan::Pass;
use smallvec::SmallVec;

use crate::{
    expr::{Applied, Expr, Member, Value},
    map,
    tensor::{Placed, contiguous},
    variant::Variant,
};

/// Queues a reduction of a tensor of any type, with up to 2⁴⁰ elements. Floating-point types
/// narrower than f32 are reduced in f32.
///
/// The output has the input's shape with a 1 for each axis to reduce, or has no axes, to reduce them
/// all. A position needs an integer type that holds them all. Any other result goes to f16, bf16,
/// f32 or f64, or if it is an integer to any integer type too, converted as by [`Expr::cast`].
///
/// The same values in the same layout give the same bits, at any address that is a multiple of 16.
#[doc(alias = "sum", alias = "mean", alias = "argmax", alias = "argmin")]
pub fn reduce(
    stream: &Stream,
    reduction: Reduction,
    input: &Tensor<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    run(stream, reduction, &Applied::identity(input), output)
}

/// [`reduce`] over `axes` into a new, contiguous tensor, where each of them has the size 1.
///
/// It has the input's type, except that positions are i64, a sum of integers is i64 (u64 for u64),
/// and their mean is f32, as are the results for the 8-bit floating-point types.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::{Reduction, eval_reduce}};
/// # fn f(stream: &Stream, logits: TensorBuf) -> Result<Vec<i64>> {
/// let tokens = eval_reduce(stream, Reduction::ArgMax, &logits, &[1])?;
/// stream.download_tensor(&tokens)
/// # }
/// ```
pub fn eval_reduce(
    stream: &Stream,
    reduction: Reduction,
    input: &dyn AsTensor,
    axes: &[usize],
) -> Result<TensorBuf> {
    eval(stream, reduction, &Applied::identity(&input.as_input()), axes)
}

/// [`reduce`] of an expression's values, in the shape that its tensors broadcast to. A `bool` counts
/// as 0 or 1, so its `Sum` is a count, its `Max` says whether any holds and its `Min` whether all do.
///
/// The values are computed as they are needed, and not stored. The exception is several reduced axes
/// that are not evenly spaced in every tensor, which go through a temporary.
#[doc(alias = "dot", alias = "any", alias = "all", alias = "count_nonzero", alias = "norm")]
pub fn map_reduce<T: Value>(
    stream: &Stream,
    reduction: Reduction,
    expression: Expr<'_, T>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    run(stream, reduction, &Applied::new(&[&expression])?, output)
}

/// [`map_reduce`] over `axes` into a new tensor, as [`eval_reduce`] makes it for a tensor of `T`, or
/// of u8 for `bool`.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::{Expr, Reduction, eval_map_reduce}};
/// # fn f(stream: &Stream, guess: TensorBuf, truth: TensorBuf) -> Result<TensorBuf> {
/// let error = Expr::<f32>::from(&guess) - &truth;
/// eval_map_reduce(stream, Reduction::Mean, &error * &error, &[0, 1])
/// # }
/// ```
pub fn eval_map_reduce<T: Value>(
    stream: &Stream,
    reduction: Reduction,
    expression: Expr<'_, T>,
    axes: &[usize],
) -> Result<TensorBuf> {
    eval(stream, reduction, &Applied::new(&[&expression])?, axes)
}

fn eval(
    stream: &Stream,
    reduction: Reduction,
    applied: &Applied<'_>,
    axes: &[usize],
) -> Result<TensorBuf> {
    let from = applied.shape()?;
    let mut shape = from.clone();
    for (place, &axis) in axes.iter().enumerate() {
        if axis >= shape.len() || axes[..place].contains(&axis) {
            return Err(error!(
                InvalidArgument,
                "cannot reduce the shape {from:?} over {axes:?}; name each axis at most once, \
                 counting from 0"
            ));
        }
        shape[axis] = 1;
    }
    let layout = Layout::contiguous(reduction.result_type(applied.formula.dtype(0)), &shape)?;
    internal::new_output(stream, layout, |output| run(stream, reduction, applied, output))
}

fn run(
    stream: &Stream,
    reduction: Reduction,
    applied: &Applied<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let (shape, mut inputs) = (applied.shape()?, SmallVec::new());
    let count = reduction.check(applied.formula.dtype(0), &shape, output.layout())?;
    applied.add_members(&shape, &mut inputs)?;
    internal::check_device(stream, output.memory().device())?;
    if output.layout().extent() == 0 {
        return Ok(());
    } else if count == 0 {
        let nothing = if reduction == Reduction::Sum { 0.0 } else { f32::NAN };
        return map(stream, Expr::from(nothing), output);
    }
    let Some((first, second)) =
        plan::plan(reduction, &applied.formula, &inputs, &output.placement())
    else {
        let layout = temporary_layout(reduction, applied, &inputs, output)?;
        let values = internal::new_output(stream, layout, |values| {
            map::run(stream, applied, slice::from_mut(values))
        })?;
        return reduce(stream, reduction, &values.as_tensor(), output);
    };

    let mut partials =
        second.as_ref().map(|_| stream.alloc::<u8>(first.partial_bytes())).transpose()?;
    let mut arguments =
        first_arguments(&first, count, output.memory_mut(), partials.as_deref_mut());
    applied.push_arguments(&mut arguments, &[], |arguments, input| {
        arguments.push(input_walk(&first, input));
    });
    // SAFETY: the pass was planned for these tensors, and there is room for its partials if it has
    // several splits. One thread writes each result or partial.
    unsafe { stream.launch(first.kernel.kernel(&stream.device())?, first.grid, arguments) }?;

    let (Some(second), Some(partials)) = (second, partials) else { return Ok(()) };
    let mut arguments = first_arguments(&second, count, output.memory_mut(), None);
    arguments.push(&partials).push(input_walk(&second, 0));
    // SAFETY: this pass has one split, and reads the partials that the first has written.
    unsafe { stream.launch(second.kernel.kernel(&stream.device())?, second.grid, arguments) }
}

/// The arguments before the inputs. `count` elements make each result.
fn first_arguments<'a>(
    pass: &Pass,
    count: usize,
    output: &'a mut Slice<u8>,
    partials: Option<&'a mut Slice<u8>>,
) -> ArgumentList<'a> {
    let sizes = [pass.output.count(), pass.len, pass.span, pass.splits, count];
    let mut arguments = ArgumentList::new();
    let extent: ByValue<[u64; 21]> = pass.output.encode_with(pass.kernel.index, &sizes);
    arguments.push(extent).push(output).push(partials);
    arguments
}

/// `struct InputWalk` of `arguments.cuh`.
fn input_walk(pass: &Pass, input: usize) -> ByValue<[u64; 17]> {
    let (walk, stride) = &pass.inputs[input];
    walk.encode_with(pass.kernel.index, &[*stride])
}

/// Where to store values that cannot be reduced as they are computed: with the reduced axes together.
fn temporary_layout(
    reduction: Reduction,
    applied: &Applied<'_>,
    inputs: &[Member],
    output: &TensorMut<'_>,
) -> Result<Layout> {
    let dtype = match applied.formula.dtype(0) {
        // They are carried as f32, so storing them in their own type would round them.
        DType::F16 | DType::BF16 if !applied.formula.only_loads() => DType::F32,
        // A store would turn an infinity into the greatest finite value.
        DType::F8E5M2 => DType::F32,
        dtype => dtype,
    };
    let like = Layout::contiguous(dtype, &applied.shape()?)?;
    let Some(leader) = plan::leader(inputs) else { return Ok(like) };
    with_axes_last(
        &like,
        &plan::reduced_axes(reduction, &inputs[leader].placement, &output.placement()),
    )
}

/// A dense layout of the same shape, in which `fastest_first` are the fastest axes.
fn with_axes_last(like: &Layout, fastest_first: &[usize]) -> Result<Layout> {
    let axes = 0..like.shape().len();
    let others = axes.clone().filter(|axis| !fastest_first.contains(axis));
    let order: SmallVec<[_; 8]> = others.chain(fastest_first.iter().rev().copied()).collect();
    let mut back: SmallVec<[_; 8]> = axes.collect();
    back.sort_unstable_by_key(|&place| order[place]);
    contiguous(&like.permute(&order)?)?.permute(&back)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_axes_are_brought_together() {
        let nchw = Layout::contiguous(DType::F32, &[2, 3, 5, 7]).unwrap();
        assert_eq!(with_axes_last(&nchw, &[3, 2, 0]).unwrap().strides(), [35, 70, 7, 1]);
    }
}
