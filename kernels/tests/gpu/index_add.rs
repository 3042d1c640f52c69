//! Sums by index.

use cutwater_core::{DType::*, ErrorKind::*, Layout, Result, Stream};
use cutwater_kernels::{IndexAdd, eval_gather, eval_index_add, index_add};
use cutwater_testing::{
    HostTensor, Outcome, assert_refused, reference,
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

use crate::indexing::some_indices;

fn add_and_check(
    stream: &Stream,
    [source, keys]: [&Sample; 2],
    axis: usize,
    alpha: f64,
    target: &mut Sample,
) -> Outcome {
    IndexAdd::new(axis).alpha(alpha).run(
        stream,
        tensor!(source),
        tensor!(keys),
        tensor!(mut target),
    )?;
    // The sample's own lacks the axes that repeat.
    let indices = HostTensor { layout: keys.layout, ..keys.host.clone() };
    let (sums, case) = (
        reference::IndexAdd::new(axis, alpha, &indices),
        format!("{source} by {keys} along {axis}"),
    );
    Ok(target.check_some(stream, &case, usize::MAX, |index| {
        sums.target(&source.host, &target.host, index)
    })?)
}

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    let types = [(F32, F32), (BF16, F32), (F16, F16), (F64, BF16), (F8E4M3, F64), (I8, I32)];
    for (round, (from, to)) in types.repeat(2).into_iter().enumerate() {
        let mut shape = cases.shape(130);
        let axis = cases.rng.random_range(0..shape.len());
        shape[axis] = cases.pick(&[1, 5, 90, 450]);
        let (mut target, count) = (cases.any(to, &shape)?, cases.pick(&[1, 8, 16, 17, 100, 2500]));
        let key_shape = &[2, count][usize::from(round % 3 != 0)..];
        let keys = some_indices(&mut cases, key_shape, shape[axis])?;
        shape.splice(axis..=axis, key_shape.iter().copied());
        let source = cases.any(from, &shape[usize::from(round % 5 == 4)..])?;
        let alpha = cases.pick(&[1.0, -2.0, if to == I32 { 3.0 } else { 0.3 }]);
        add_and_check(&cases.stream, [&source, &keys], axis, alpha, &mut target)?;
    }
    Ok(())
}

/// Runs of equal indices that end before, at and after the ends of the spans that threads take.
pub(crate) fn runs_of_any_length_agree() -> Outcome {
    let mut cases = Cases::new(1)?;
    for (count, rows, run) in [
        (0, 4, 1),
        (5, 0, 1),
        (64, 4, 32),
        (65, 4, 64),
        (3000, 100, 31),
        (3000, 90, 33),
        (4096, 3000, 1),
        (4097, 300, 15),
        (16_384, 60, 512),
        (40_000, 2, 40_000),
        (40_000, 70_000, 3),
    ] {
        // A prime step scatters each run.
        let key = |at: usize| (at * 7919 % count / run) as f64;
        let keys = Sample::new(&cases.stream, Layout::contiguous(I32, &[count])?, 0, key)?;
        let source = cases.random(Layout::contiguous(BF16, &[count, 8])?, 0)?;
        let mut target = cases.random(Layout::contiguous(F32, &[rows, 8])?, 0)?;
        add_and_check(&cases.stream, [&source, &keys], 0, 1.0, &mut target)?;
    }
    Ok(())
}

pub(crate) fn millions_of_indices_are_counted_exactly() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let keys: Vec<u8> = (0..3_000_001u32).map(|at| (at.trailing_zeros() * 8) as u8).collect();
    let mut expected = [u32::MAX; 100];
    for count in keys.iter().map(|&key| usize::from(key)).filter(|&key| key < 100) {
        expected[count] = expected[count].wrapping_add(1);
    }
    let (keys, one) =
        (stream.upload_tensor(&keys, &[keys.len()])?, stream.upload_tensor(&[1u8], &[])?);
    let counts =
        eval_index_add(stream, &one, 0, &keys, &stream.upload_tensor(&[u32::MAX; 100], &[100])?)?;
    assert_eq!(stream.download_tensor::<u32>(&counts)?, expected);
    Ok(())
}

pub(crate) fn a_replay_follows_new_indices_and_repeats_its_bits() -> Outcome {
    let mut cases = Cases::new(2)?;
    let (stream, count) = (&cases.stream.clone(), 16_384);
    let source = cases.random(Layout::contiguous(F32, &[count, 64])?, 0)?;
    let (mut keys, mut target) =
        (stream.upload_tensor(&vec![0i32; count], &[count])?, cases.of(F32, &[256, 64], &[0.0])?);
    let (graph, ()) = stream.capture(|| {
        stream.zero(&mut target.memory)?;
        index_add(stream, tensor!(source), 0, &keys.as_tensor(), tensor!(mut target))
    })?;
    for distinct in [60, 300, 1] {
        let values: Vec<i32> = (0..count).map(|_| cases.rng.random_range(0..distinct)).collect();
        stream.upload_tensor_into(&values, &mut keys.as_tensor_mut()?)?;
        let eager = eval_index_add(
            stream,
            tensor!(source),
            0,
            &keys,
            tensor!(cases.of(F32, &[256, 64], &[0.0])?),
        )?;
        for _ in 0..3 {
            stream.replay(&graph)?;
            assert!(
                stream.download_tensor::<f32>(tensor!(target))?
                    == stream.download_tensor::<f32>(&eager)?,
                "{distinct}"
            );
        }
    }
    Ok(())
}

pub(crate) fn the_embeddings_gradient_agrees_with_finite_differences() -> Outcome {
    let mut cases = Cases::new(3)?;
    let (stream, shape) = (&cases.stream.clone(), [6, 8]);
    let tokens = Sample::new(stream, Layout::contiguous(I32, &[4, 25])?, 0, |at| {
        (at * at % 11) as f64 - 1.0
    })?;
    let output_gradient = cases.random(Layout::contiguous(BF16, &[4, 25, 8])?, 0)?;
    let mut gradient = cases.of(F32, &shape, &[0.0])?;
    index_add(stream, tensor!(output_gradient), 0, tensor!(tokens), tensor!(mut gradient))?;
    for (moved, found) in gradient.read(stream)?.into_iter().enumerate() {
        let loss = |step: f32| {
            let table: Vec<_> =
                (0..48).map(|at| at as f32 + if at == moved { step } else { 0.0 }).collect();
            let rows =
                eval_gather(stream, &stream.upload_tensor(&table, &shape)?, tensor!(tokens))?;
            let terms =
                stream.download_tensor::<f32>(&rows)?.into_iter().zip(&output_gradient.values);
            Result::<f64>::Ok(terms.map(|(row, factor)| f64::from(row) * factor).sum())
        };
        let slope = loss(0.5)? - loss(-0.5)?;
        assert!((slope - found).abs() < 1e-4, "element {moved} is {found}, not {slope}");
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let (x, keys) =
        (stream.upload_tensor(&[0f32; 6], &[2, 3])?, stream.upload_tensor(&[0i32; 2], &[2])?);
    let (one, vast) = (x.select(0, 0)?, keys.select(0, 0)?.broadcast(&[1 << 33])?);
    for (outcome, kind, word) in [
        (eval_index_add(stream, &x, 2, &keys, &x), InvalidArgument, "no axis 2"),
        (eval_index_add(stream, &x, 0, &x, &x), Unsupported, "integers"),
        (eval_index_add(stream, &x, 1, &keys, &x), InvalidArgument, "[2, 2]"),
        (
            eval_index_add(stream, &x.select(1, 0)?, 0, &keys, &keys),
            Unsupported,
            "cannot hold sums",
        ),
        (eval_index_add(stream, &one, 0, &vast, &x), InvalidArgument, "2^32"),
        (
            IndexAdd::new(0).alpha(0.5).eval(stream, &keys, &keys, &keys),
            InvalidArgument,
            "whole number",
        ),
    ] {
        assert_refused(outcome, kind, &[word]);
    }
    Ok(())
}
