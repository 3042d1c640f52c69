//! Dropout, and the draws that it is given.

use std::collections::HashSet;

use cutwater_core::{DType::*, ErrorKind::*, Layout, Result};
use cutwater_kernels::{Dropout, Generator, internal::seed_and_offset};
use cutwater_testing::{
    Outcome, assert_refused, reference,
    sample::{Cases, FLOATS, Sample, tensor},
};

const SEED: u64 = 0x1234_5678_9abc_def0;

pub(crate) fn random_layouts_follow_the_documented_rule() -> Outcome {
    let mut cases = Cases::new(0)?;
    let stream = &cases.stream.clone();
    let mut generator = Generator::new(stream, SEED)?;
    for round in 0..15 {
        let (dtype, shape) = (FLOATS[round % 3], cases.shape(20_000));
        let (probability, to) =
            ([0.1, 0.5, 0.0, 1.0, 0.9][round % 5], cases.pick(&[dtype, dtype, F32]));
        let [mut x, residual] = [cases.any(dtype, &shape)?, cases.any(to, &shape)?];
        let (mut y, draw, added) =
            (cases.any(to, &shape)?, generator.next_draw(stream)?, residual.as_tensor()?);
        let dropout = Dropout::new(probability);
        let dropout = if round % 2 == 0 { dropout.residual(&added) } else { dropout };
        let values = x.values.clone();
        let expected = |at: usize, adds: bool| {
            let kept = values[at] * reference::dropout(SEED, round as u64, at, probability);
            (kept + if adds { residual.values[at] } else { 0.0 }, 2e-7 * kept.abs())
        };
        dropout.run(stream, tensor!(x), &draw, tensor!(mut y))?;
        y.check(stream, &format!("of {x} with {probability}"), |at| expected(at, round % 2 == 0))?;
        dropout.input_gradient(stream, tensor!(x), &draw, tensor!(mut y))?;
        y.check(stream, &format!("the gradient of {x} with {probability}"), |at| {
            expected(at, false)
        })?;
        dropout.run_in_place(stream, &draw, tensor!(mut x))?;
        x.check(stream, &format!("in place with {probability}"), |at| {
            expected(at, round % 2 == 0)
        })?;
    }
    Ok(())
}

pub(crate) fn the_gradient_agrees_with_finite_differences() -> Outcome {
    let mut cases = Cases::new(1)?;
    let (stream, layout) = (&cases.stream.clone(), Layout::contiguous(F32, &[5, 7])?);
    let (dropout, draw) = (Dropout::new(0.3), Generator::new(stream, SEED)?.next_draw(stream)?);
    let (x, output_gradient) = (cases.random(layout, 0)?, cases.random(layout, 0)?);
    let gradient = dropout.eval_input_gradient(stream, tensor!(output_gradient), &draw)?;
    for (moved, found) in stream.download_tensor::<f32>(&gradient)?.into_iter().enumerate() {
        let loss = |step: f64| {
            let x = Sample::new(stream, layout, 0, |at| {
                x.values[at] + if at == moved { step } else { 0.0 }
            })?;
            let y = stream.download_tensor::<f32>(&dropout.eval(stream, tensor!(x), &draw)?)?;
            Result::<f64>::Ok(
                y.iter()
                    .zip(&output_gradient.values)
                    .map(|(&y, factor)| f64::from(y) * factor)
                    .sum(),
            )
        };
        let slope = loss(0.5)? - loss(-0.5)?;
        assert!((slope - f64::from(found)).abs() < 1e-4, "element {moved} is {found}, not {slope}");
    }
    Ok(())
}

/// All the forward passes come first, and then the backward ones in reverse, as in a network.
pub(crate) fn each_replay_has_new_masks_that_both_passes_share() -> Outcome {
    const LAYERS: usize = 20;
    let (cases, len) = (Cases::new(2)?, 1 << 14);
    let stream = &cases.stream;
    let (mut generator, dropout) = (Generator::new(stream, SEED)?, Dropout::new(0.25));
    let ones = stream.upload_tensor(&vec![1f32; len], &[len])?;
    let (graph, pairs) = stream.capture(|| {
        let forward = |_| {
            generator
                .next_draw(stream)
                .and_then(|draw| Ok((dropout.eval(stream, &ones, &draw)?, draw)))
        };
        let saved = (0..LAYERS).map(forward).collect::<Result<Vec<_>>>()?;
        let backward = saved
            .into_iter()
            .rev()
            .map(|(y, draw)| Ok([y, dropout.eval_input_gradient(stream, &ones, &draw)?]));
        backward.collect::<Result<Vec<_>>>()
    })?;
    let mut masks = HashSet::new();
    for _ in 0..3 {
        stream.replay(&graph)?;
        for [y, gradient] in &pairs {
            let y = stream.download_tensor::<f32>(y)?;
            assert!(
                y == stream.download_tensor::<f32>(gradient)?,
                "the passes have different masks"
            );
            let mean = y.iter().map(|&y| f64::from(y)).sum::<f64>() / len as f64;
            assert!((mean - 1.0).abs() < 0.02, "the mean is {mean}");
            assert!(
                masks.insert(y.iter().map(|&y| y == 0.0).collect::<Vec<_>>()),
                "a mask came twice"
            );
        }
    }
    assert_eq!(generator.state(stream)?, [SEED, 3 * LAYERS as u64]);
    Ok(())
}

pub(crate) fn each_draw_gives_a_library_a_seed_of_its_own() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let mut seeds = HashSet::new();
    for seed in [0, 1] {
        let mut generator = Generator::new(stream, seed)?;
        for _ in 0..10 {
            let draw = generator.next_draw(stream)?;
            let [seed, offset] =
                seed_and_offset(&draw)?.map(|word| stream.download_tensor::<i64>(&word));
            assert!(seeds.insert(seed?) && offset? == [0]);
        }
    }
    Ok(())
}

pub(crate) fn special_values_and_refusals() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let draw = Generator::new(stream, SEED)?.next_draw(stream)?;
    let x = stream.upload_tensor(&[f32::NAN, f32::INFINITY, -1.0], &[3])?;
    assert_eq!(
        stream.download_tensor::<f32>(&Dropout::new(1.0).eval(stream, &x, &draw)?)?,
        [0.0; 3]
    );
    assert_eq!(Dropout::new(0.5).eval(stream, &x.narrow(0, 0, 0)?, &draw)?.layout().shape(), [0]);
    let (integers, short) = (stream.upload_tensor(&[0i32], &[1])?, x.narrow(0, 0, 2)?);
    for (outcome, kind, word) in [
        (Dropout::new(1.5).eval(stream, &x, &draw), InvalidArgument, "from 0 to 1"),
        (Dropout::new(f32::NAN).eval(stream, &x, &draw), InvalidArgument, "from 0 to 1"),
        (
            Dropout::new(0.5).residual(&short).eval(stream, &x, &draw),
            InvalidArgument,
            "the residual",
        ),
        (
            Dropout::new(0.5).eval_input_gradient(stream, &integers, &draw),
            Unsupported,
            "the output's gradient",
        ),
    ] {
        assert_refused(outcome, kind, &[word]);
    }
    Ok(())
}
