//! Reductions.

use cutwater_core::{DType::*, Layout};
use cutwater_kernels::{Reduction, Reduction::*, reduce};
use cutwater_testing::Outcome;

use cutwater_testing::sample::{Cases, FLOATS, Sample, broadcast, tensor};

const ALL: [Reduction; 5] = [Sum, Mean, Max, Min, ArgMax];

/// The result, and the error that f32 may add.
fn exact(reduction: Reduction, values: &[f64]) -> (f64, f64) {
    let extreme = |sign: f64| {
        let beats =
            |best: usize, i: usize| if sign * values[i] > sign * values[best] { i } else { best };
        values.iter().position(|x| x.is_nan()).unwrap_or_else(|| (0..values.len()).fold(0, beats))
    };
    let (sum, slack) =
        (values.iter().sum::<f64>(), 1e-6 * values.iter().map(|x| x.abs()).sum::<f64>());
    match reduction {
        Sum => (sum, slack),
        Mean => (sum / values.len() as f64, slack / values.len() as f64),
        Max => (values[extreme(1.0)], 0.0),
        Min => (values[extreme(-1.0)], 0.0),
        _ => (extreme(1.0) as f64, 0.0),
    }
}

fn check(cases: &mut Cases, reduction: Reduction, x: &Sample, shape: &[usize]) -> Outcome<Sample> {
    let dtype = if reduction == ArgMax {
        cases.pick(&[U32, I64])
    } else {
        cases.pick(&[F32, x.layout.dtype()])
    };
    let mut y = cases.any(dtype, shape)?;
    reduce(&cases.stream, reduction, tensor!(x), tensor!(mut y))?;
    let mut groups = vec![Vec::new(); y.values.len()];
    for (group, &value) in broadcast(shape, x.layout.shape()).into_iter().zip(&x.values) {
        groups[group].push(value);
    }
    y.check(&cases.stream, &format!("{reduction:?} of {x}"), |i| exact(reduction, &groups[i]))?;
    Ok(y)
}

pub(crate) fn random_layouts_agree<const SEED: u64>() -> Outcome {
    let mut cases = Cases::new(SEED)?;
    for reduction in ALL.repeat(5) {
        let (dtype, shape) = (cases.pick(&FLOATS), cases.shape(150_000));
        let reduced: Vec<_> = shape.iter().map(|&size| cases.pick(&[size, 1])).collect();
        let x = cases.any(dtype, &shape)?;
        check(&mut cases, reduction, &x, &reduced)?;
    }
    Ok(())
}

pub(crate) fn long_axes_agree_and_repeat() -> Outcome {
    let mut cases = Cases::new(0)?;
    let long: [(&[usize], &[usize]); 6] = [
        (&[1_000_003], &[]),
        (&[3, 200_001], &[3, 1]),
        (&[100_000, 3], &[1, 3]),
        (&[2000, 264], &[1, 264]),
        (&[700, 1001], &[1, 1001]),
        (&[4, 3000, 40], &[4, 1, 40]),
    ];
    for (round, (from, to)) in long.into_iter().enumerate() {
        let x =
            cases.random(Layout::contiguous(FLOATS[round % 3], from)?, usize::from(round < 2))?;
        check(&mut cases, ArgMax, &x, to)?;
        let mut y = check(&mut cases, Sum, &x, to)?;
        let first = y.read(&cases.stream)?;
        for _ in 0..3 {
            reduce(&cases.stream, Sum, tensor!(x), tensor!(mut y))?;
            assert!(y.read(&cases.stream)? == first, "{x}");
        }
    }
    Ok(())
}

pub(crate) fn special_values_are_as_in_pytorch() -> Outcome {
    let mut cases = Cases::new(0)?;
    let (inf, nan, len) = (f64::INFINITY, f64::NAN, 20_001);
    // Each row is one value, with two others at chosen places.
    let rows = [
        (-inf, [(0, -inf); 2]),
        (1.0, [(len - 1, nan), (9000, nan)]),
        (1.0, [(3, inf), (len - 2, nan)]),
        (0.0, [(len - 1, inf), (1, inf)]),
        (0.0, [(17_000, inf), (5, -inf)]),
        (-inf, [(len - 1, -3.0), (len - 3, -3.0)]),
    ];
    let value = |number: usize| {
        let (usual, others) = rows[number / len];
        others.iter().find(|other| other.0 == number % len).map_or(usual, |other| other.1)
    };
    for strides in [[len, 1], [1, rows.len()]] {
        let x = Sample::new(
            &cases.stream,
            Layout::strided(BF16, &[rows.len(), len], &strides)?,
            0,
            value,
        )?;
        for reduction in ALL {
            check(&mut cases, reduction, &x, &[rows.len(), 1])?;
        }
    }
    let empty = cases.of(F32, &[2, 0], &[0.0])?;
    for (reduction, shape) in [(Sum, [2, 1]), (Mean, [2, 1]), (Max, [1, 0])] {
        check(&mut cases, reduction, &empty, &shape)?;
    }
    Ok(())
}
