//! Indexed reads and writes along any axis, and concatenation.

use cutwater_core::{DType, DType::*, ErrorKind::*, Layout, Result};
use cutwater_kernels::{
    concat, eval_concat, eval_index_copy, eval_index_select, eval_scatter, eval_take_along_axis,
    index_copy, index_select, scatter, take_along_axis,
};
use cutwater_testing::{
    Outcome, assert_refused, indices,
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

/// Indices into a line of `len`, with repeats and some out of range. Some axes may repeat them.
pub(crate) fn some_indices(cases: &mut Cases, shape: &[usize], len: usize) -> Result<Sample> {
    let dtype = cases.pick(&[I64, I32, U32, I8]);
    let distinct: Vec<_> =
        shape.iter().map(|&size| if cases.once_in(5) { size.min(1) } else { size }).collect();
    let layout = cases.layout(dtype, &distinct)?;
    // The first would be 0 if it were cut to 32 bits.
    let (outside, rng) = ([4294967296.0, -1.0, len as f64, -9e18, 9e18], &mut cases.choices.rng);
    let index =
        |i: usize| if i % 7 == 3 { outside[i % 5] } else { rng.random_range(0..=len) as f64 };
    let mut sample = Sample::new(&cases.stream, layout, 1, index)?;
    sample.layout = layout.broadcast(shape)?;
    Ok(sample)
}

fn position(index: f64, len: usize) -> Option<usize> {
    (0.0..len as f64).contains(&index).then_some(index as usize)
}

/// An element's place in row-major order.
fn number(shape: &[usize], index: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |outer, (at, size)| outer * size + at)
}

/// A table, one of its axes, and a shape that differs along it.
fn problem(cases: &mut Cases) -> Result<(DType, Sample, usize, Vec<usize>)> {
    let (dtype, mut shape) = (cases.pick(&[BF16, F32, U8, F64]), cases.shape(130));
    let axis = cases.rng.random_range(0..shape.len());
    shape[axis] = cases.pick(&[0, 1, 5, 16, 90, 450, 450]);
    let table = cases.any(dtype, &shape)?;
    shape[axis] = cases.pick(&[0, 1, 8, 32, 33, 64, 100]);
    Ok((dtype, table, axis, shape))
}

pub(crate) fn reads_agree_in_any_layout() -> Outcome {
    let mut cases = Cases::new(0)?;
    for round in 0..30 {
        let (dtype, table, axis, mut shape) = problem(&mut cases)?;
        let (len, takes_slices) = (table.layout.shape()[axis], round % 2 == 0);
        let key_shape = match (takes_slices, round % 3) {
            (true, 0) => vec![2, shape[axis]],
            (true, _) => vec![shape[axis]],
            (false, 0) => shape.iter().map(|size| size.div_ceil(2)).collect(),
            (false, _) => shape.clone(),
        };
        let keys = some_indices(&mut cases, &key_shape, len)?;
        let own_axes = if takes_slices { axis..axis + key_shape.len() } else { 0..shape.len() };
        shape.splice(if takes_slices { axis..axis + 1 } else { own_axes.clone() }, key_shape);
        let mut found = cases.any(dtype, &shape)?;
        let read = if takes_slices { index_select } else { take_along_axis };
        read(&cases.stream, tensor!(table), axis, tensor!(keys), tensor!(mut found))?;
        let expected = indices(&shape).map(|mut index| {
            position(keys.host.at(&index[own_axes.clone()]), len).map_or(0.0, |at| {
                index.splice(if takes_slices { own_axes.clone() } else { axis..axis + 1 }, [at]);
                table.host.at(&index)
            })
        });
        let case = format!("round {round}: axis {axis} of {table} by {keys} into {found}");
        assert!(found.read(&cases.stream)?.into_iter().eq(expected), "{case}");
    }
    Ok(())
}

pub(crate) fn writes_agree_and_the_last_repeat_counts() -> Outcome {
    let mut cases = Cases::new(1)?;
    for round in 0..40 {
        let (dtype, mut table, axis, mut shape) = problem(&mut cases)?;
        let (len, takes_slices) = (table.layout.shape()[axis], round % 2 == 0);
        if !takes_slices && round % 3 == 0 {
            shape.iter_mut().for_each(|size| *size = size.div_ceil(2));
        }
        let own_axes = if takes_slices { axis..axis + 1 } else { 0..shape.len() };
        let keys = some_indices(&mut cases, &shape[own_axes.clone()], len)?;
        let broadcast_axes = if round % 5 == 0 { 1 } else { 0 };
        let source = cases.any(dtype, &shape[broadcast_axes..])?;
        let write = if takes_slices { index_copy } else { scatter };
        write(&cases.stream, tensor!(source), axis, tensor!(keys), tensor!(mut table))?;
        let mut expected = table.values.clone();
        for mut index in indices(&shape) {
            let value = source.host.at(&index);
            if let Some(at) = position(keys.host.at(&index[own_axes.clone()]), len) {
                index[axis] = at;
                expected[number(table.layout.shape(), &index)] = value;
            }
        }
        let case = format!("round {round}: {source} by {keys} into axis {axis} of {table}");
        assert!(table.read(&cases.stream)? == expected, "{case}");
    }
    Ok(())
}

/// The owners' memory holds the turns of the replay before. It is cleared only for the short target.
pub(crate) fn a_replay_follows_new_indices() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let (source, mut keys) = (stream.arange(0..1000i32)?, stream.arange(0..1000i32)?);
    for len in [3, 5000] {
        let target = stream.upload_tensor(&vec![-1i32; len], &[len])?;
        let (graph, result) =
            stream.capture(|| eval_scatter(&stream, &source, 0, &keys, &target))?;
        for (valid, expected) in [(1000, [999, 997, 998]), (500, [498, 499, 497]), (2, [0, 1, -1])]
        {
            let host: Vec<i32> = (0..1000).map(|i| if i < valid { i % 3 } else { -1 }).collect();
            stream.upload_tensor_into(&host, &mut keys.as_tensor_mut()?)?;
            stream.replay(&graph)?;
            assert_eq!(stream.download_tensor::<i32>(&result)?[..3], expected, "of {len}");
        }
    }
    Ok(())
}

pub(crate) fn new_results_are_those_worked_out_by_hand() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let x = stream.upload_tensor(&[1i32, 2, 3, 4, 5, 6], &[2, 3])?;
    let keys = stream.upload_tensor(&[2i64, 0], &[2])?;
    let (column, nine) = (keys.unsqueeze(1)?, stream.upload_tensor(&[9i32], &[])?);
    for (result, shape, expected) in [
        (eval_index_select(&stream, &x, 1, &keys)?, [2, 2], &[3, 1, 6, 4][..]),
        (eval_take_along_axis(&stream, &x, 1, &column)?, [2, 1], &[3, 4]),
        (eval_scatter(&stream, &nine, 1, &column, &x)?, [2, 3], &[1, 2, 9, 9, 5, 6]),
        (eval_index_copy(&stream, &nine, 1, &keys, &x)?, [2, 3], &[9, 2, 9, 9, 5, 9]),
        (eval_concat(&stream, &[&x.narrow(1, 2, 1)?, &x], 1)?, [2, 4], &[3, 1, 2, 3, 6, 4, 5, 6]),
    ] {
        assert_eq!(*result.layout(), Layout::contiguous(I32, &shape)?);
        assert_eq!(stream.download_tensor::<i32>(&result)?, expected);
    }
    Ok(())
}

pub(crate) fn concatenation_agrees_in_any_layout() -> Outcome {
    let mut cases = Cases::new(2)?;
    for _ in 0..6 {
        let (dtype, first, axis, mut shape) = problem(&mut cases)?;
        let (second, len) = (cases.any(dtype, &shape)?, first.layout.shape()[axis]);
        shape[axis] += len;
        let mut joined = cases.any(dtype, &shape)?;
        concat(&cases.stream, &[tensor!(first), tensor!(second)], axis, tensor!(mut joined))?;
        let expected = indices(&shape).map(|mut index| match index[axis].checked_sub(len) {
            None => first.host.at(&index),
            Some(at) => {
                index[axis] = at;
                second.host.at(&index)
            }
        });
        assert!(joined.read(&cases.stream)?.into_iter().eq(expected), "{first} and {second}");
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let x = stream.upload_tensor(&[0f32; 6], &[2, 3])?;
    let keys = stream.upload_tensor(&[0i32; 6], &[3, 2])?;
    let (row, vast) = (keys.select(0, 0)?, keys.select(0, 0)?.select(0, 0)?.broadcast(&[1 << 41])?);
    for (outcome, kind, word) in [
        (eval_index_select(stream, &x, 2, &row), InvalidArgument, "no axis 2"),
        (eval_index_select(stream, &x, 0, &x), Unsupported, "integers"),
        (eval_take_along_axis(stream, &x, 1, &keys), InvalidArgument, "no greater size"),
        (eval_take_along_axis(stream, &x, 1, &row), InvalidArgument, "as many axes"),
        (eval_scatter(stream, &x, 0, &keys, &x), InvalidArgument, "[3, 2]"),
        (eval_scatter(stream, &keys, 0, &keys, &x), Unsupported, "must be f32"),
        (eval_index_copy(stream, &x, 0, &keys, &x), InvalidArgument, "one axis"),
        (eval_index_copy(stream, &x, 1, &row, &x), InvalidArgument, "[2, 2]"),
        (eval_index_copy(stream, &x.select(0, 0)?, 0, &vast, &x), InvalidArgument, "2^38"),
        (eval_concat(stream, &[], 0), InvalidArgument, "at least one"),
        (eval_concat(stream, &[&x, &x.t()?], 0), InvalidArgument, "input 1"),
        (eval_concat(stream, &[&x, &keys.t()?], 0), Unsupported, "must be f32"),
    ] {
        assert_refused(outcome, kind, &[word]);
    }
    Ok(())
}
