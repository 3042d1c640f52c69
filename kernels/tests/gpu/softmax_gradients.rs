//! The gradients of softmax and of its logarithm.

use cutwater_core::{DType::*, ErrorKind::*, Layout, Stream};
use cutwater_kernels::{
    eval_log_softmax, eval_log_softmax_gradient, eval_softmax, eval_softmax_gradient,
    log_softmax_gradient, softmax_gradient,
};
use cutwater_testing::{
    Outcome, assert_refused,
    reference::{self, RowOperation, finite_difference},
    sample::{Cases, FLOATS, Sample, tensor},
};

fn check(stream: &Stream, is_log: bool, [y, dy, mut dx]: [Sample; 3]) -> Outcome {
    let gradient = if is_log { log_softmax_gradient } else { softmax_gradient };
    gradient(stream, tensor!(y), tensor!(dy), tensor!(mut dx))?;
    let len = y.layout.shape()[y.layout.shape().len() - 1].max(1);
    let rows = y.values.chunks(len).zip(dy.values.chunks(len));
    let expected: Vec<_> =
        rows.flat_map(|(y, dy)| reference::softmax_gradient(is_log, y, dy)).collect();
    Ok(dx.check_all(stream, &format!("{y} and {dy}, logarithm: {is_log}"), &expected)?)
}

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    for round in 0..12 {
        let shape = if round == 0 { vec![3, 0] } else { cases.shape(50_000) };
        let usual = cases.pick(&FLOATS);
        let [y, dy, dx] = [(); 3].map(|()| {
            let dtype = cases.pick(&[usual, usual, F32, BF16]);
            cases.any(dtype, &shape)
        });
        check(&cases.stream, round % 2 == 1, [y?, dy?, dx?])?;
    }
    Ok(())
}

pub(crate) fn long_rows_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    for (round, len) in [768, 4096, 12_289, 50_257, 131_072, 600_001].into_iter().enumerate() {
        let layout =
            Layout::contiguous(FLOATS[round % 3], &[if len < 100_000 { 3 } else { 1 }, len])?;
        let [y, dy, dx] = [(); 3].map(|()| cases.random(layout, 0));
        check(&cases.stream, round % 2 == 1, [y?, dy?, dx?])?;
    }
    Ok(())
}

pub(crate) fn gradients_agree_with_finite_differences() -> Outcome {
    let mut cases = Cases::new(0)?;
    let (stream, dy) = (cases.stream.clone(), cases.any(F32, &[7])?);
    let x = cases.of(F32, &[7], &[0.5, -1.0, f64::NEG_INFINITY, 2.0, 0.0, 1.25, -3.0])?;
    let (input, upstream) = (x.as_tensor()?, dy.as_tensor()?);
    let plain = eval_softmax_gradient(&stream, &eval_softmax(&stream, &input)?, &upstream)?;
    let log = eval_log_softmax_gradient(&stream, &eval_log_softmax(&stream, &input)?, &upstream)?;
    // A finite stand-in for the masked element, whose exponential is 0 too.
    let point: Vec<_> = x.values.iter().map(|x| x.max(-200.0)).collect();
    for (operation, found) in [(RowOperation::Softmax, plain), (RowOperation::LogSoftmax, log)] {
        let loss =
            |x: &[f64]| operation.apply(x).iter().zip(&dy.values).map(|(y, dy)| y.0 * dy).sum();
        for (i, found) in stream.download_tensor::<f32>(&found)?.into_iter().enumerate() {
            let slope = finite_difference(loss, &point, i);
            assert!(
                (f64::from(found) - slope).abs() < 1e-4,
                "{operation:?} at {i}: {found}, not {slope}"
            );
        }
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let (y, mut dx) = (cases.of(F32, &[2, 4], &[0.0])?, cases.of(F32, &[2, 4], &[0.0])?);
    for (dtype, shape, kind) in [(F32, [4, 2], InvalidArgument), (F64, [2, 4], Unsupported)] {
        let dy = cases.of(dtype, &shape, &[0.0])?;
        let result = softmax_gradient(&cases.stream, tensor!(y), tensor!(dy), tensor!(mut dx));
        assert_refused(result, kind, &["the output's gradient"]);
    }
    Ok(())
}
