//! Cross-entropy and its gradient.

use cutwater_core::{DType::*, ErrorKind::*, Layout};
use cutwater_kernels::{CrossEntropy, copy};
use cutwater_testing::{
    Expected, Outcome, assert_refused,
    reference::{self, RowOperation, finite_difference},
    sample::{Cases, FLOATS, Sample, tensor},
};
use rand::RngExt;

const PLAIN: reference::CrossEntropy = reference::CrossEntropy { ignored: -100, smoothing: 0.0 };
const SMOOTHED: reference::CrossEntropy = reference::CrossEntropy { smoothing: 0.1, ..PLAIN };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    PerRow,
    Sum,
    Mean,
}

/// Runs the loss alone and with its gradient, which is in place if `gradient` has the logits' type.
fn check(
    cases: &mut Cases,
    (kind, exact): (Loss, reference::CrossEntropy),
    [logits, labels]: [&Sample; 2],
    mut gradient: Sample,
) -> Outcome {
    let (stream, rows) = (cases.stream.clone(), labels.values.len());
    let (description, shape) = match kind {
        Loss::PerRow => (CrossEntropy::per_row(), labels.layout.shape()),
        Loss::Sum => (CrossEntropy::sum(), &[1][..]),
        Loss::Mean => (CrossEntropy::mean(), &[][..]),
    };
    let scale = cases.pick(&[1.0, 0.25, 512.0]);
    let upstream = cases.once_in(3).then(|| cases.any(F32, shape)).transpose()?;
    let given = upstream.as_ref().map(Sample::as_tensor).transpose()?;
    let description = description.ignore_index(exact.ignored).label_smoothing(exact.smoothing);
    let description =
        given.iter().fold(description.gradient_scale(scale), CrossEntropy::loss_gradient);

    let (mut alone, mut loss) = (cases.any(F32, shape)?, cases.any(F32, shape)?);
    description.run(&stream, tensor!(logits), tensor!(labels), tensor!(mut alone))?;
    if gradient.layout.dtype() == logits.layout.dtype() {
        copy(&stream, tensor!(logits), tensor!(mut gradient))?;
        description.run_with_gradient_in_place(
            &stream,
            tensor!(labels),
            tensor!(mut gradient),
            tensor!(mut loss),
        )?;
    } else {
        description.run_with_gradient(
            &stream,
            tensor!(logits),
            tensor!(labels),
            tensor!(mut loss),
            tensor!(mut gradient),
        )?;
    }

    let counted = labels.values.iter().filter(|&&label| exact.counts(label)).count();
    let share = if kind == Loss::Mean { 1.0 / counted as f64 } else { 1.0 };
    let classes = logits.values.len() / rows.max(1);
    let row = |row: usize| {
        let weight = upstream.as_ref().map_or(1.0, |it| it.values[row % it.values.len()]);
        exact.row(
            &logits.values[row * classes..][..classes],
            labels.values[row],
            f64::from(scale) * share * weight,
        )
    };
    let (mut losses, slopes): (Vec<_>, Vec<_>) = (0..rows).map(row).unzip();
    if kind != Loss::PerRow {
        losses = vec![losses.into_iter().sum::<Expected>().times(share)];
    }
    let case = format!("{kind:?} of {logits} and {labels}, {exact:?}, scaled by {scale}");
    [alone, loss].iter().try_for_each(|found| found.check_all(&stream, &case, &losses))?;
    Ok(gradient.check_all(&stream, &case, &slopes.concat())?)
}

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(1)?;
    let stream = cases.stream.clone();
    for round in 0..9 {
        let shape = [vec![3, 0], vec![2, 1], vec![0, 5]]
            .get(round)
            .cloned()
            .unwrap_or_else(|| cases.shape(50_000));
        let (&classes, outer) = shape.split_last().ok_or("no axes")?;
        let (dtype, label_type) = (cases.pick(&FLOATS), cases.pick(&[I64, I64, U32, I32, U8]));
        let exact = reference::CrossEntropy {
            ignored: cases.pick(&[-100, 0]),
            smoothing: cases.pick(&[0.0, 0.0, 0.1, 1.0]),
        };
        let layout = cases.layout(label_type, outer)?;
        let labels = Sample::new(&stream, layout, 1, |_| match cases.once_in(5) {
            true => exact.ignored as f64,
            false => cases.rng.random_range(0..classes.max(1)) as f64,
        })?;
        let gradient_type = cases.pick(&[dtype, F32, BF16]);
        let (logits, gradient) = (cases.any(dtype, &shape)?, cases.any(gradient_type, &shape)?);
        let kind = [Loss::PerRow, Loss::Sum, Loss::Mean][round % 3];
        check(&mut cases, (kind, exact), [&logits, &labels], gradient)?;
    }
    Ok(())
}

/// From registers to more than fits on the chip, with labels in a row's edges and in its middle.
pub(crate) fn any_vocabulary_agrees() -> Outcome {
    let mut cases = Cases::new(0)?;
    for (dtype, classes, stride, exact) in [
        (BF16, 256, 256, PLAIN),
        (BF16, 50_257, 50_257, PLAIN),
        (BF16, 50_257, 50_304, SMOOTHED),
        (F16, 262_144, 262_144, SMOOTHED),
        (F32, 600_001, 600_001, PLAIN),
    ] {
        let labels = [classes - 1, 0, classes / 3, classes - 70].map(|label| label as f64);
        let rows = if classes > 100_000 { 2 } else { 5 };
        let labels = cases.of(I64, &[rows], &[&labels[..], &[-100.0]].concat())?;
        let layout = Layout::strided(dtype, &[rows, classes], &[stride, 1])?;
        let (logits, gradient) =
            (cases.random(layout, 0)?, Sample::blank(&cases.stream, layout, 0)?);
        check(&mut cases, (Loss::Mean, exact), [&logits, &labels], gradient)?;
    }
    Ok(())
}

pub(crate) fn special_values_are_as_in_pytorch() -> Outcome {
    let mut cases = Cases::new(0)?;
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for (classes, exact) in [(5, PLAIN), (5, SMOOTHED), (9001, PLAIN), (9001, SMOOTHED)] {
        let last = (classes - 1) as f64;
        // Each row is one value with another at its end, and has a label.
        let rows = [
            (-inf, -inf, 0.0),
            (-inf, 2.0, last),
            (-inf, 2.0, 0.0),
            (1.0, -inf, 0.0),
            (1.0, inf, last),
            (1.0, nan, 0.0),
            (1.0, nan, -100.0),
            (-inf, -inf, -100.0),
            (-1e4, 1e4, 0.0),
            (3e38, 3e38, 1.0),
            (1e7, 1e7 + 1.0, 1.0),
            (1.0, 2.0, -1.0),
            (1.0, 2.0, last + 1.0),
            (1.0, 2.0, 2f64.powi(32)),
            (1.0, 2.0, -1e18),
        ];
        let values = rows
            .iter()
            .flat_map(|&(usual, end, _)| vec![usual; classes - 1].into_iter().chain([end]));
        let shape = [rows.len(), classes];
        let (logits, gradient) =
            (cases.of(F32, &shape, &values.collect::<Vec<_>>())?, cases.of(F32, &shape, &[9.0])?);
        let labels = cases.of(I64, &shape[..1], &rows.map(|row| row.2))?;
        check(&mut cases, (Loss::PerRow, exact), [&logits, &labels], gradient)?;
    }
    let (logits, gradient) = (cases.of(F32, &[3, 5], &[1.0])?, cases.of(F32, &[3, 5], &[9.0])?);
    let all_ignored = cases.of(I64, &[3], &[-100.0])?;
    check(&mut cases, (Loss::Mean, PLAIN), [&logits, &all_ignored], gradient)
}

pub(crate) fn the_gradient_agrees_with_finite_differences() -> Outcome {
    let mut cases = Cases::new(0)?;
    let (logits, labels) = (cases.any(F32, &[3, 5])?, cases.of(I64, &[3], &[4.0, -100.0, 1.0])?);
    let (stream, description) = (&cases.stream, CrossEntropy::mean().label_smoothing(0.25));
    let [found, gradient] =
        description.eval_with_gradient(stream, tensor!(logits), tensor!(labels))?;
    let loss = |logits: &[f64]| {
        let of_row = |row: usize| {
            let logs = RowOperation::LogSoftmax.apply(&logits[row * 5..][..5]);
            -0.75 * logs[labels.values[row] as usize].0
                - 0.05 * logs.iter().map(|log| log.0).sum::<f64>()
        };
        (of_row(0) + of_row(2)) / 2.0
    };
    let slopes = (0..15).map(|i| finite_difference(loss, &logits.values, i));
    let found =
        [stream.download_tensor::<f32>(&found)?, stream.download_tensor(&gradient)?].concat();
    for (found, exact) in found.into_iter().zip([loss(&logits.values)].into_iter().chain(slopes)) {
        assert!((f64::from(found) - exact).abs() < 1e-5, "{found}, not {exact}");
    }
    Ok(())
}

pub(crate) fn a_replay_counts_its_own_labels() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let logits = stream.upload_tensor(&[0f32; 15], &[3, 5])?;
    let mut labels = stream.upload_tensor(&[0i64; 3], &[3])?;
    let (graph, [loss, gradient]) =
        stream.capture(|| CrossEntropy::mean().eval_with_gradient(&stream, &logits, &labels))?;
    for (new, counted) in [([0i64, 1, 2], 3.0), ([0, -100, -100], 1.0)] {
        stream.upload_tensor_into(&new, &mut labels.as_tensor_mut()?)?;
        stream.replay(&graph)?;
        let (loss, gradient) =
            (stream.download_tensor::<f32>(&loss)?, stream.download_tensor::<f32>(&gradient)?);
        assert!((loss[0] - 5f32.ln()).abs() < 1e-6, "the loss is {loss:?}");
        assert!((gradient[0] + 0.8 / counted).abs() < 1e-6, "the gradient is {gradient:?}");
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let zeros = |dtype, shape: &[usize]| cases.of(dtype, shape, &[0.0]);
    let (logits, pair) = (zeros(F32, &[3, 5])?, zeros(F32, &[2])?);
    let (mean, pair) = (CrossEntropy::mean(), pair.as_tensor()?);
    for (description, labels, losses, kind, words) in [
        (mean, (I64, 4), 1, InvalidArgument, ["labels", "[3]"]),
        (mean, (F32, 3), 1, Unsupported, ["labels", "integers"]),
        (mean, (I64, 3), 3, InvalidArgument, ["one element", "per_row"]),
        (CrossEntropy::per_row(), (I64, 3), 1, InvalidArgument, ["loss", "[3]"]),
        (mean.gradient_scale(f32::INFINITY), (I64, 3), 1, InvalidArgument, ["inf", "finite"]),
        (mean.label_smoothing(1.5), (I64, 3), 1, InvalidArgument, ["1.5", "0 to 1"]),
        (mean.label_smoothing(f32::NAN), (I64, 3), 1, InvalidArgument, ["NaN", "0 to 1"]),
        (
            mean.loss_gradient(&pair),
            (I64, 3),
            1,
            InvalidArgument,
            ["loss's gradient", "broadcasts"],
        ),
    ] {
        let (labels, mut loss) = (zeros(labels.0, &[labels.1])?, zeros(F32, &[losses])?);
        let result =
            description.run(&cases.stream, tensor!(logits), tensor!(labels), tensor!(mut loss));
        assert_refused(result, kind, &words);
    }
    let (logit, label) = (zeros(F32, &[])?, zeros(I64, &[1 << 10])?);
    let repeated = logit.as_tensor()?.broadcast(&[1 << 10, 1 << 31])?;
    assert_refused(mean.eval(&cases.stream, &repeated, tensor!(label)), InvalidArgument, &["2^40"]);
    Ok(())
}
