//! What the norms keep for training, and their gradients.

use cutwater_core::{DType, DType::*, ErrorKind::*, Layout, Result};
use cutwater_kernels::{Norm, NormGradients};
use cutwater_testing::{
    Expected, Outcome, assert_refused,
    reference::{NormRow, RowOperation, finite_difference},
    round_to,
    sample::{Cases, FLOATS, Sample, tensor},
};

const EPSILON: f32 = 1e-5;

type Make = fn(&mut Cases, DType, &[usize]) -> Result<Sample>;

fn dense(cases: &mut Cases, dtype: DType, shape: &[usize]) -> Result<Sample> {
    cases.random(Layout::contiguous(dtype, shape)?, 0)
}

fn norm_of(is_centred: bool) -> (Norm<'static>, RowOperation) {
    match is_centred {
        true => (Norm::layer(EPSILON), RowOperation::LayerNorm(EPSILON)),
        false => (Norm::rms(EPSILON), RowOperation::RmsNorm(EPSILON)),
    }
}

pub(crate) fn the_forward_pass_keeps_sums_and_statistics() -> Outcome {
    let mut cases = Cases::new(0)?;
    let stream = cases.stream.clone();
    for (round, len) in [1, 7, 64, 77, 768, 1000, 4096, 12_289, 70_000].into_iter().enumerate() {
        let make: Make = if round % 2 == 0 { dense } else { Cases::any };
        let (shape, dtype) = ([if len < 2000 { 21 } else { 2 }, len], cases.pick(&[BF16, F16]));
        let wide = cases.pick(&[F32, F32, dtype]);
        let [x, y, residual, sum] =
            [dtype, dtype, wide, wide].map(|it| make(&mut cases, it, &shape));
        let (x, mut y, mut residual, mut sum) = (x?, y?, residual?, sum?);
        let mut saved = make(&mut cases, F32, &[shape[0], 2])?;
        let (norm, exact) = norm_of(cases.once_in(2));
        let case = format!("{exact:?} of {x} and {residual}, in round {round}");

        let mut rows: Vec<_> =
            x.values.iter().zip(&residual.values).map(|(a, b)| round_to(wide, a + b)).collect();
        let (output, statistics) = (&mut y.as_tensor_mut()?, &mut saved.as_tensor_mut()?);
        if round % 3 == 0 {
            norm.run_for_training(&stream, tensor!(x), output, statistics)?;
            rows.clone_from(&x.values);
        } else if round % 3 == 1 {
            let kept = &mut sum.as_tensor_mut()?;
            norm.add_and_run_for_training(
                &stream,
                tensor!(x),
                tensor!(residual),
                kept,
                output,
                statistics,
            )?;
            assert!(
                sum.read(&stream)? == rows && residual.read(&stream)? == residual.values,
                "{case}"
            );
        } else {
            norm.accumulate_and_run_for_training(
                &stream,
                tensor!(x),
                tensor!(mut residual),
                output,
                statistics,
            )?;
            assert!(residual.read(&stream)? == rows, "{case}");
        }
        let outputs: Vec<_> = rows.chunks(len).flat_map(|row| exact.apply(row)).collect();
        y.check(&stream, &case, |i| outputs[i])?;
        let statistics: Vec<_> = rows.chunks(len).flat_map(|row| exact.statistics(row)).collect();
        saved.check_all(&stream, &case, &statistics)?;
    }
    Ok(())
}

/// Runs the gradients with a random choice of options and types. Any numbers serve as statistics.
fn check(cases: &mut Cases, shape: &[usize], make: Make) -> Outcome {
    let (stream, (&len, outer)) = (cases.stream.clone(), shape.split_last().ok_or("no axes")?);
    let (narrow, is_centred, accumulates) =
        (cases.pick(&FLOATS), cases.once_in(2), cases.once_in(2));
    let (wide, vector_type) = (cases.pick(&[narrow, narrow, F32]), cases.pick(&[narrow, F32]));
    let (x, dy, mut dx) =
        (make(cases, wide, shape)?, make(cases, narrow, shape)?, make(cases, wide, shape)?);
    let saved = make(cases, F32, &[outer, &[2]].concat())?;
    let mut maybe =
        |dtype, shape: &[usize]| (!cases.once_in(3)).then(|| make(cases, dtype, shape)).transpose();
    let (weight, residual, mut copy) =
        (maybe(vector_type, &[len])?, maybe(wide, shape)?, maybe(BF16, shape)?);
    let mut vectors =
        [maybe(vector_type, &[len])?, maybe(vector_type, &[len])?, maybe(F32, &[len])?];
    let is_in_place = residual.is_some() && cases.once_in(2);
    let options = [&weight, &residual, &copy].into_iter().chain(&vectors);
    let options: Vec<_> = options.map(|it| it.as_ref().map(Sample::to_string)).collect();
    let case = format!(
        "{x}, {dy}, {saved}, {dx} and {options:?}; centred: {is_centred}, in place: {is_in_place}, accumulates: {accumulates}"
    );
    {
        let [weight, residual] =
            [&weight, &residual].map(|it| it.as_ref().map(Sample::as_tensor).transpose());
        let (weight, residual, mut dx) = (weight?, residual?, dx.as_tensor_mut()?);
        let mut into = match &residual {
            Some(_) if is_in_place => NormGradients::added_to(&mut dx),
            Some(residual) => NormGradients::with_residual(residual, &mut dx),
            None => NormGradients::new(&mut dx),
        };
        let optional = vectors
            .iter_mut()
            .chain([&mut copy])
            .map(|it| it.as_mut().map(Sample::as_tensor_mut).transpose());
        let mut optional = optional.collect::<Result<Vec<_>>>()?;
        let setters = [
            NormGradients::weight,
            NormGradients::bias,
            NormGradients::column_sums,
            NormGradients::copy,
        ];
        for (tensor, set) in optional.iter_mut().zip(setters) {
            into = tensor.iter_mut().fold(into, set);
        }
        let norm = weight.iter().fold(norm_of(is_centred).0, Norm::weight);
        norm.gradients(
            &stream,
            [tensor!(x), tensor!(saved)],
            tensor!(dy),
            into.accumulate(accumulates),
        )?;
    }

    let addend = if is_in_place { Some(&dx) } else { residual.as_ref() };
    let row_at = |i: usize| NormRow {
        mean: is_centred.then(|| saved.values[i / len * 2]),
        scale: saved.values[i / len * 2 + 1],
    };
    let weighted = |i: usize| dy.values[i] * weight.as_ref().map_or(1.0, |it| it.values[i % len]);
    let in_row = |start: usize| {
        let weighted: Vec<_> = (start..start + len).map(weighted).collect();
        row_at(start).gradient(&x.values[start..][..len], &weighted)
    };
    let own = (0..x.values.len()).step_by(len.max(1)).flat_map(in_row).enumerate();
    let expected: Vec<_> =
        own.map(|(i, own)| own.plus(addend.map_or(0.0, |it| it.values[i]))).collect();
    [&dx]
        .into_iter()
        .chain(&copy)
        .try_for_each(|found| found.check_all(&stream, &case, &expected))?;

    for (place, vector) in vectors.iter().enumerate() {
        let Some(vector) = vector else { continue };
        let total = |column: usize| {
            let elements = (column..x.values.len()).step_by(len);
            let sum: Expected = match place {
                0 => elements.map(|i| dy.values[i] * row_at(i).normalised(x.values[i])).collect(),
                1 => elements.map(|i| dy.values[i]).collect(),
                _ => elements.map(|i| expected[i]).sum(),
            };
            sum.plus(if accumulates { vector.values[column] } else { 0.0 })
        };
        vector.check_all(
            &stream,
            &format!("vector {place} of {case}"),
            &(0..len).map(total).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(1)?;
    for round in 0..10 {
        let shape =
            [vec![0, 5], vec![5, 0]].get(round).cloned().unwrap_or_else(|| cases.shape(50_000));
        check(&mut cases, &shape, Cases::any)?;
    }
    Ok(())
}

/// From part of a warp to several slabs. Those of many rows go round the ring of stages.
pub(crate) fn rows_of_any_length_agree() -> Outcome {
    let mut cases = Cases::new(1)?;
    let shapes = [
        [70_001, 8],
        [300, 128],
        [5, 768],
        [37, 1001],
        [9, 2050],
        [530, 1544],
        [3, 8192],
        [3, 20_000],
        [2, 50_257],
    ];
    shapes.iter().try_for_each(|shape| check(&mut cases, shape, dense))
}

pub(crate) fn gradients_agree_with_finite_differences() -> Outcome {
    const LEN: usize = 12;
    let mut cases = Cases::new(0)?;
    let stream = cases.stream.clone();
    for is_centred in [true, false] {
        let (x, dy) = (dense(&mut cases, F32, &[3, LEN])?, dense(&mut cases, F32, &[3, LEN])?);
        let (weight, bias) = (dense(&mut cases, F32, &[LEN])?, dense(&mut cases, F32, &[LEN])?);
        let (input, vectors) = (x.as_tensor()?, [weight.as_tensor()?, bias.as_tensor()?]);
        let (norm, exact) = norm_of(is_centred);
        let norm = norm.weight(&vectors[0]).bias(&vectors[1]);
        let [_, saved] = norm.eval_for_training(&stream, &input)?;
        let gradients = norm.eval_gradients(&stream, [&input, &saved], tensor!(dy))?;

        let point = [&x.values[..], &weight.values, &bias.values].concat();
        let loss = |point: &[f64]| {
            let (x, vectors) = point.split_at(3 * LEN);
            let plain = x.chunks(LEN).flat_map(|row| exact.apply(row)).enumerate();
            plain
                .map(|(i, (n, _))| (n * vectors[i % LEN] + vectors[LEN + i % LEN]) * dy.values[i])
                .sum()
        };
        let found = gradients.iter().map(|it| stream.download_tensor::<f32>(it));
        for (i, found) in found.collect::<Result<Vec<_>>>()?.concat().into_iter().enumerate() {
            let slope = finite_difference(loss, &point, i);
            assert!(
                (f64::from(found) - slope).abs() < 1e-4,
                "{exact:?} at {i}: {found}, not {slope}"
            );
        }
    }
    Ok(())
}

/// Each block takes many turns. Rows repeat, so that the host can work out the sums.
pub(crate) fn many_rows_give_the_same_bits() -> Outcome {
    const DISTINCT: usize = 7;
    const COPIES: usize = 2000;
    let mut cases = Cases::new(0)?;
    let stream = cases.stream.clone();
    for len in [768, 4096] {
        let (x, dy) =
            (dense(&mut cases, F32, &[DISTINCT, len])?, dense(&mut cases, BF16, &[DISTINCT, len])?);
        let shape = [COPIES, DISTINCT, len];
        let (input, upstream) =
            (x.as_tensor()?.broadcast(&shape)?, dy.as_tensor()?.broadcast(&shape)?);
        let (norm, exact) = norm_of(true);
        let [_, saved] = norm.eval_for_training(&stream, &input)?;
        let run = || {
            let [dx, weight, _] = norm.eval_gradients(&stream, [&input, &saved], &upstream)?;
            let ends = [dx.select(0, 0)?, dx.select(0, COPIES - 1)?]
                .map(|it| stream.download_tensor::<f32>(&it));
            let [first, last] = ends;
            assert!(first? == last?, "equal rows of {len} have different gradients");
            stream.download_tensor::<f32>(&weight)
        };
        let found = run()?;
        assert!(run()? == found && run()? == found, "the sums of rows of {len} vary");
        let plain: Vec<_> = x.values.chunks(len).flat_map(|row| exact.apply(row)).collect();
        for (column, found) in found.into_iter().enumerate() {
            let terms = (column..DISTINCT * len).step_by(len);
            let sum =
                terms.map(|i| plain[i].0 * dy.values[i]).collect::<Expected>().times(COPIES as f64);
            assert!(
                sum.allows(F32, found.into()),
                "column {column} of {len} is {found}, not {sum:?}"
            );
        }
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let (stream, norm) = (&cases.stream, Norm::layer(EPSILON));
    let zeros = |dtype, shape: &[usize]| cases.of(dtype, shape, &[0.0]);
    let (x, mut y) = (zeros(F32, &[3, 4])?, zeros(F32, &[3, 4])?);
    for (statistics, upstream, vector, kind, words) in [
        ((F32, 1), (F32, 4), (F32, 4), InvalidArgument, ["statistics", "[3, 2]"]),
        ((F16, 2), (F32, 4), (F32, 4), Unsupported, ["statistics", "f32"]),
        ((F32, 2), (F32, 5), (F32, 4), InvalidArgument, ["output's gradient", "[3, 4]"]),
        ((F32, 2), (F32, 4), (F32, 3), InvalidArgument, ["bias's gradient", "[4]"]),
        ((F32, 2), (F32, 4), (I32, 4), Unsupported, ["bias's gradient", "bf16"]),
    ] {
        let (saved, dy) =
            (zeros(statistics.0, &[3, statistics.1])?, zeros(upstream.0, &[3, upstream.1])?);
        let mut bias = zeros(vector.0, &[vector.1])?;
        let (dx, bias) = (&mut y.as_tensor_mut()?, &mut bias.as_tensor_mut()?);
        let into = NormGradients::new(dx).bias(bias);
        assert_refused(
            norm.gradients(stream, [tensor!(x), tensor!(saved)], tensor!(dy), into),
            kind,
            &words,
        );
    }
    let (mut sum, mut saved) = (zeros(BF16, &[3, 4])?, zeros(F32, &[3, 2])?);
    let (sum, saved) = (&mut sum.as_tensor_mut()?, &mut saved.as_tensor_mut()?);
    assert_refused(
        norm.add_and_run_for_training(stream, tensor!(x), tensor!(x), sum, tensor!(mut y), saved),
        Unsupported,
        &["the sum", "f32"],
    );
    Ok(())
}
