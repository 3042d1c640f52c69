//! The kernel behind `Linear`, which needs no cuBLAS here, and so also runs as on older GPUs.

use cutwater_core::{Activation, DType, DType::*, Layout, Result, Tensor, TensorMut, bf16};
use cutwater_kernels::{
    PackedWeights, Weights, copy,
    internal::{Addend, FewRows},
};
use cutwater_testing::{
    Outcome,
    reference::{LinearRow, Weight},
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

use crate::packed::{KINDS, Kind};

enum Stored {
    Dense(Box<Sample>),
    Packed(PackedWeights),
}

impl Stored {
    fn random(
        cases: &mut Cases,
        kind: Option<Kind>,
        dtype: DType,
        shape: [usize; 2],
    ) -> Result<(Self, Vec<Weight>)> {
        if let Some(kind) = kind {
            return kind.random(cases, shape).map(|(own, values)| (Self::Packed(own), values));
        }
        let layout = Layout::strided(dtype, &shape, &[shape[1] + cases.pick(&[0, 8]), 1])?;
        let rng = &mut cases.choices.rng;
        let own = Sample::new(&cases.stream, layout, 0, |_| rng.random_range(-0.1..0.1))?;
        let values = own.values.iter().map(|&value| value.into()).collect();
        Ok((Self::Dense(Box::new(own)), values))
    }

    fn weights(&self) -> Result<Weights<'_>> {
        Ok(match self {
            Self::Dense(own) => Weights::Dense(own.as_tensor()?),
            Self::Packed(own) => own.into(),
        })
    }
}

/// With `is_full`, it has a norm, a gate, a bias and an addend.
fn check(
    cases: &mut Cases,
    kind: Option<Kind>,
    dtype: DType,
    sizes: [usize; 3],
    is_full: bool,
) -> Outcome {
    let [rows, features, terms] = sizes;
    let (weights, of_weights) = Stored::random(cases, kind, dtype, [features, terms])?;
    let gate =
        is_full.then(|| Stored::random(cases, kind, dtype, [features, terms])).transpose()?;
    let (input, gains) = (cases.any(dtype, &[rows, terms])?, cases.any(F32, &[terms])?);
    let (bias, residual) = (cases.any(dtype, &[features])?, cases.any(F32, &[rows, features])?);
    // An output of f32 shows any weight or sum that was rounded.
    let (mut output, accumulates) = (cases.any(F32, &[rows, features])?, cases.once_in(2));
    let (gate_weights, gains_tensor) =
        (gate.as_ref().map(|own| own.0.weights()).transpose()?, &gains.as_tensor()?);
    let (bias_tensor, residual_tensor) = (&bias.as_tensor()?, &residual.as_tensor()?);
    let addend = if accumulates { Addend::Output } else { Addend::Residual(residual_tensor) };
    FewRows {
        input: tensor!(input),
        norm: is_full.then_some((gains_tensor, 0.5)),
        weights: &weights.weights()?,
        gate: gate_weights.as_ref(),
        alpha: 1.0,
        bias: is_full.then_some(bias_tensor),
        beta: 1.0,
        addend: if is_full { addend } else { Addend::Nothing },
        activation: is_full.then_some(Activation::Silu),
    }
    .run(&cases.stream, tensor!(mut output))?;

    let norm = is_full.then_some((&gains.values[..], 0.5));
    let inputs: Vec<_> =
        input.values.chunks(terms).map(|row| LinearRow::new(row, dtype, norm, false)).collect();
    let added = if accumulates { &output } else { &residual };
    let case = format!("{kind:?} {sizes:?} of {input}, full: {is_full}");
    output.check_some(&cases.stream, &case, 200_000 / terms, |index| {
        let span = index[1] * terms..(index[1] + 1) * terms;
        let gate = gate.as_ref().map(|own| (&own.1[span.clone()], Activation::Silu));
        let terms = [bias.values[index[1]], added.host.at(index)].map(|own| is_full.then_some(own));
        inputs[index[0]].result(&of_weights[span], gate, terms, F32)
    })?;
    Ok(())
}

/// Sizes on both sides of a tile, a step, a band, and what can be staged.
pub(crate) fn dense_weights_agree<const IS_FULL: bool>() -> Outcome {
    let mut cases = Cases::new(0)?;
    let sizes = [
        [1, 1, 8],
        [1, 50, 576],
        [3, 33, 2120],
        [2, 17, 20_008],
        [8, 16, 64],
        [13, 70, 1536],
        [32, 100, 4104],
        [37, 7001, 72],
    ];
    for (sizes, dtype) in sizes.into_iter().zip([BF16, BF16, F16].repeat(3)) {
        check(&mut cases, None, dtype, sizes, IS_FULL)?;
    }
    Ok(())
}

/// Whole steps, which Hopper copies in bulk: with and without clusters, with warps that finish their own
/// sums, with several panels for a block, and with more stages than a ring holds.
pub(crate) fn whole_steps_agree<const IS_FULL: bool>() -> Outcome {
    let mut cases = Cases::new(0)?;
    let sizes = [[5, 1, 64], [7, 40, 8256], [32, 17, 2112], [29, 11_001, 64], [17, 17_001, 64]];
    let dtype = if IS_FULL { F16 } else { BF16 };
    sizes.into_iter().try_for_each(|sizes| check(&mut cases, None, dtype, sizes, IS_FULL))
}

pub(crate) fn packed_weights_agree<const ROWS: usize>() -> Outcome {
    let mut cases = Cases::new(ROWS as u64)?;
    for (number, kind) in KINDS.into_iter().enumerate() {
        let dtype = [BF16, F16][ROWS % 2];
        let sizes = [ROWS, cases.pick(&[5, 43, 130]), kind.grain() * cases.pick(&[1, 9, 19])];
        check(&mut cases, Some(kind), dtype, sizes, (number + ROWS / 2).is_multiple_of(2))?;
    }
    Ok(())
}

/// Enough features that a block takes several tiles.
pub(crate) fn tall_weights_agree() -> Outcome {
    let mut cases = Cases::new(1)?;
    for (kind, rows, is_full) in [
        (Some(KINDS[1]), 1, false),
        (Some(KINDS[1]), 16, false),
        (Some(KINDS[1]), 1, true),
        (None, 1, false),
    ] {
        check(&mut cases, kind, BF16, [rows, 14_001, 96], is_full)?;
    }
    Ok(())
}

fn plain<'a>(input: &'a Tensor<'a>, weights: &'a Weights<'a>) -> FewRows<'a> {
    let (norm, gate, bias, activation, addend) = (None, None, None, None, Addend::Nothing);
    FewRows { input, norm, weights, gate, alpha: 1.0, bias, beta: 1.0, addend, activation }
}

/// Each product writes the weights or the input of the next, which may start before it has ended. A
/// replay's last one writes the weights that the next replay's first one loads early.
pub(crate) fn a_chain_reads_nothing_early<const TERMS: usize>() -> Outcome {
    const ROWS: usize = 32;
    let stream = Cases::new(0)?.stream;
    let diagonal = |i: usize| bf16::from_f32(if i.is_multiple_of(TERMS + 1) { 1.0 } else { 0.0 });
    let identity: Vec<_> = (0..TERMS * TERMS).map(diagonal).collect();
    let ones = stream.upload_tensor(&[bf16::ONE; TERMS], &[TERMS])?;
    let unit = stream.upload_tensor(&identity, &[TERMS, TERMS])?;
    let zeroes = || stream.upload_tensor(&vec![bf16::ZERO; ROWS * TERMS], &[ROWS, TERMS]);
    let (mut first, mut second) = (zeroes()?, zeroes()?);
    // Adds 1 to every element of the first square, with them as the input or as the weights.
    let step = |[input, weights]: [&Tensor<'_>; 2], output: &mut TensorMut<'_>| {
        let bias = ones.narrow(0, 0, output.layout().shape()[1])?;
        FewRows { bias: Some(&bias), ..plain(input, &weights.into()) }.run(&stream, output)
    };
    let mut chain = || {
        (0..20).try_for_each(|_| {
            let square = &mut first.as_tensor_mut()?.narrow(1, 0, ROWS)?;
            step([&unit.narrow(0, 0, ROWS)?, &second.as_tensor()], square)?;
            step([&first.as_tensor(), &unit.as_tensor()], &mut second.as_tensor_mut()?)
        })
    };
    chain()?;
    let (graph, ()) = stream.capture(chain)?;
    (0..5).try_for_each(|_| stream.replay(&graph))?;
    for row in stream.download_tensor::<bf16>(&second)?.chunks(TERMS) {
        assert_eq!(row[..ROWS], [bf16::from_f32(240.0); ROWS]);
    }
    Ok(())
}

/// The graph does not write its weights, so its kernel loads them early. A slow product, which lets
/// the next kernel start before it has ended, writes them just before each replay, and so does a copy.
pub(crate) fn a_replay_sees_weights_written_just_before() -> Outcome {
    const SHAPE: [usize; 2] = [16, 512];
    const LONG: usize = 1 << 17;
    let stream = Cases::new(0)?.stream;
    let full = |value: usize, shape: &[usize]| {
        stream.upload_tensor(&vec![bf16::from_f32(value as f32); shape.iter().product()], shape)
    };
    let (zeroes, one_row) = (full(0, &[SHAPE[0], LONG])?, full(0, &[1, LONG])?);
    let (zeroes, repeated) = (zeroes.as_tensor(), &one_row.broadcast(&[SHAPE[1], LONG])?);
    let values: Vec<_> = (1..=20).map(|value| full(value, &SHAPE)).collect::<Result<_>>()?;
    for rows in [1, 32] {
        let (ones, mut weights) = (full(1, &[rows, SHAPE[1]])?, full(0, &SHAPE)?);
        let mut sums = stream.upload_tensor(&vec![0f32; rows * SHAPE[0]], &[rows, SHAPE[0]])?;
        let (graph, ()) = stream.capture(|| {
            FewRows { addend: Addend::Output, ..plain(&ones.as_tensor(), &(&weights).into()) }
                .run(&stream, &mut sums.as_tensor_mut()?)
        })?;
        for (round, value) in values.iter().enumerate() {
            let (value, weights) = (&value.as_tensor(), &mut weights.as_tensor_mut()?);
            match round % 4 {
                3 => copy(&stream, value, weights)?,
                _ => {
                    FewRows { addend: Addend::Residual(value), ..plain(&zeroes, &repeated.into()) }
                        .run(&stream, weights)?
                }
            }
            stream.replay(&graph)?;
        }
        // Weights of an earlier round would give less.
        let total = (1..=values.len()).sum::<usize>() * SHAPE[1];
        assert_eq!(stream.download_tensor::<f32>(&sums)?, vec![total as f32; rows * SHAPE[0]]);
    }
    Ok(())
}
