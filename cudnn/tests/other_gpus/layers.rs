//! Ordinary layers, and what their plans must be like.

use std::sync::Mutex;

use cutwater_core::{Activation, DType, DType::*, Layout, PlanOptions, Result, Stream, TensorBuf};
use cutwater_cudnn::{Attention, Convolution};
use cutwater_kernels::Generator;
use cutwater_testing::{Outcome, Version};

use crate::described::{Card, EXECUTED, Executed};

/// The name of each plan that was chosen, from the log.
static CHOSEN: Chosen = Chosen(Mutex::new(Vec::new()));

struct Chosen(Mutex<Vec<String>>);

impl log::Log for Chosen {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = record.args().to_string();
        println!("{line}");
        self.0.lock().unwrap().extend(line.split_once(": chose ").map(|(_, name)| name.into()));
    }

    fn flush(&self) {}
}

/// What one call did.
#[derive(Debug)]
struct Planned {
    names: Vec<String>,
    engines: Vec<Executed>,
}

impl Planned {
    fn of(call: Result<()>) -> Result<Self> {
        call.map(|()| Self {
            names: std::mem::take(&mut CHOSEN.0.lock().unwrap()),
            engines: EXECUTED.take(),
        })
    }

    fn is_on_cudnn(&self) -> bool {
        !self.engines.is_empty() && !self.names.iter().any(|name| name == "own kernel")
    }

    fn is_on_tensor_cores(&self) -> bool {
        self.is_on_cudnn() && self.engines.iter().all(|engine| engine.uses_tensor_cores)
    }
}

pub(crate) fn check(stream: &Stream, card: Card, version: Version) -> Outcome {
    log::set_logger(&CHOSEN).map_err(|error| error.to_string())?;
    log::set_max_level(log::LevelFilter::Debug);
    convolutions(stream, card)?;
    winograd(stream, card)?;
    attention(stream, card, version)?;
    Ok(dropout_and_packing(stream, card, version)?)
}

fn convolutions(stream: &Stream, card: Card) -> Result<()> {
    // A stem, a dense layer, a pointwise one, and a vision transformer's patches.
    for ([channels, side, features, taps, stride], dtype, activation) in [
        ([3, 224, 64, 7, 2], F16, Activation::Silu),
        ([64, 56, 64, 3, 1], F32, Activation::Silu),
        ([64, 56, 64, 3, 1], BF16, Activation::Relu),
        ([64, 56, 256, 1, 1], F16, Activation::Relu),
        ([16, 224, 768, 16, 16], F16, Activation::GeluTanh),
    ] {
        let tensor =
            |shape: &[usize]| TensorBuf::alloc(stream, Layout::channels_last(dtype, shape)?);
        let (mut x, mut filter) =
            (tensor(&[32, channels, side, side])?, tensor(&[features, channels, taps, taps])?);
        let bias = TensorBuf::alloc(stream, Layout::contiguous(dtype, &[features])?)?;
        let (bias, plain) = (
            bias.as_tensor(),
            Convolution::new().stride(&[stride]).padding(&[(taps - stride).div_ceil(2)]),
        );
        let mut y = TensorBuf::alloc(stream, plain.output(x.layout(), filter.layout())?)?;
        let mut forward = |layer: Convolution<'_>| {
            Planned::of(layer.run(
                stream,
                &x.as_tensor(),
                &filter.as_tensor(),
                &mut y.as_tensor_mut()?,
            ))
        };
        let (sums, whole) = (forward(plain)?, forward(plain.bias(&bias).activation(activation))?);
        let y = y.as_tensor();
        let of_input = Planned::of(plain.input_gradient(
            stream,
            &filter.as_tensor(),
            &y,
            &mut x.as_tensor_mut()?,
        ))?;
        let of_filter = Planned::of(plain.filter_gradient(
            stream,
            &x.as_tensor(),
            &y,
            &mut filter.as_tensor_mut()?,
        ))?;

        assert!([&sums, &whole, &of_input, &of_filter].iter().all(|planned| planned.is_on_cudnn()));
        let has_tensor_cores = dtype == F16 || dtype == BF16 && card.generation >= 80;
        assert_eq!(
            [&sums, &whole].map(Planned::is_on_tensor_cores),
            [has_tensor_cores; 2],
            "{sums:?}, {whole:?}"
        );
        // With no tensor cores, an engine that is compiled at run time is a depthwise one.
        assert!(has_tensor_cores || !whole.engines[0].is_compiled_at_run_time, "{whole:?}");
        assert!(stride <= 8 || whole.names[0].contains("in steps"), "{whole:?}");
    }
    Ok(())
}

fn winograd(stream: &Stream, card: Card) -> Result<()> {
    let tensor = |shape: &[usize]| TensorBuf::alloc(stream, Layout::contiguous(F32, shape)?);
    let (x, filter) = (tensor(&[32, 256, 14, 14])?, tensor(&[256, 256, 3, 3])?);
    let is_chosen = |is_allowed| -> Result<bool> {
        let layer =
            Convolution::new().padding(&[1]).options(PlanOptions::new().winograd(is_allowed));
        Ok(Planned::of(layer.eval(stream, &x, &filter).map(drop))?.engines[0].is_winograd)
    };
    assert!(!is_chosen(false)?);
    // For the other cards it is not always cuDNN's first choice.
    assert!(is_chosen(true)? || card.generation != 75);
    Ok(())
}

fn attention(stream: &Stream, card: Card, version: Version) -> Result<()> {
    let is_fast =
        card.generation >= 80 && (card.generation != 120 || version >= Version::new(9, 18, 1));
    let expect =
        |planned: &Planned| assert_eq!(planned.is_on_tensor_cores(), is_fast, "{planned:?}");

    let training = Heads::new(BF16, [8, 32, 8], [2048, 2048], [128, 128])?;
    expect(&training.forward(stream)?);
    let gradients = training.gradients(stream)?;
    expect(&gradients);
    // They need more than a sixteenth of a small card.
    assert!(card.memory_gib > 12 || gradients.names[0] == "halves", "{gradients:?}");

    let decoding = Heads::new(BF16, [8, 32, 4], [1, 1000], [128, 128])?;
    // `run` never gives cuDNN so few queries.
    expect(&decoding.for_training(stream)?);
    if card.generation == 100 {
        expect(&Heads::new(BF16, [2, 16, 16], [1024, 1024], [192, 128])?.gradients(stream)?);
    }
    Ok(())
}

/// With dropout, a pass that cuDNN had no engine for would be refused.
fn dropout_and_packing(stream: &Stream, card: Card, version: Version) -> Result<()> {
    let is_fast =
        card.generation >= 80 && (card.generation != 120 || version >= Version::new(9, 18, 1));
    let draw = Generator::new(stream, 1)?.next_draw(stream)?;
    let starts = TensorBuf::alloc(stream, Layout::contiguous(I32, &[9])?)?;
    let (starts, dropping) =
        (starts.as_tensor(), Attention::new().causal(true).dropout(0.1, &draw));
    let packs = is_fast && (90..120).contains(&card.generation);
    for (attention, batch, is_fast) in
        [(dropping, 4, is_fast), (dropping.packed(&starts, 500), 1, packs)]
    {
        let [q, k, v, ..] =
            &Heads::new(BF16, [batch, 8, 2], [1024, 1024], [64, 64])?.tensors(stream)?;
        let [output, log_sums] = &attention.eval_for_training(stream, [q, k, v])?;
        let both = Planned::of(
            attention.eval_gradients(stream, [q, k, v], [output, log_sums], output).map(drop),
        )?;
        assert_eq!(both.engines.len(), if is_fast { 2 } else { 0 }, "{both:?}");
    }
    Ok(())
}

/// The layouts of causal attention's queries, keys, values, output and log sums.
struct Heads([Layout; 5]);

impl Heads {
    fn new(
        dtype: DType,
        [batch, heads, key_heads]: [usize; 3],
        [queries, keys]: [usize; 2],
        [width, value_width]: [usize; 2],
    ) -> Result<Self> {
        let layout =
            |heads, length, width| Layout::contiguous(dtype, &[batch, heads, length, width]);
        Ok(Self([
            layout(heads, queries, width)?,
            layout(key_heads, keys, width)?,
            layout(key_heads, keys, value_width)?,
            layout(heads, queries, value_width)?,
            Layout::contiguous(F32, &[batch, heads, queries])?,
        ]))
    }

    fn tensors(&self, stream: &Stream) -> Result<[TensorBuf; 5]> {
        let [q, k, v, output, log_sums] = self.0.map(|layout| TensorBuf::alloc(stream, layout));
        Ok([q?, k?, v?, output?, log_sums?])
    }

    fn forward(&self, stream: &Stream) -> Result<Planned> {
        let [q, k, v, mut output, _] = self.tensors(stream)?;
        let [q, k, v] = [&q, &k, &v].map(TensorBuf::as_tensor);
        // Without the option, a first call would not reach cuDNN.
        let options = PlanOptions::new().repeatable(true);
        Planned::of(Attention::new().causal(true).options(options).run(
            stream,
            [&q, &k, &v],
            &mut output.as_tensor_mut()?,
        ))
    }

    fn for_training(&self, stream: &Stream) -> Result<Planned> {
        let [q, k, v, ..] = self.tensors(stream)?;
        Planned::of(Attention::new().causal(true).eval_for_training(stream, [&q, &k, &v]).map(drop))
    }

    fn gradients(&self, stream: &Stream) -> Result<Planned> {
        let (given, [mut of_q, mut of_k, mut of_v, ..]) =
            (self.tensors(stream)?, self.tensors(stream)?);
        let [q, k, v, output, log_sums] = &given.each_ref().map(TensorBuf::as_tensor);
        let gradients =
            (&mut of_q.as_tensor_mut()?, &mut of_k.as_tensor_mut()?, &mut of_v.as_tensor_mut()?);
        Planned::of(Attention::new().causal(true).gradients(
            stream,
            [q, k, v],
            [output, log_sums],
            output,
            gradients,
        ))
    }
}
