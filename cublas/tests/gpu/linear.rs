//! Linear layers, in one kernel and in steps, and the products that `Gemm` gives to that kernel.

use cutwater_core::{Activation::*, DType::*, ErrorKind::*, Layout, PlanOptions, TensorBuf, f16};
use cutwater_cublas::Linear;
use cutwater_kernels::{GgufType::*, PackedWeights, Weights};
use cutwater_testing::{
    Outcome, assert_refused,
    reference::{Gguf, LinearRow, Weight},
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

use crate::case::Case;

pub(crate) fn random_layers_agree<const SEED: u64>() -> Outcome {
    let mut cases = Cases::new(SEED)?;
    for _ in 0..12 {
        let leading = cases.pick(&[&[][..], &[1], &[2, 3], &[16], &[70], &[3, 50], &[0]]);
        let (dtype, outputs) = (cases.pick(&[BF16, BF16, F16, F32]), cases.pick(&[1, 40, 600]));
        let kinds = cases.pick(&[[None; 2], [None; 2], [Some(Q4_0); 2], [Some(Q4_K), Some(Q6_K)]]);
        let inputs = if kinds[0].is_some() { 256 } else { cases.pick(&[0, 7, 64, 576]) };
        let shape = [outputs, inputs];
        let mut factors = Vec::new();
        for kind in kinds {
            let (layout, rng) = (cases.layout(dtype, &shape)?, &mut cases.choices.rng);
            let dense = Sample::new(&cases.stream, layout, 0, |_| rng.random_range(-0.1..0.1))?;
            let mut values: Vec<_> = dense.values.iter().map(|&own| Weight::from(own)).collect();
            let packed = kind.map(|kind| {
                let mut bytes = vec![0; outputs * inputs / kind.block_len() * kind.block_bytes()];
                rng.fill(&mut bytes[..]);
                Gguf(&kind.to_string()).tame(&mut bytes);
                values = Gguf(&kind.to_string()).weights(&bytes);
                PackedWeights::from_gguf(&cases.stream, kind, &bytes, shape)
            });
            factors.push((dense, packed.transpose()?, values));
        }
        let weights = |i: usize| match &factors[i] {
            (_, Some(packed), _) => Weights::from(packed),
            (own, ..) => Weights::Dense(own.as_tensor().unwrap()),
        };
        let [of_input, of_output] = [inputs, outputs].map(|last| [leading, &[last]].concat());
        let (input, gains) = (cases.any(dtype, &of_input)?, cases.any(F32, &[inputs])?);
        let (bias, residual) = (cases.any(dtype, &[outputs])?, cases.any(dtype, &of_output)?);
        let mut output = cases.any(if dtype == F16 { F32 } else { dtype }, &of_output)?;
        let [has_norm, has_bias, has_gate, adds, accumulates] = [(); 5].map(|()| cases.once_in(2));
        let (activation, limit) =
            (cases.pick(&[Silu, GeluTanh]), cases.pick(&[usize::MAX, 1 << 17]));

        let (gains_tensor, bias_tensor, residual_tensor) =
            (&gains.as_tensor()?, &bias.as_tensor()?, &residual.as_tensor()?);
        // The lower limit has packed weights dequantized in parts.
        let limit = if kinds[0].is_some() && outputs > 256 && leading.len() < 2 {
            limit
        } else {
            usize::MAX
        };
        let mut layer = Linear::new().options(PlanOptions::new().workspace_limit(limit));
        layer = if has_norm { layer.rms_norm(gains_tensor, 0.5) } else { layer };
        layer = if has_bias { layer.bias(bias_tensor) } else { layer };
        layer = if has_gate { layer.gate(weights(1), activation) } else { layer };
        layer = if adds { layer.residual(residual_tensor) } else { layer };
        layer = layer.accumulate(accumulates);
        let case = format!("{input} by {kinds:?}: {layer:?}");
        layer
            .run(&cases.stream, tensor!(input), weights(0), tensor!(mut output))
            .inspect_err(|_| eprintln!("{case}"))?;

        output.check_some(&cases.stream, &case, 100, |index| {
            let (&feature, place) = index.split_last().unwrap();
            let row: Vec<_> = (0..inputs).map(|i| input.host.at(&[place, &[i]].concat())).collect();
            let row = LinearRow::new(&row, dtype, has_norm.then_some((&gains.values, 0.5)), true);
            let of = |i: usize| &factors[i].2[feature * inputs..][..inputs];
            let added = if accumulates { Some(&output) } else { adds.then_some(&residual) };
            let terms =
                [has_bias.then(|| bias.values[feature]), added.map(|own| own.host.at(index))];
            row.result(of(0), has_gate.then(|| (of(1), activation)), terms, output.layout.dtype())
        })?;
    }
    Ok(())
}

/// With the weights on either side, and every part of the epilogue.
pub(crate) fn thin_products_agree() -> Outcome {
    let mut cases = Cases::new(9)?;
    for (types, [m, n, k]) in [([BF16; 2], [1, 2050, 576]), ([F16, F32], [16, 1030, 1032])] {
        let mut case = Case::linear(&mut cases, types, [m, n, k])?;
        case.check(&cases.stream)?;
        (case.alpha, case.beta, case.activation) = (-0.25, 0.5, Some(Relu));
        case.bias = Some(cases.any(types[1], &[n])?);
        case.check(&cases.stream)?;
        case.residual = Some(cases.any(types[1], &[n])?);
        case.check(&cases.stream)?;
        let mut turned = Case::linear(&mut cases, types, [n, m, k])?;
        turned.bias = Some(cases.any(types[1], &[n, 1])?);
        turned.beta = 2.0;
        turned.check(&cases.stream)?;
    }
    Ok(())
}

/// One row takes our kernel, and the others the steps.
pub(crate) fn a_gate_keeps_products_past_the_inputs_range() -> Outcome {
    const WIDTH: usize = 8192;
    let stream = &Cases::new(0)?.stream;
    let full = |value: f32, rows| {
        stream.upload_tensor(&vec![f16::from_f32(value); rows * WIDTH], &[rows, WIDTH])
    };
    let (weights, gate) = (full(1.0, 64)?, full(2f32.powi(-14), 64)?);
    for rows in [1, 40] {
        let mut output = TensorBuf::alloc(stream, Layout::contiguous(F32, &[rows, 64])?)?;
        let input = full(16.0, rows)?;
        Linear::new().gate(&gate, Relu).run(
            stream,
            &input.as_tensor(),
            &weights,
            &mut output.as_tensor_mut()?,
        )?;
        assert_eq!(stream.download_tensor::<f32>(&output)?, vec![131_072.0 * 8.0; rows * 64]);
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let blank = |dtype, shape: &[usize]| {
        TensorBuf::alloc(&stream, Layout::contiguous(dtype, shape).unwrap()).unwrap()
    };
    let (x, weights, vector) = (blank(BF16, &[2, 8]), blank(BF16, &[5, 8]), blank(BF16, &[6]));
    let (plain, wrong) = (Linear::new(), &vector.as_tensor());
    for (result, kind, word) in [
        (plain.eval(&stream, &vector, &weights), InvalidArgument, "[5, 8]"),
        (plain.eval(&stream, &x, &vector), InvalidArgument, "[outputs, inputs]"),
        (plain.eval(&stream, &x, &blank(F16, &[5, 8])), Unsupported, "must be bf16"),
        (Linear::new().bias(wrong).eval(&stream, &x, &weights), InvalidArgument, "the bias"),
        (Linear::new().rms_norm(wrong, 0.1).eval(&stream, &x, &weights), InvalidArgument, "gains"),
        (Linear::new().residual(wrong).eval(&stream, &x, &weights), InvalidArgument, "[2, 5]"),
        (Linear::new().gate(&x, Silu).eval(&stream, &x, &weights), InvalidArgument, "the gate"),
        (Linear::new().accumulate(true).eval(&stream, &x, &weights), InvalidArgument, "`run`"),
    ] {
        assert_refused(result, kind, &[word]);
    }
    let row = blank(BF16, &[1, 1 << 21]);
    let endless = plain.eval(&stream, &row, &row.broadcast(&[1 << 20, 1 << 21])?);
    assert_refused(endless, Unsupported, &["2^40"]);
    Ok(())
}
