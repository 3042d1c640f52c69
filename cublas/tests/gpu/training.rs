//! The products for training.

use cutwater_core::{
    Activation, Activation::*, DType, DType::*, ErrorKind::*, Layout, PlanOptions, Result,
    TensorBuf, bf16,
};
use cutwater_cublas::Gemm;
use cutwater_kernels::{Expr, Generator, Reduction, eval_map_reduce};
use cutwater_testing::{
    Expected, Outcome, assert_refused, random, reference,
    sample::{Cases, Sample},
    tensor,
};

/// A layer's three products.
struct Layer {
    dtype: DType,
    sizes: [usize; 3],
    activation: Activation,
    /// Whether the tensors have any layout, and not those of a model.
    is_awkward: bool,
    /// Whether a usual B is dense along k.
    is_transposed: bool,
    alpha: f64,
    beta: f64,
    options: PlanOptions,
}

impl Layer {
    fn usual(dtype: DType, sizes: [usize; 3]) -> Self {
        let (activation, options) = (GeluTanh, PlanOptions::new());
        Self {
            dtype,
            sizes,
            activation,
            is_awkward: false,
            is_transposed: false,
            alpha: 1.0,
            beta: 0.0,
            options,
        }
    }

    fn sample(&self, cases: &mut Cases, dtype: DType, shape: &[usize]) -> Result<Sample> {
        match self.is_awkward {
            true => cases.any(dtype, shape),
            false => cases.random(Layout::contiguous(dtype, shape)?, 0),
        }
    }

    fn gemm<'a>(&self) -> Gemm<'a> {
        Gemm::new().alpha(self.alpha).beta(self.beta).options(self.options)
    }

    /// Returns all that the products wrote.
    fn check(&self, seed: u64) -> Result<Vec<Vec<f64>>> {
        let Self { dtype, sizes: [m, n, k], activation, is_awkward, alpha, beta, .. } = *self;
        let case = format!("{m}×{n}×{k}, {activation}, alpha {alpha}, beta {beta}, {is_awkward}");
        let (cases, wide) = (&mut Cases::new(seed)?, if dtype == F64 { F64 } else { F32 });
        let b = match self.is_transposed {
            true => cases.random(Layout::contiguous(dtype, &[n, k])?.permute(&[1, 0])?, 0)?,
            false => self.sample(cases, dtype, &[k, n])?,
        };
        let mut new = |dtype, shape: &[usize]| self.sample(cases, dtype, shape);
        let (a, bias) = (new(dtype, &[m, k])?, new(dtype, &[n])?);
        let (mut output, mut kept) = (new(dtype, &[m, n])?, new(dtype, &[m, n])?);
        let (given, mut gradient) = (new(dtype, &[m, n])?, new(dtype, &[m, n])?);
        let (mut of_weight, mut sums) = (new(wide, &[n, k])?, [new(wide, &[n])?, new(wide, &[n])?]);
        let stream = &cases.stream;

        // Small sums, which the activation bends.
        let (small, bias_tensor) = (alpha / 8.0 / (k.max(1) as f64).sqrt(), bias.as_tensor()?);
        let layer = self.gemm().alpha(small).bias(&bias_tensor).activation(activation);
        layer.run_for_training(
            stream,
            tensor!(a),
            tensor!(b),
            tensor!(mut output),
            tensor!(mut kept),
        )?;
        let before = |at: &[usize]| {
            let sum = reference::gemm(&a.host, &b.host, at).times(small);
            let terms = [beta * output.host.at(at), bias.host.at(at)];
            sum.plus_rounding(terms.map(Some), dtype)
        };
        kept.check_some(stream, &format!("kept, {case}"), 300, before)?;
        output
            .check_some(stream, &case, 300, |at| before(at).activated(Some(activation), dtype))?;

        self.gemm().activation(activation).activation_gradient(
            stream,
            tensor!(a),
            tensor!(b),
            tensor!(given),
            tensor!(mut gradient),
            Some(tensor!(mut sums[0])),
        )?;
        let through = |at: &[usize]| {
            let sum = reference::gemm(&a.host, &b.host, at).times(alpha);
            sum.through(activation, given.host.at(at), dtype)
        };
        gradient.check_some(stream, &format!("activation's gradient, {case}"), 300, through)?;
        sums[0].check_some(stream, &format!("its sums, {case}"), 8, |at| {
            let terms = (0..m).map(|row| through(&[row, at[0]]).rounded(dtype));
            Expected::sum_of(terms).plus(beta * sums[0].host.at(at))
        })?;

        let (upstream, input) = (given.as_tensor()?, a.as_tensor()?);
        let [_, of_bias] = &mut sums;
        self.gemm().parameter_gradients(
            stream,
            &input,
            &upstream,
            tensor!(mut of_weight),
            tensor!(mut of_bias),
        )?;
        for (sample, name) in [(&of_weight, "weight"), (&*of_bias, "bias")] {
            sample.check_some(stream, &format!("{name}'s gradient, {case}"), 200, |at| {
                let input = |row| at.get(1).map_or(1.0, |&column| a.host.at(&[row, column]));
                let sum: Expected =
                    (0..m).map(|row| given.host.at(&[row, at[0]]) * input(row)).collect();
                sum.times(alpha).plus(beta * sample.host.at(at))
            })?;
        }
        [&output, &kept, &gradient, &of_weight, &sums[0], &sums[1]]
            .map(|own| own.read(stream))
            .into_iter()
            .collect()
    }
}

pub(crate) fn a_models_layers_agree() -> Outcome {
    for (dtype, sizes) in [(BF16, [520, 776, 136]), (F16, [256, 128, 64]), (F32, [70, 132, 24])] {
        let layer = Layer::usual(dtype, sizes);
        layer.check(1)?;
        Layer { is_transposed: true, ..layer }.check(4)?;
        Layer { alpha: -0.5, beta: 1.0, ..layer }.check(2)?;
    }
    let options = PlanOptions::new().autotune(true);
    Layer { options, ..Layer::usual(BF16, [512, 256, 128]) }.check(3)?;
    Ok(())
}

/// On Hopper these run on our own product, each of whose blocks then has several tiles, some of
/// them partial. Every element is compared with what a plain product and a map give.
pub(crate) fn large_layers_agree_with_their_steps() -> Outcome {
    let stream = &Cases::new(0)?.stream;
    let mut generator = Generator::new(stream, 1)?;
    for (dtype, activation, [m, n, k], is_transposed) in [
        (BF16, GeluTanh, [4096, 3072, 768], true),
        (BF16, GeluTanh, [4500, 2120, 8], false),
        (F16, Silu, [250, 67_000, 200], true),
        (BF16, Gelu, [67_001, 120, 328], false),
        (F16, Relu, [3000, 3000, 64], false),
    ] {
        let mut new =
            |shape: &[usize]| generator.eval_normal(stream, Layout::contiguous(dtype, shape)?);
        let (a, bias, stored) =
            (new(&[m, k])?, new(&[n])?, new(&if is_transposed { [n, k] } else { [k, n] })?);
        let (b, bias) =
            (if is_transposed { stored.t()? } else { stored.as_tensor() }, bias.as_tensor());
        let agree =
            |name: &str, actual: &TensorBuf, exact: Expr<'_, f32>, slack: f32| -> Result<()> {
                let is_near = (&exact - actual).abs().le(exact.abs() / 64.0 + slack);
                let axes: Vec<_> = (0..actual.layout().shape().len()).collect();
                let wrong = eval_map_reduce(stream, Reduction::Sum, !is_near, &axes)?;
                assert_eq!(stream.download_tensor::<i64>(&wrong)?, [0], "{name} of {m}×{n}×{k}");
                Ok(())
            };
        let plain = Gemm::new().alpha((k as f64).sqrt().recip());
        let mut sums = TensorBuf::alloc(stream, Layout::contiguous(F32, &[m, n])?)?;
        plain.run(stream, &a.as_tensor(), &b, &mut sums.as_tensor_mut()?)?;

        let layer = plain.activation(activation);
        let [output, kept] = layer.bias(&bias).eval_for_training(stream, &a, &b)?;
        let x = Expr::<f32>::from(&kept);
        let (forward, backward) = match activation {
            Relu => (x.clone().relu(), x.relu_gradient(&sums)),
            Gelu => (x.clone().gelu(), x.gelu_gradient(&sums)),
            Silu => (x.clone().silu(), x.silu_gradient(&sums)),
            _ => (x.clone().gelu_tanh(), x.gelu_tanh_gradient(&sums)),
        };
        agree("what is kept", &kept, Expr::from(&sums) + &bias, 0.02)?;
        agree("the output", &output, forward, 0.005)?;

        let (mut gradient, mut of_bias) =
            (output, TensorBuf::alloc(stream, Layout::contiguous(F32, &[n])?)?);
        let (written, of_rows) = (&mut gradient.as_tensor_mut()?, &mut of_bias.as_tensor_mut()?);
        layer.activation_gradient(
            stream,
            &a.as_tensor(),
            &b,
            &kept.as_tensor(),
            written,
            Some(of_rows),
        )?;
        let exact = eval_map_reduce(stream, Reduction::Sum, backward.clone(), &[0])?;
        agree("the gradient", &gradient, backward, 0.01)?;
        agree("its sums", &of_bias, Expr::from(&exact.reshape(&[n])?), (m as f32).sqrt() / 100.0)?;
    }
    Ok(())
}

pub(crate) fn random_layers_agree<const SEED: u64>() -> Outcome {
    let mut cases = Cases::new(SEED)?;
    for activation in [Relu, Gelu, GeluTanh, Silu] {
        let sizes = [(); 3].map(|()| cases.pick(&[0, 1, 7, 24, 64, 72, 129, 136]));
        let usual = Layer::usual(cases.pick(&[BF16, F16, F32, F64]), sizes);
        let (beta, is_awkward) = (cases.pick(&[0.0, 1.0, -0.5]), cases.once_in(2));
        Layer { activation, is_awkward, beta, ..usual }.check(SEED)?;
    }
    Ok(())
}

pub(crate) fn repeatable_layers_have_the_same_bits() -> Outcome {
    // Many rows, so that the weight's gradient is summed in parts.
    let options = PlanOptions::new().repeatable(true);
    let layer = Layer { options, ..Layer::usual(BF16, [4096, 64, 32]) };
    assert!(layer.check(1)? == layer.check(1)?);
    Ok(())
}

/// Two layers in f64, whose loss is their output's product with a fixed gradient.
pub(crate) fn gradients_agree_with_finite_differences() -> Outcome {
    const SHAPES: [&[usize]; 5] = [&[6, 4], &[6], &[5, 4], &[3, 6], &[5, 3]];
    let stream = &Cases::new(0)?.stream;
    let values = [0, 1, 2, 3, 4].map(|place| {
        let values = random::<f32>(place as u64, SHAPES[place].iter().product());
        values.into_iter().map(f64::from).collect::<Vec<_>>()
    });
    let upload = |place: usize| stream.upload_tensor(&values[place], SHAPES[place]);
    let (x, down, upstream) = (upload(2)?, upload(3)?, upload(4)?);
    for activation in [Relu, Gelu, GeluTanh, Silu] {
        let layer = Gemm::new().activation(activation);
        let forward = |parameters: [&[f64]; 2]| -> Result<(f64, TensorBuf)> {
            let [up, bias] = [0, 1].map(|own| stream.upload_tensor(parameters[own], SHAPES[own]));
            let [hidden, kept] =
                layer.bias(&bias?.as_tensor()).eval_for_training(stream, &x, &up?.t()?)?;
            let y: Vec<f64> =
                stream.download_tensor(&Gemm::new().eval(stream, &hidden, &down.t()?)?)?;
            Ok((y.iter().zip(&values[4]).map(|(y, upstream)| y * upstream).sum(), kept))
        };
        let (_, kept) = forward([&values[0], &values[1]])?;
        let of_kept = layer.eval_activation_gradient(stream, &upstream, &down, &kept)?;
        for (place, gradient) in
            Gemm::new().eval_parameter_gradients(stream, &x, &of_kept)?.iter().enumerate()
        {
            for (number, actual) in stream.download_tensor::<f64>(gradient)?.into_iter().enumerate()
            {
                let loss = |step: f64| {
                    let mut moved = values.clone();
                    moved[place][number] += step;
                    forward([&moved[0], &moved[1]]).map(|(loss, _)| loss)
                };
                let slope = (loss(1e-6)? - loss(-1e-6)?) / 2e-6;
                assert!(
                    (actual - slope).abs() < 1e-7,
                    "{activation}, {place}, {number}: {actual}, not {slope}"
                );
            }
        }
    }
    Ok(())
}

pub(crate) fn vast_values_before_the_activation_give_finite_results() -> Outcome {
    let cases = Cases::new(0)?;
    let (a, b) = (cases.of(BF16, &[1536, 128], &[1.0])?, cases.of(BF16, &[128, 1408], &[1.0])?);
    let given = [3e38, -3e38, 1e20, -1e20, 1e13, 300.0, -300.0, 9.0, -9.0, 3.0, -1.5, 1e-30, 0.0];
    let (given, mut gradient) =
        (cases.of(BF16, &[1536, 1408], &given)?, cases.of(BF16, &[1536, 1408], &[0.0])?);
    let stream = &cases.stream;
    for activation in [Gelu, GeluTanh, Silu] {
        let layer = Gemm::new().activation(activation);
        let bias = cases.of(BF16, &[1408], &[f64::NEG_INFINITY])?;
        let [output, _] = layer.bias(&bias.as_tensor()?).eval_for_training(
            stream,
            &a.as_tensor()?,
            &b.as_tensor()?,
        )?;
        let output = stream.download_tensor::<bf16>(&output)?;
        assert!(
            output.iter().all(|&value| value == bf16::ZERO),
            "{activation} of −∞ is {}",
            output[0]
        );
        layer.activation_gradient(
            stream,
            tensor!(a),
            tensor!(b),
            tensor!(given),
            tensor!(mut gradient),
            None,
        )?;
        gradient.check_some(stream, &activation.to_string(), 500, |at| {
            Expected::exactly(128.0).through(activation, given.host.at(at), BF16)
        })?;
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let new = |dtype, shape: &[usize]| cases.of(dtype, shape, &[1.0]);
    let (square, wide, bytes) = (new(BF16, &[4, 4])?, new(BF16, &[4, 5])?, new(I8, &[4, 4])?);
    let (square, wide, bytes) = (&square.as_tensor()?, &wide.as_tensor()?, &bytes.as_tensor()?);
    let (mut output, mut short) = (new(BF16, &[4, 4])?, new(F32, &[3])?);
    let (stream, gelu) = (&cases.stream, Gemm::new().activation(Gelu));
    let refused = |gemm: Gemm<'_>, given, kind, words: &[&str]| {
        assert_refused(gemm.eval_activation_gradient(stream, square, square, given), kind, words)
    };
    refused(Gemm::new(), square, InvalidArgument, &["no activation"]);
    refused(gelu, wide, InvalidArgument, &["before the activation", "[4, 4]"]);
    refused(gelu, bytes, Unsupported, &["before the activation", "bf16"]);
    refused(gelu.beta(1.0), square, InvalidArgument, &["beta"]);
    refused(gelu.bias(square), square, InvalidArgument, &["bias"]);
    let kept =
        gelu.run_for_training(stream, square, square, tensor!(mut output), tensor!(mut short));
    assert_refused(kept, InvalidArgument, &["before the activation", "[4, 4]"]);
    let sums = Gemm::new().parameter_gradients(
        stream,
        square,
        square,
        tensor!(mut output),
        tensor!(mut short),
    );
    assert_refused(sums, InvalidArgument, &["the bias's gradient", "[4]"]);
    assert_refused(
        gelu.eval_parameter_gradients(stream, square, square),
        InvalidArgument,
        &["gelu"],
    );
    let uneven = Gemm::new().eval_parameter_gradients(stream, square, &wide.t()?);
    assert_refused(uneven, InvalidArgument, &["[4, 4]", "[5, 4]"]);
    let mut wider = new(F32, &[4, 4])?;
    let coarse =
        gelu.run_for_training(stream, square, square, tensor!(mut wider), tensor!(mut output));
    assert_refused(coarse, Unsupported, &["bf16", "f32", "wider"]);
    assert!(output.read(stream)?.iter().all(|&value| value == 1.0));
    Ok(())
}
