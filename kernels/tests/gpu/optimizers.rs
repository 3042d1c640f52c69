//! AdamW and SGD.

use cutwater_core::{
    DType::{self, *},
    ErrorKind::*,
    Layout, Result, Stream, TensorBuf,
};
use cutwater_kernels::{AdamW, Expr, Generator, Parameter, Sgd, map};
use cutwater_testing::{
    Outcome, assert_refused,
    reference::{Optimizer, Update, clipping},
    round_to,
    sample::{Cases, Sample},
};

const ADAMW: Optimizer = Optimizer::AdamW { betas: [0.9, 0.999], epsilon: 1e-8 };
const RATE: f32 = 0.125;

/// One parameter's tensors.
struct Tensors {
    gradient: Sample,
    /// The weight, and then its moments.
    state: Vec<Sample>,
    copy: Option<Sample>,
    decay: Option<f32>,
    rate_factor: f32,
}

impl Tensors {
    /// Dense, and `skew` elements past aligned addresses.
    fn new(cases: &mut Cases, optimizer: Optimizer, gradient: Sample, skew: usize) -> Result<Self> {
        let dense = |dtype| Layout::contiguous(dtype, gradient.layout.shape());
        let mut state = vec![cases.random(dense(F32)?, skew)?];
        for _ in 0..optimizer.moments() {
            state.push(Sample::new(&cases.stream, dense(F32)?, skew, |_| 0.0)?);
        }
        let copy = cases.pick(&[Some(BF16), Some(BF16), Some(F16), None]);
        let copy = copy.map(|dtype| cases.random(dense(dtype)?, skew)).transpose()?;
        let (decay, rate_factor) =
            (cases.pick(&[None, Some(0.0), Some(0.5)]), cases.pick(&[1.0, 0.25]));
        Ok(Self { gradient, state, copy, decay, rate_factor })
    }

    fn lend(&mut self) -> Result<Parameter<'_>> {
        let output = Sample::as_tensor_mut;
        let gradient = self.gradient.as_tensor()?;
        let parameter = match &mut self.state[..] {
            [weight] => Parameter::new(gradient, output(weight)?, []),
            [weight, mean] => Parameter::new(gradient, output(weight)?, [output(mean)?]),
            [weight, mean, square] => {
                Parameter::new(gradient, output(weight)?, [output(mean)?, output(square)?])
            }
            _ => unreachable!("no optimizer has more moments"),
        };
        let parameter = self.decay.into_iter().fold(parameter, Parameter::weight_decay);
        let copy = self.copy.as_mut().map(output).transpose()?;
        Ok(copy.into_iter().fold(parameter, Parameter::copy).rate_factor(self.rate_factor))
    }

    /// The values of the state, and then of the copy.
    fn read(&self, stream: &Stream) -> Result<Vec<Vec<f64>>> {
        self.state.iter().chain(&self.copy).map(|sample| sample.read(stream)).collect()
    }
}

/// The count of steps, the rate and the norm.
struct Scalars([TensorBuf; 3]);

impl Scalars {
    fn new(stream: &Stream) -> Result<Self> {
        let one = |number: f32| stream.upload_tensor(&[number], &[]);
        Ok(Self([stream.upload_tensor(&[0i64], &[])?, one(RATE)?, one(-1.0)?]))
    }

    fn steps(&self, stream: &Stream) -> Result<i64> {
        Ok(stream.download_tensor(&self.0[0])?[0])
    }

    fn norm(&self, stream: &Stream) -> Result<f32> {
        Ok(stream.download_tensor(&self.0[2])?[0])
    }

    fn step(
        &mut self,
        stream: &Stream,
        adamw: AdamW<'_>,
        parameters: &mut [Parameter<'_>],
    ) -> Result<()> {
        let [steps, rate, norm] = &mut self.0;
        let (steps, norm) = (&mut steps.as_tensor_mut()?, &mut norm.as_tensor_mut()?);
        adamw.run(stream, &rate.as_tensor(), parameters, steps, Some(norm))
    }
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    optimizer: Optimizer,
    most_norm: f32,
    scale: f32,
    loss_scale: Option<f32>,
    /// Without it, the step neither checks the gradients nor reports their norm.
    checks: bool,
}

const PLAIN: Settings = Settings {
    optimizer: ADAMW,
    most_norm: f32::INFINITY,
    scale: 1.0,
    loss_scale: None,
    checks: true,
};

/// Takes a step, and compares all that it leaves with f64.
fn step_and_check(
    stream: &Stream,
    settings: Settings,
    list: &mut [Tensors],
    scalars: &mut Scalars,
) -> Outcome {
    const DECAY: f32 = 0.0625;
    let Settings { optimizer, most_norm, scale, loss_scale, checks } = settings;
    let before = list.iter().map(|own| own.read(stream)).collect::<Result<Vec<_>>>()?;
    let steps_before = scalars.steps(stream)?;

    let divisor = stream.upload_tensor(&[loss_scale.unwrap_or(1.0)], &[1])?;
    let (divisor, [steps, rate, norm]) = (divisor.as_tensor(), &mut scalars.0);
    let (mut steps, rate, mut norm) =
        (steps.as_tensor_mut()?, rate.as_tensor(), norm.as_tensor_mut()?);
    let mut parameters = list.iter_mut().map(Tensors::lend).collect::<Result<Vec<_>>>()?;
    macro_rules! run {
        ($optimizer:expr) => {{
            let it = $optimizer.weight_decay(DECAY).clip(most_norm).gradient_scale(scale);
            let it = if loss_scale.is_some() { it.loss_scale(&divisor) } else { it };
            it.skip_non_finite(checks).run(
                stream,
                &rate,
                &mut parameters,
                &mut steps,
                checks.then_some(&mut norm),
            )?
        }};
    }
    match optimizer {
        Optimizer::AdamW { betas, epsilon } => {
            run!(AdamW::new().betas(betas[0], betas[1]).epsilon(epsilon))
        }
        Optimizer::Sgd { momentum, dampening, nesterov } => {
            run!(Sgd::new().momentum(momentum).dampening(dampening).nesterov(nesterov))
        }
    }
    drop(parameters);

    let squares: f64 = list.iter().flat_map(|own| &own.gradient.values).map(|x| x * x).sum();
    let scale = f64::from(scale) / f64::from(loss_scale.unwrap_or(1.0));
    let ((norm, scale), found) =
        (clipping(squares, scale, most_norm.into()), scalars.norm(stream)?);
    assert!(
        !checks || norm.allows(F32, found.into()),
        "a norm of {found}, not {norm:?}: {settings:?}"
    );
    assert_eq!(
        scalars.steps(stream)?,
        steps_before + i64::from(squares.is_finite()),
        "{settings:?}"
    );
    for (own, before) in list.iter().zip(before) {
        let after = own.read(stream)?;
        if !squares.is_finite() {
            assert!(after == before, "a skipped step changed the tensors of {}", own.gradient);
            continue;
        }
        let (rate, decay) = ((RATE * own.rate_factor).into(), own.decay.unwrap_or(DECAY).into());
        let update = Update { step: steps_before as f64 + 1.0, rate, decay, scale };
        for (at, &gradient) in own.gradient.values.iter().enumerate() {
            let old = [0, 1, 2]
                .map(|place| before[..own.state.len()].get(place).map_or(0.0, |it| it[at]));
            let expected = optimizer.apply(update, gradient, old);
            for (place, expected) in expected.into_iter().enumerate().take(own.state.len()) {
                let actual = after[place][at];
                assert!(
                    expected.allows(F32, actual),
                    "element {at} of tensor {place} is {actual}, not {expected:?}: {}, {update:?}, {settings:?}",
                    own.gradient
                );
            }
            if let Some(copy) = &own.copy {
                assert_eq!(
                    after[own.state.len()][at],
                    round_to(copy.layout.dtype(), after[0][at]),
                    "{at} of {copy}"
                );
            }
        }
    }
    Ok(())
}

/// Lengths on both sides of a pack and of a block's share, each aligned and not, with every type of gradient.
fn mixed_list(cases: &mut Cases, optimizer: Optimizer) -> Result<Vec<Tensors>> {
    let types = [F32, BF16, F16, F64, F8E4M3, F8E5M2, F32].into_iter().cycle();
    let lens = [4096, 8192, 4097, 12_291, 4100, 8191, 0, 1, 3, 4095, 0, 768];
    let all = [0, 1].into_iter().flat_map(|skew| lens.map(|len| (len, skew)));
    let make = |((len, skew), dtype): ((usize, usize), DType)| {
        let own_skew = cases.pick(&[skew, skew, skew, 2 * skew]);
        let gradient = cases.random(Layout::contiguous(dtype, &[len])?, own_skew)?;
        Tensors::new(cases, optimizer, gradient, skew)
    };
    all.zip(types).map(make).collect()
}

pub(crate) fn steps_agree_with_f64() -> Outcome {
    let mut cases = Cases::new(0)?;
    let sgd = |momentum, dampening, nesterov| Optimizer::Sgd { momentum, dampening, nesterov };
    let quick = Optimizer::AdamW { betas: [0.0, 0.5], epsilon: 0.25 };
    for optimizer in
        [ADAMW, quick, sgd(0.9, 0.25, false), sgd(0.5, 0.0, true), sgd(0.0, 0.5, false)]
    {
        let (mut list, mut scalars) =
            (mixed_list(&mut cases, optimizer)?, Scalars::new(&cases.stream)?);
        for settings in [
            Settings { most_norm: 100.0, loss_scale: Some(3.0), ..PLAIN },
            Settings { checks: false, scale: 0.3, ..PLAIN },
            Settings { most_norm: 1e6, ..PLAIN },
        ] {
            step_and_check(
                &cases.stream,
                Settings { optimizer, ..settings },
                &mut list,
                &mut scalars,
            )?;
        }
    }
    Ok(())
}

pub(crate) fn any_layout_agrees_and_a_skipped_step_leaves_it() -> Outcome {
    let (mut cases, shape) = (Cases::new(1)?, [70, 66]);
    let (turned, gaps) = ([1, 70], [67, 1]);
    let mut list = Vec::new();
    for [of_gradient, of_state, of_copy] in
        [[turned; 3], [[66, 1], turned, gaps], [turned, gaps, turned]]
    {
        let gradient = cases.random(Layout::strided(F32, &shape, &of_gradient)?, 0)?;
        let mut own = Tensors::new(&mut cases, ADAMW, gradient, 0)?;
        for sample in &mut own.state {
            *sample =
                Sample::new(&cases.stream, Layout::strided(F32, &shape, &of_state)?, 0, |at| {
                    1.0 + at as f64
                })?;
        }
        own.copy = Some(cases.random(Layout::strided(BF16, &shape, &of_copy)?, 0)?);
        list.push(own);
    }
    let mut scalars = Scalars::new(&cases.stream)?;
    let finite = std::mem::replace(&mut list[0].gradient, cases.of(F32, &shape, &[f64::NAN])?);
    step_and_check(&cases.stream, PLAIN, &mut list, &mut scalars)?;
    list[0].gradient = finite;
    step_and_check(&cases.stream, Settings { most_norm: 1.0, ..PLAIN }, &mut list, &mut scalars)
}

pub(crate) fn one_non_finite_element_skips_the_step() -> Outcome {
    let mut cases = Cases::new(2)?;
    let (mut list, mut scalars) = (mixed_list(&mut cases, ADAMW)?, Scalars::new(&cases.stream)?);
    for (place, special) in
        [(0, f64::INFINITY), (1, f64::NAN), (2, f64::NEG_INFINITY), (14, f64::NAN)]
    {
        let layout = list[place].gradient.layout;
        let spoilt = |at| if at + 1 == layout.extent() { special } else { 1.0 };
        let finite = std::mem::replace(
            &mut list[place].gradient,
            Sample::new(&cases.stream, layout, 0, spoilt)?,
        );
        let most_norm = [f32::INFINITY, 1.0][place % 2];
        step_and_check(&cases.stream, Settings { most_norm, ..PLAIN }, &mut list, &mut scalars)?;
        list[place].gradient = finite;
    }
    // It is still the first.
    step_and_check(&cases.stream, PLAIN, &mut list, &mut scalars)
}

pub(crate) fn the_norm_neither_overflows_nor_vanishes() -> Outcome {
    let mut cases = Cases::new(3)?;
    for (values, scale) in [
        ([3e38, -3.4e38, 1.0], 1.0),
        ([1e25, -3e24, 0.0], 1.0),
        ([1e-30, 0.0, -3e-31], 1.0),
        ([1e-42, 0.0, -3e-44], 1e30),
        ([0.0; 3], 1.0),
    ] {
        let gradient = cases.of(F32, &[10_000], &values)?;
        let (mut list, settings) = (
            [Tensors::new(&mut cases, ADAMW, gradient, 0)?],
            Settings { most_norm: 1.0, scale, ..PLAIN },
        );
        step_and_check(&cases.stream, settings, &mut list, &mut Scalars::new(&cases.stream)?)?;
    }
    Ok(())
}

pub(crate) fn any_number_of_parameters_agrees() -> Outcome {
    let mut cases = Cases::new(4)?;
    for count in [0, 1500] {
        let make = |number: usize| {
            let gradient = cases.random(Layout::contiguous(F32, &[number % 7])?, 0)?;
            Tensors::new(&mut cases, ADAMW, gradient, 0)
        };
        let mut list = (0..count).map(make).collect::<Result<Vec<_>>>()?;
        let settings = Settings { most_norm: 1.0, ..PLAIN };
        step_and_check(&cases.stream, settings, &mut list, &mut Scalars::new(&cases.stream)?)?;
    }
    Ok(())
}

/// Views of the gradients, the weights and the two moments, which each lie in one buffer.
fn views<'a>(flat: &'a mut [TensorBuf; 4], lens: &[usize]) -> Result<Vec<Parameter<'a>>> {
    let [gradients, outputs @ ..] = flat;
    let [weights, means, squares] = outputs.each_mut().map(TensorBuf::as_tensor_mut);
    let (mut rests, mut start, mut all) = ([weights?, means?, squares?], 0, Vec::new());
    for &len in lens {
        let sizes = [len, rests[0].layout().extent() - len];
        let [weights, means, squares] = rests.map(|rest| rest.split(0, sizes));
        let ([weight, weights], [mean, means], [square, squares]) = (weights?, means?, squares?);
        all.push(Parameter::new(gradients.narrow(0, start, len)?, weight, [mean, square]));
        (rests, start) = ([weights, means, squares], start + len);
    }
    Ok(all)
}

/// One run is eager. The other replays a graph on a second stream, and is saved and restored midway.
pub(crate) fn a_graph_of_views_gives_the_bits_of_eager_steps() -> Outcome {
    let cases = Cases::new(5)?;
    let (stream, other) = (&cases.stream, &cases.stream.device().stream()?);
    let lens = [8192, 50_257, 3, 1 << 20, 768];
    let layout = Layout::contiguous(F32, &[lens.iter().sum()])?;
    let new_state = || {
        let zeroes =
            || Result::<_>::Ok(TensorBuf::new(stream.zeros::<f32>(layout.extent())?, layout)?);
        Result::<_>::Ok(([zeroes()?, zeroes()?, zeroes()?, zeroes()?], Scalars::new(stream)?))
    };
    let adamw = AdamW::new().clip(1.0);
    let step = |stream: &Stream, (flat, scalars): &mut ([TensorBuf; 4], Scalars)| {
        let [steps, rate, _] = &mut scalars.0;
        map(stream, 0.1 / (Expr::<f32>::from(&*steps) + 1.0), &mut rate.as_tensor_mut()?)?;
        scalars.step(stream, adamw, &mut views(flat, &lens)?)
    };
    let (mut eager, mut replayed) = (new_state()?, new_state()?);
    let (mut graph, ()) = other.capture(|| step(other, &mut replayed))?;
    for round in 0..6 {
        for (flat, _) in [&mut eager, &mut replayed] {
            Generator::new(stream, round)?.normal(stream, &mut flat[0].as_tensor_mut()?)?;
        }
        step(stream, &mut eager)?;
        other.replay(&graph)?;
        if round == 2 {
            let saved = std::mem::replace(&mut replayed, new_state()?);
            for (from, to) in saved.0.iter().zip(&mut replayed.0) {
                stream.upload_tensor_into(
                    &stream.download_tensor::<f32>(from)?,
                    &mut to.as_tensor_mut()?,
                )?;
            }
            replayed.1.0[0] = stream.upload_tensor(&[saved.1.steps(stream)?], &[])?;
            graph = other.capture(|| step(other, &mut replayed))?.0;
        }
    }
    assert_eq!((replayed.1.steps(stream)?, replayed.1.norm(stream)?), (6, eager.1.norm(stream)?));
    for (place, (a, b)) in eager.0.iter().zip(&replayed.0).enumerate() {
        let values = stream.download_tensor::<f32>(a)?;
        assert!(
            values == stream.download_tensor::<f32>(b)? && !values.contains(&0.0),
            "tensor {place} differs"
        );
    }
    Ok(())
}

/// The gradient reaches the kernels only through their table.
pub(crate) fn listed_tensors_are_ordered_and_kept_alive() -> Outcome {
    const LEN: usize = 1 << 22;
    let cases = Cases::new(6)?;
    let (stream, other) = (&cases.stream, &cases.stream.device().stream()?);
    let new = |value: f32| stream.upload_tensor(&vec![value; LEN], &[LEN]);
    let (mut gradient, mut weight, Scalars([mut steps, rate, _])) =
        (new(0.0)?, new(0.0)?, Scalars::new(stream)?);
    let mut step = |gradient: &TensorBuf, weight: &mut TensorBuf| {
        let parameter = Parameter::new(gradient.as_tensor(), weight.as_tensor_mut()?, []);
        Sgd::new().run(
            stream,
            &rate.as_tensor(),
            &mut [parameter],
            &mut steps.as_tensor_mut()?,
            None,
        )
    };
    let (graph, ()) = stream.capture(|| step(&gradient, &mut weight))?;
    for _ in 0..10 {
        for _ in 0..8 {
            map(other, Expr::<f32>::previous() + 1.0, &mut gradient.as_tensor_mut()?)?;
        }
        step(&gradient, &mut weight)?;
    }
    drop(gradient);
    let _in_its_place = [new(f32::NAN)?, new(f32::NAN)?];
    stream.replay(&graph)?;
    // An eighth of 8, 16 and so on up to 80, and of 80 again.
    assert!(other.download_tensor::<f32>(&weight)?.iter().all(|&weight| weight == -65.0));
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let mut cases = Cases::new(7)?;
    let stream = &cases.stream.clone();
    let mut scalars = Scalars::new(stream)?;
    type Spoil = fn(&mut Tensors, &Cases) -> Result<()>;
    let spoilers: [(Spoil, _, _); 7] = [
        (
            |it, cases| cases.of(I32, &[4], &[0.0]).map(|new| it.gradient = new),
            Unsupported,
            "floating-point",
        ),
        (
            |it, cases| cases.of(F32, &[5], &[0.0]).map(|new| it.gradient = new),
            InvalidArgument,
            "the gradient",
        ),
        (
            |it, cases| cases.of(BF16, &[4], &[0.0]).map(|new| it.state[0] = new),
            Unsupported,
            "the weight",
        ),
        (
            |it, cases| cases.of(F32, &[3], &[0.0]).map(|new| it.state[2] = new),
            InvalidArgument,
            "second moment",
        ),
        (
            |it, cases| cases.of(F32, &[4], &[0.0]).map(|new| it.copy = Some(new)),
            Unsupported,
            "f16 or bf16",
        ),
        (
            |it, cases| cases.of(F16, &[2], &[0.0]).map(|new| it.copy = Some(new)),
            InvalidArgument,
            "the copy",
        ),
        (
            |it, cases| cases.of(F32, &[4], &[0.0]).map(|new| it.state = vec![new]),
            InvalidArgument,
            "give it 2",
        ),
    ];
    for (spoil, kind, word) in spoilers {
        let gradient = cases.of(F32, &[4], &[1.0])?;
        let mut own = Tensors::new(&mut cases, ADAMW, gradient, 0)?;
        spoil(&mut own, &cases)?;
        assert_refused(
            scalars.step(stream, AdamW::new(), &mut [own.lend()?]),
            kind,
            &["parameter 0", word],
        );
    }
    let two = stream.upload_tensor(&[1f32; 2], &[2])?;
    for (adamw, word) in [
        (AdamW::new().betas(0.9, 1.0), "betas"),
        (AdamW::new().epsilon(-1.0), "epsilon"),
        (AdamW::new().weight_decay(f32::NAN), "weight decay"),
        (AdamW::new().clip(0.0), "clip"),
        (AdamW::new().gradient_scale(f32::INFINITY), "scale"),
        (AdamW::new().loss_scale(&two.as_tensor()), "one element"),
    ] {
        assert_refused(scalars.step(stream, adamw, &mut []), InvalidArgument, &[word]);
    }
    assert_eq!(scalars.steps(stream)?, 0);
    let [_, rate, not_steps] = &mut scalars.0;
    let mut run = |sgd: Sgd<'_>| {
        sgd.run(stream, &rate.as_tensor(), &mut [], &mut not_steps.as_tensor_mut()?, None)
    };
    assert_refused(run(Sgd::new().nesterov(true)), InvalidArgument, &["Nesterov"]);
    assert_refused(run(Sgd::new()), Unsupported, &["count of steps", "i64"]);
    Ok(())
}
