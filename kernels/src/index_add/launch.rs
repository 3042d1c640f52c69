//! Sorts the indices, and then adds up the slices that share one.
#![allow(unsafe_code)]

use std::iter::successors;

use cutwater_core::{ArgumentList, Buffer, DType, Result, Stream, Tensor, TensorMut};

use super::{
    plan::{Level, THREADS},
    sorting::sorted,
};
use crate::{
    tensor::Placed,
    variant::{Variant, grid, words},
    walk::Index,
};

/// The tensors have been checked against each other, and none is empty.
pub(super) fn run(
    stream: &Stream,
    [source, indices]: [&Tensor<'_>; 2],
    axis: usize,
    alpha: f64,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    let (line_len, line_stride) = (target.layout().shape()[axis], target.layout().strides()[axis]);
    let first = Level::first(&source.placement(), axis, &target.placement());
    let (mut keys, positions) = sorted(stream, indices, line_len, first.kernel.key)?;
    // All that can fail comes before the target is changed.
    let mut launches = Vec::new();
    for level in successors(Some(first), Level::next) {
        let slices = if level.spans() > 1 { 2 * level.spans() } else { 0 };
        let alloc = |len: usize, dtype: DType| stream.alloc::<u8>(len * dtype.size());
        let left =
            [alloc(slices * level.columns(), level.kernel.sum)?, alloc(slices, level.kernel.key)?];
        launches.push((level.kernel.kernel(&stream.device())?, level, left));
    }

    let mut partials = None::<Buffer<u8>>;
    for (kernel, level, [mut left_sums, mut left_keys]) in launches {
        let (spans, packs) = (level.spans(), level.columns() / level.kernel.len);
        let (slices, by_spans) = (level.slices(), level.spans_are_fastest.into());
        let sizes = [slices, level.span_len(), spans, packs, line_len, line_stride, by_spans];
        let mut arguments = ArgumentList::new();
        arguments.push(target.memory_mut()).push(&mut left_sums).push(&mut left_keys);
        arguments.push(partials.as_deref().unwrap_or(source.memory())).push(&keys).push(&positions);
        for walk in [&level.to_target, &level.to_column, &level.to_slice] {
            arguments.push(walk.encode(Index::Wide));
        }
        arguments.push(words::<7>(&[&sizes]));
        match level.kernel.sum {
            DType::F32 => arguments.push(alpha as f32),
            DType::F64 => arguments.push(alpha),
            _ => arguments.push(alpha as i64),
        };
        // SAFETY: the keys are at most `line_len`, which names nothing, and the positions are below the
        // number of slices, whatever the indices hold; nothing else can write either. Equal keys are
        // neighbours at every level, so one thread has each element of the target. A thread leaves two
        // partial sums at most, and none if there is only one span. The plan's packs are aligned.
        unsafe {
            stream.launch(kernel, grid((spans * packs).div_ceil(THREADS), [THREADS, 1]), arguments)
        }?;
        (partials, keys) = (Some(left_sums), left_keys);
    }
    Ok(())
}
