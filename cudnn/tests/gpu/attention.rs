//! Attention and its gradients.

use std::{env, process::Command, thread};

use cutwater_core::{
    DType, DType::*, Device, ErrorKind::InvalidArgument, Layout, PlanOptions, Result, Stream, bf16,
};
use cutwater_cudnn::Attention;
use cutwater_testing::{
    Expected, HostTensor, Outcome, assert_refused, indices, reference,
    sample::{Cases, Sample},
    tensor,
};

struct Case {
    inputs: [Sample; 3],
    /// Its layout is the output's too.
    output_gradient: Sample,
    exact: reference::Attention,
    attention: Attention<'static>,
}

impl Case {
    /// The sizes are the batch, the heads, the key heads, both lengths and both widths.
    fn new(cases: &mut Cases, dtype: DType, sizes: [usize; 7], is_causal: bool) -> Result<Self> {
        let [batch, heads, key_heads, queries, keys, width, value_width] = sizes;
        let mut sample = |heads, length, width| {
            let layout = match cases.pick(&[0, 0, 0, 1, 1, 1, 2]) {
                0 => Layout::contiguous(dtype, &[batch, heads, length, width])?,
                1 => Layout::contiguous(dtype, &[batch, length, heads, width])?
                    .permute(&[0, 2, 1, 3])?,
                _ => return cases.any(dtype, &[batch, heads, length, width]),
            };
            cases.random(layout, 0)
        };
        let inputs = [
            sample(heads, queries, width)?,
            sample(key_heads, keys, width)?,
            sample(key_heads, keys, value_width)?,
        ];
        let output_gradient = sample(heads, queries, value_width)?;
        let (attention, usual) =
            (Attention::new().causal(is_causal), (width.max(1) as f32).sqrt().recip());
        let (attention, scale) =
            cases.pick(&[(attention, usual), (attention.scale(usual / 4.0), usual / 4.0)]);
        Ok(Self {
            inputs,
            output_gradient,
            exact: reference::Attention { is_causal, scale: scale.into() },
            attention,
        })
    }

    fn random(cases: &mut Cases, key_lengths: &[usize]) -> Result<Self> {
        let (key_heads, keys, width) =
            (cases.pick(&[1, 2]), cases.pick(key_lengths), cases.pick(&[8, 20, 64, 64, 128]));
        let [batch, group, queries, value_width] =
            [&[1, 2][..], &[1, 1, 3], &[keys, keys, keys, 1, 7, 130], &[width, width, width, 32]]
                .map(|it| cases.pick(it));
        let (dtype, is_causal) = (cases.pick(&[F16, BF16]), queries <= keys && !cases.once_in(3));
        Self::new(
            cases,
            dtype,
            [batch, key_heads * group, key_heads, queries, keys, width, value_width],
            is_causal,
        )
    }

    fn hosts(&self) -> [&HostTensor; 3] {
        self.inputs.each_ref().map(|input| &input.host)
    }

    fn blank_output(&self, stream: &Stream) -> Result<Sample> {
        Sample::blank(stream, self.output_gradient.layout, 0)
    }

    fn run(&self, stream: &Stream, output: &mut Sample) -> Result<()> {
        let [q, k, v] = &self.inputs;
        let outcome =
            self.attention.run(stream, [tensor!(q), tensor!(k), tensor!(v)], tensor!(mut output));
        outcome.inspect_err(|error| assert_eq!(error.kind(), InvalidArgument, "{error}: {self}"))
    }

    fn verify(&self, stream: &Stream, output: &Sample) -> Result<()> {
        output.check_some(stream, &self.to_string(), 100, |index| {
            self.exact.output(self.hosts(), index)
        })
    }

    fn check(&self, stream: &Stream) -> Result<()> {
        let mut output = self.blank_output(stream)?;
        self.run(stream, &mut output)?;
        self.verify(stream, &output)
    }

    fn gradients(&self, stream: &Stream) -> Result<[Sample; 3]> {
        let ([q, k, v], mut output) = (&self.inputs, self.blank_output(stream)?);
        let mut log_sums =
            Sample::blank(stream, Layout::contiguous(F32, &q.layout.shape()[..3])?, 0)?;
        self.attention
            .run_for_training(
                stream,
                [tensor!(q), tensor!(k), tensor!(v)],
                tensor!(mut output),
                tensor!(mut log_sums),
            )
            .inspect_err(|_| eprintln!("{self}"))?;
        self.verify(stream, &output)?;
        log_sums.check_some(stream, &self.to_string(), 50, |at| Expected {
            value: self.exact.weights(self.hosts(), [at[0], at[1], at[2]]).1,
            slack: 1e-3,
        })?;
        let [of_q, of_k, of_v] = [q, k, v].map(|input| Sample::blank(stream, input.layout, 0));
        let (mut of_q, mut of_k, mut of_v) = (of_q?, of_k?, of_v?);
        self.attention
            .gradients(
                stream,
                [tensor!(q), tensor!(k), tensor!(v)],
                [tensor!(output), tensor!(log_sums)],
                tensor!(self.output_gradient),
                (tensor!(mut of_q), tensor!(mut of_k), tensor!(mut of_v)),
            )
            .inspect_err(|_| eprintln!("{self}"))?;
        Ok([of_q, of_k, of_v])
    }

    /// The slope of the output's product with its gradient, by central differences in f64.
    fn slope(&self, input: usize, at: &[usize]) -> f64 {
        const STEP: f64 = 1e-4;
        let own = &self.inputs[input];
        let layout = Layout::contiguous(F64, own.layout.shape()).unwrap();
        let number: usize = at.iter().zip(layout.strides()).map(|(at, stride)| at * stride).sum();
        let loss = |step: f64| {
            let moved = own
                .values
                .iter()
                .enumerate()
                .map(|(it, value)| value + if it == number { step } else { 0.0 });
            let moved = HostTensor { layout, bytes: moved.flat_map(f64::to_le_bytes).collect() };
            let (mut inputs, upstream) = (self.hosts(), &self.output_gradient.host);
            inputs[input] = &moved;
            // Only the rows that depend on the element.
            let depends = |row: &Vec<usize>| match input {
                0 => row[..] == at[1..3],
                _ => reference::Attention::key_head(inputs, row[0]) == at[1],
            };
            let of_row = |row: Vec<usize>| {
                let (weights, _) = self.exact.weights(inputs, [at[0], row[0], row[1]]);
                let key_head = reference::Attention::key_head(inputs, row[0]);
                let term = |key, i| {
                    inputs[2].at(&[at[0], key_head, key, i])
                        * upstream.at(&[at[0], row[0], row[1], i])
                };
                let of_key = |(key, weight): (usize, &f64)| {
                    weight * (0..upstream.shape()[3]).map(|i| term(key, i)).sum::<f64>()
                };
                weights.iter().enumerate().map(of_key).sum::<f64>()
            };
            indices(&upstream.shape()[1..3]).filter(depends).map(of_row).sum::<f64>()
        };
        (loss(STEP) - loss(-STEP)) / (2.0 * STEP)
    }

    /// Several 16-bit roundings meet in sums of both signs, so the slack follows the largest element.
    fn check_gradients(&self, stream: &Stream) -> Result<()> {
        for (input, gradient) in self.gradients(stream)?.iter().enumerate() {
            let largest =
                gradient.read(stream)?.into_iter().fold(1f64, |most, it| most.max(it.abs()));
            let slack = 2.0
                * Expected { value: largest, slack: 0.0 }.rounded(gradient.layout.dtype()).slack;
            let case = format!("gradient {input} of {self}");
            gradient.check_some(stream, &case, [24, 5, 5][input], |at| Expected {
                value: self.slope(input, at),
                slack,
            })?;
        }
        Ok(())
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [q, k, v] = &self.inputs;
        write!(f, "{q}, {k} and {v} into {}, {:?}", self.output_gradient, self.exact)
    }
}

pub(crate) fn random_attention_agrees<const SEED: u64>() -> Outcome {
    let mut cases = Cases::new(SEED)?;
    for _ in 0..8 {
        let mut case = Case::random(&mut cases, &[1, 5, 64, 100, 257, 1000])?;
        case.check(&cases.stream)?;
        // With this option cuDNN takes even the first call, unless it has only a few queries.
        case.attention = case.attention.options(PlanOptions::new().repeatable(true));
        case.check(&cases.stream)?;
    }
    Ok(())
}

/// Its calls go to our kernel at first, and to cuDNN in the end.
pub(crate) fn a_shape_agrees_however_often_it_repeats() -> Outcome {
    let mut cases = Cases::new(4)?;
    let case = Case::new(&mut cases, BF16, [1, 2, 1, 96, 96, 64, 64], true)?;
    case.check(&cases.stream)?;
    let mut output = case.blank_output(&cases.stream)?;
    (0..8200).try_for_each(|_| case.run(&cases.stream, &mut output))?;
    Ok(case.check(&cases.stream)?)
}

fn random_gradients(seed: u64, key_lengths: &[usize]) -> Outcome {
    let mut cases = Cases::new(seed)?;
    for _ in 0..4 {
        Case::random(&mut cases, key_lengths)?.check_gradients(&cases.stream)?;
    }
    Ok(())
}

pub(crate) fn gradients_agree_with_finite_differences<const SEED: u64>() -> Outcome {
    random_gradients(10 + SEED, &[128])
}

pub(crate) fn gradients_agree_at_any_length<const SEED: u64>() -> Outcome {
    random_gradients(20 + SEED, &[2, 33, 64, 150])
}

pub(crate) fn repeatable_gradients_have_the_same_bits() -> Outcome {
    let mut cases = Cases::new(1)?;
    let mut case = Case::new(&mut cases, BF16, [2, 4, 2, 512, 512, 16, 16], true)?;
    case.attention = case.attention.options(PlanOptions::new().repeatable(true));
    case.check_gradients(&cases.stream)?;
    let read = || {
        case.gradients(&cases.stream)?
            .iter()
            .map(|it| it.read(&cases.stream))
            .collect::<Result<Vec<_>>>()
    };
    let first = read()?;
    for _ in 0..5 {
        assert!(read()? == first);
    }
    Ok(())
}

pub(crate) fn threads_and_captures_share_a_tuned_plan() -> Outcome {
    let mut cases = Cases::new(2)?;
    let mut case = Case::new(&mut cases, F16, [2, 4, 2, 200, 300, 64, 64], true)?;
    case.attention = case.attention.options(PlanOptions::new().autotune(true));
    let work = || {
        let stream = cases.stream.device().stream()?;
        case.check(&stream)?;
        let mut output = case.blank_output(&stream)?;
        stream.replay(&stream.capture(|| case.run(&stream, &mut output))?.0)?;
        case.verify(&stream, &output)
    };
    thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(|| work().unwrap()))));
    Ok(())
}

/// What the process of the next test does. With equal values, each result is that value.
pub(crate) fn attend_in_this_process() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let x = stream.upload_tensor(&[bf16::ONE; 128 * 64], &[1, 1, 128, 64])?;
    let output = Attention::new().eval(&stream, [&x; 3])?;
    assert_eq!(stream.download_tensor::<bf16>(&output)?, [bf16::ONE; 128 * 64]);
    Ok(())
}

/// The JIT refuses a relative folder.
pub(crate) fn plain_attention_needs_no_cache_folder() -> Outcome {
    let mut child = Command::new(env::current_exe()?);
    let output = child.arg("--attend").env("CUTWATER_CACHE", "relative").output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub(crate) fn empty_attention_succeeds_and_a_bad_scale_does_not() -> Outcome {
    let mut cases = Cases::new(3)?;
    for sizes in [
        [0, 2, 1, 3, 4, 8, 8],
        [1, 2, 1, 0, 4, 8, 8],
        [1, 2, 1, 3, 0, 8, 8],
        [1, 2, 1, 3, 128, 0, 8],
        [1, 2, 1, 3, 128, 8, 0],
    ] {
        let mut case = Case::new(&mut cases, BF16, sizes, false)?;
        case.check(&cases.stream)?;
        case.check_gradients(&cases.stream)?;
        case.attention = case.attention.scale(f32::NAN);
        assert_refused(case.check(&cases.stream), InvalidArgument, &["scale", "NaN"]);
    }
    Ok(())
}
