//! Cumulative sums.

use cutwater_core::{DType::*, ErrorKind::*, Layout, Stream};
use cutwater_kernels::{cumsum, eval_cumsum};
use cutwater_testing::{
    Outcome, assert_refused,
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

/// Runs the sum, and compares it with one in f64.
fn check(stream: &Stream, input: &Sample, axis: usize, output: &mut Sample) -> Outcome {
    cumsum(stream, tensor!(input), axis, tensor!(mut output))?;
    let shape = input.layout.shape();
    let step: usize = shape[axis + 1..].iter().product();
    let mut sums = Vec::<(f64, f64)>::new();
    for (number, term) in input.values.iter().enumerate() {
        let is_first = (number / step).is_multiple_of(shape[axis]);
        let (sum, slack) = if is_first { (0.0, 0.0) } else { sums[number - step] };
        sums.push((sum + term, slack + 1e-6 * term.abs()));
    }
    let is_exact = !matches!(input.layout.dtype(), F32 | F16 | BF16 | F64);
    let expected = |number: usize| (sums[number].0, if is_exact { 0.0 } else { sums[number].1 });
    Ok(output.check(stream, &format!("axis {axis} of {input}"), expected)?)
}

pub(crate) fn random_layouts_agree<const SEED: u64>() -> Outcome {
    let mut cases = Cases::new(SEED)?;
    let types =
        [(F32, F32), (BF16, BF16), (F16, F32), (F64, F64), (I8, I64), (I32, I32), (I16, F32)];
    for _ in 0..25 {
        let ((from, to), shape) = (cases.pick(&types), cases.shape(40_000));
        let axis = cases.rng.random_range(0..shape.len());
        let (input, mut output) = (cases.any(from, &shape)?, cases.any(to, &shape)?);
        check(&cases.stream, &input, axis, &mut output)?;
    }
    Ok(())
}

/// Around the ends of packs, teams and tiles, and over two levels of tiles.
pub(crate) fn lines_of_any_length_and_alignment_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    let lens = [0, 1, 2, 5, 127, 129, 1000, 4096, 8190, 8192, 8193, 70_001, 280_000];
    for (round, len) in lens.into_iter().enumerate() {
        let (from, to) = [(F32, F32), (I32, I64)][usize::from(round % 3 == 2)];
        let input = cases.random(Layout::contiguous(from, &[3, len])?, round % 4)?;
        let skew = if round == 11 { 0 } else { round % 4 };
        let mut output = Sample::blank(&cases.stream, Layout::contiguous(to, &[3, len])?, skew)?;
        check(&cases.stream, &input, 1, &mut output)?;
    }
    Ok(())
}

/// Around the ends of a batch and of a turn, with one thread for each column and with several.
pub(crate) fn columns_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    let shapes = [[17, 5], [33, 70], [255, 33], [256, 129], [270, 2050], [1, 9]];
    for (shape, (from, to)) in shapes.into_iter().zip([(F32, F32), (I32, I64)].repeat(3)) {
        let input = cases.random(Layout::contiguous(from, &shape)?, 1)?;
        let mut output = Sample::blank(&cases.stream, Layout::contiguous(to, &shape)?, 0)?;
        check(&cases.stream, &input, 0, &mut output)?;
    }
    Ok(())
}

/// In the largest tiles, or on an older GPU over three levels of them. Each replay of the graph must
/// start from a clean board.
pub(crate) fn a_long_sum_is_right_and_repeats_its_bits() -> Outcome {
    const COUNT: usize = 9_000_003;
    let stream = Cases::new(0)?.stream;
    let terms: Vec<_> = (0..COUNT).map(|i| (i % 1013) as f32 / 7.0).collect();
    for len in [COUNT, COUNT / 3] {
        let mut input = stream.upload_tensor(&vec![0f32; COUNT], &[COUNT / len, len])?;
        let (graph, sums) = stream.capture(|| eval_cumsum(&stream, &input, 1))?;
        stream.replay(&graph)?;
        stream.upload_tensor_into(&terms, &mut input.as_tensor_mut()?)?;
        let replay = || stream.replay(&graph).and_then(|()| stream.download_tensor::<f32>(&sums));
        let (first, mut exact) = (replay()?, 0.0);
        for (number, (&term, &sum)) in terms.iter().zip(&first).enumerate() {
            exact = f64::from(term) + if number.is_multiple_of(len) { 0.0 } else { exact };
            assert!(
                (f64::from(sum) - exact).abs() <= 1e-6 * exact,
                "{number} is {sum}, not {exact}"
            );
        }
        assert!(replay()? == first && replay()? == first);
    }
    Ok(())
}

pub(crate) fn special_values_spoil_only_later_sums() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let mut terms = vec![1f32; 20_000];
    (terms[0], terms[9001], terms[17_002]) = (-0.0, f32::INFINITY, f32::NEG_INFINITY);
    let sums = eval_cumsum(&stream, &stream.upload_tensor(&terms, &[terms.len()])?, 0)?;
    let sums = stream.download_tensor::<f32>(&sums)?;
    assert!((0..9001).all(|i| sums[i].to_bits() == (i as f32).to_bits()));
    assert!(sums[9001..17_002].iter().all(|&sum| sum == f32::INFINITY));
    assert!(sums[17_002..].iter().all(|sum| sum.is_nan()));

    let sums = eval_cumsum(&stream, &stream.upload_tensor(&[i64::MAX, 1, -3], &[3])?, 0)?;
    assert_eq!(stream.download_tensor::<i64>(&sums)?, [i64::MAX, i64::MIN, i64::MAX - 2]);
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let input = cases.of(F32, &[2, 3], &[0.0])?;
    for (axis, dtype, shape, kind, word) in [
        (2, F32, [2, 3], InvalidArgument, "no axis 2"),
        (0, F32, [3, 2], InvalidArgument, "[2, 3]"),
        (0, I32, [2, 3], Unsupported, "cannot hold"),
    ] {
        let mut sums = cases.of(dtype, &shape, &[0.0])?;
        assert_refused(
            cumsum(&cases.stream, tensor!(input), axis, tensor!(mut sums)),
            kind,
            &[word],
        );
    }
    Ok(())
}
