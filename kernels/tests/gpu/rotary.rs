//! Rotary embeddings.

use cutwater_core::{DType::*, ErrorKind::*};
use cutwater_kernels::Rotary;
use cutwater_testing::{
    HostTensor, Outcome, assert_refused, indices, reference,
    sample::{Cases, FLOATS, Sample, tensor},
};
use rand::RngExt;

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    let stream = cases.stream.clone();
    for round in 0..24 {
        let (width, pairs) = [(64, 32), (128, 64), (80, 16), (96, 12), (7, 3), (24, 0)][round % 6];
        let shape = [cases.pick(&[1, 3]), cases.pick(&[1, 5]), cases.pick(&[0, 1, 9, 33]), width];
        let (dtype, is_interleaved) = (cases.pick(&FLOATS), cases.once_in(2));
        let (frequency, position) = cases.pick(&[(F32, I32), (F64, I64), (F32, U32)]);
        let layout = cases.layout(frequency, &[pairs])?;
        let frequencies =
            Sample::new(&stream, layout, 1, |i| 5e5f64.powf(-(i as f64) / pairs as f64))?;
        let (rows, most) = (cases.pick(&[1, shape[0]]), cases.pick(&[50.0, 1e6, 16_777_216.0]));
        let layout = cases.layout(position, &[rows, shape[2]])?;
        let positions =
            Sample::new(&stream, layout, 0, |_| cases.rng.random_range(-most / 8.0..most))?;
        let (mut input, mut output) = (cases.any(dtype, &shape)?, cases.any(dtype, &shape)?);

        let (scale, view) = (cases.pick(&[1.0, 1.25]), frequencies.view()?);
        let table = cutwater_core::Tensor::new(&view, frequencies.layout)?;
        let rotary = Rotary::new(&table).interleaved(is_interleaved).scale(scale);
        rotary.run(&stream, tensor!(input), tensor!(positions), tensor!(mut output))?;
        rotary.run_in_place(&stream, tensor!(positions), tensor!(mut input))?;
        let exact = reference::Rotary {
            frequencies: &frequencies.host,
            is_interleaved,
            scale: scale.into(),
        };
        for found in [&output, &input] {
            found.check_some(
                &stream,
                &format!("{pairs} pairs of {input}, interleaved: {is_interleaved}"),
                4000,
                |index| exact.element(&input.host, index, positions.host.at(&[index[0], index[2]])),
            )?;
        }
    }
    Ok(())
}

pub(crate) fn the_gradient_agrees_with_finite_differences() -> Outcome {
    let mut cases = Cases::new(0)?;
    let (stream, shape) = (cases.stream.clone(), [2, 1, 3, 10]);
    let (frequencies, positions) =
        (cases.of(F32, &[4], &[1.0, 0.3, 0.01])?, cases.of(U32, &[3], &[0.0, 5.0, 900.0])?);
    let table = frequencies.as_tensor()?;
    for is_interleaved in [false, true] {
        let (mut upstream, mut gradient) = (cases.any(F32, &shape)?, cases.any(F32, &shape)?);
        let rotary = Rotary::new(&table).interleaved(is_interleaved).scale(1.25);
        rotary.input_gradient(
            &stream,
            tensor!(upstream),
            tensor!(positions),
            tensor!(mut gradient),
        )?;
        rotary.input_gradient_in_place(&stream, tensor!(positions), tensor!(mut upstream))?;

        let exact =
            reference::Rotary { frequencies: &frequencies.host, is_interleaved, scale: 1.25 };
        let layout = cutwater_core::Layout::contiguous(F64, &shape)?;
        let loss = |input: &[f64]| {
            let input = HostTensor::repeating(layout, input.iter().copied());
            let output =
                indices(&shape).map(|at| exact.element(&input, &at, positions.values[at[2]]).value);
            output.zip(&upstream.values).map(|(y, dy)| y * dy).sum()
        };
        for found in [&gradient, &upstream] {
            found.check(&stream, "", |i| {
                (reference::finite_difference(loss, &gradient.values, i), 1e-4)
            })?;
        }
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    for (shape, frequencies, positions, kind, word) in [
        (&[2, 3, 8][..], (F32, 4), (I32, 3), InvalidArgument, "[batch, heads, length, width]"),
        (&[1, 2, 3, 8], (F32, 5), (I32, 3), InvalidArgument, "at most 4"),
        (&[1, 2, 3, 8], (F16, 4), (I32, 3), Unsupported, "f32 or f64"),
        (&[1, 2, 3, 8], (F32, 4), (F32, 3), Unsupported, "i32"),
        (&[1, 2, 3, 8], (F32, 4), (I32, 2), InvalidArgument, "broadcasts to [1, 3]"),
    ] {
        let frequencies = cases.of(frequencies.0, &[frequencies.1], &[1.0])?;
        let positions = cases.of(positions.0, &[positions.1], &[1.0])?;
        let mut input = cases.of(F16, shape, &[1.0])?;
        assert_refused(
            Rotary::new(tensor!(frequencies)).run_in_place(
                &cases.stream,
                tensor!(positions),
                tensor!(mut input),
            ),
            kind,
            &[word],
        );
    }
    Ok(())
}
