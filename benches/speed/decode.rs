//! The example's Llama as a benchmark: one greedy step, on seeded weights and a seeded cache.

use std::{
    env, fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use cutwater::{
    DType, Graph, Layout, Stream, bf16, f16,
    kernels::{Generator, GgufType, Sampler, eval_copy},
};
use cutwater_llama::{
    Outcome,
    config::{Config, Weight, frequencies},
    model::Model,
    weights::{Array, Encoding},
};
use cutwater_testing::random;

/// The variable that sets the sizes, and those of Llama 3.2 1B with 1,024 keys.
const SHAPE: [&str; 2] = ["DECODE_SHAPE", "16,2048,32,8,8192,128256,1024"];
/// The standard deviation of the weights.
const SPREAD: f32 = 0.02;
const BF16: Encoding = Encoding::Float(DType::BF16);

#[derive(Clone)]
pub struct Case {
    pub row: &'static str,
    pub batch: usize,
    /// That of every matrix.
    pub encoding: Encoding,
    pub config: Config,
}

/// The first is `decode-1`. Each sequence has the configuration's whole context.
pub fn cases() -> Outcome<Vec<Case>> {
    let wanted = "layers, width, heads, key heads, MLP width, vocabulary and keys";
    let [layers, width, heads, key_heads, mlp_width, vocabulary, context] =
        sizes_from(SHAPE, wanted)?;
    let config = Config {
        layers,
        width,
        heads,
        key_heads,
        head_width: width / heads,
        mlp_width,
        vocabulary,
        context,
        epsilon: 1e-5,
        is_tied: true,
        frequencies: frequencies(5e5, width / heads).map(|frequency| frequency as f32).collect(),
        is_interleaved: false,
    };
    let [q4_0, q4_k] = [GgufType::Q4_0, GgufType::Q4_K].map(Encoding::Quantized);
    let rows = [
        ("decode-1", 1, BF16),
        ("decode-32", 32, BF16),
        ("decode-q4", 1, q4_0),
        ("decode-q4", 1, q4_k),
    ];
    let cases =
        rows.map(|(row, batch, encoding)| Case { row, batch, encoding, config: config.clone() });
    // A small model's rows may be no whole number of blocks.
    let fits =
        |case: &Case| [width, mlp_width].iter().all(|&n| case.encoding.byte_len(&[n]).is_some());
    Ok(cases.into_iter().filter(fits).collect())
}

/// The sizes in a variable, or else in its default.
pub(crate) fn sizes_from<const N: usize>(
    [variable, default]: [&str; 2],
    wanted: &str,
) -> Outcome<[usize; N]> {
    let shape = env::var(variable).unwrap_or(default.into());
    let size = |text: &str| text.trim().parse().ok().filter(|size| (1..1 << 24).contains(size));
    let sizes: Option<Vec<usize>> = shape.split(',').map(size).collect();
    let sizes = sizes.and_then(|sizes| sizes.try_into().ok());
    Ok(sizes.ok_or(format!("{variable} is {shape:?}; give the {wanted}, as in {default}"))?)
}

impl Case {
    /// Those of the weights and the cache, each of which a step reads once.
    pub fn least_bytes(&self) -> usize {
        let Config { layers, key_heads, head_width, context, .. } = self.config;
        let shapes = self.config.weights().map(|weight| self.config.shape(weight));
        let weights: usize = shapes.filter_map(|shape| self.encoding.byte_len(&shape)).sum();
        weights + 2 * layers * self.batch * key_heads * context * head_width * size_of::<bf16>()
    }

    /// The step as a graph, whose logits have been compared with those of the same step in f32.
    pub fn capture(&self, stream: &Stream) -> Outcome<Graph> {
        let (_, exact) = self.capture_in(stream, DType::F32)?;
        let (graph, logits) = self.capture_in(stream, DType::BF16)?;
        let error = relative_error(&logits, &exact);
        // Each layer rounds a few times, and the errors add up as a random walk.
        match error <= 0.02 * (self.config.layers as f64).sqrt() {
            true => Ok(graph),
            false => Err(format!("the logits of {}/{self} are off by {error}", self.row).into()),
        }
    }

    pub fn capture_in(&self, stream: &Stream, dtype: DType) -> Outcome<(Graph, Vec<f32>)> {
        let (Self { batch, config, .. }, pool) = (self, pool(self.encoding));
        let model = Model::new(stream, config, dtype, |weight| self.seeded(weight, &pool))?;
        let mut generator = Generator::new(stream, 0)?;
        let mut cache = model.cache(stream, *batch, config.context)?;
        for half in cache.iter_mut().flatten() {
            generator.normal(stream, &mut half.as_tensor_mut()?)?;
        }
        let tokens: Vec<_> = (0..*batch).map(|n| (n * 7919 % config.vocabulary) as u32).collect();
        let mut tokens = stream.upload_tensor(&tokens, &[*batch, 1])?;
        let lengths = stream.upload_tensor(&vec![config.context as u32; *batch], &[*batch])?;
        let (graph, logits) = stream.capture(|| {
            let states =
                model.states(stream, &tokens.as_tensor(), &lengths.as_tensor(), &mut cache)?;
            let logits = model.logits(stream, &states.as_tensor())?;
            let greedy = Sampler::new().temperature(0.0);
            greedy.run(
                stream,
                &logits.as_tensor(),
                &mut generator,
                &mut tokens.as_tensor_mut()?,
            )?;
            Ok(logits)
        })?;
        stream.replay(&graph)?;
        let in_f32 = Layout::contiguous(DType::F32, logits.layout().shape())?;
        Ok((graph, stream.download_tensor(&eval_copy(stream, &logits, in_f32)?)?))
    }

    /// A matrix repeats the pool from a place of its own, which is far quicker than drawing it all.
    fn seeded(&self, weight: Weight, pool: &[u8]) -> Outcome<Array> {
        let (shape, mut hasher) = (self.config.shape(weight), DefaultHasher::new());
        weight.hash(&mut hasher);
        if let [width] = shape[..] {
            let gains = random::<f32>(hasher.finish(), width).into_iter().map(|x| 1.0 + 0.1 * x);
            let bytes = gains.flat_map(|gain| bf16::from_f32(gain).to_le_bytes()).collect();
            return Ok(Array { encoding: BF16, shape, bytes });
        }
        let byte_len = |shape| self.encoding.byte_len(shape).ok_or("the rows are not whole blocks");
        let (len, row) = (byte_len(&shape)?, byte_len(&shape[1..])?);
        let start = hasher.finish() as u16 as usize * row % pool.len();
        let mut bytes = [&pool[start..], &pool[..start]].concat().repeat(len.div_ceil(pool.len()));
        bytes.truncate(len);
        Ok(Array { encoding: self.encoding, shape, bytes })
    }
}

/// Random weights, or blocks of them. Their number is prime, so that rows seldom repeat.
fn pool(encoding: Encoding) -> Vec<u8> {
    let Encoding::Quantized(kind) = encoding else {
        let weights = random::<f32>(0, 131_071).into_iter().map(|x| x * 3f32.sqrt() * SPREAD);
        return weights.flat_map(|weight| bf16::from_f32(weight).to_le_bytes()).collect();
    };
    let draws = random::<f32>(0, 4093 * kind.block_bytes());
    let mut bytes: Vec<_> = draws.into_iter().map(|x| (128.0 * (x + 1.0)) as u8).collect();
    // A block starts with its scales. These give the spread, and their signs give a mean of 0.
    let scales = match kind {
        GgufType::Q4_K => &[SPREAD / 260.0, SPREAD / 260.0 * 7.5][..],
        _ => &[SPREAD / 4.6],
    };
    for block in bytes.chunks_mut(kind.block_bytes()) {
        let sign = if block[0] < 128 { 1.0 } else { -1.0 };
        for (field, scale) in block.as_chunks_mut().0.iter_mut().zip(scales) {
            *field = f16::from_f32(sign * scale).to_le_bytes();
        }
    }
    bytes
}

/// The length of the difference over that of `exact`.
fn relative_error(values: &[f32], exact: &[f32]) -> f64 {
    let squares = |(error, whole): (f64, f64), (&value, &exact): (&f32, &f32)| {
        (error + f64::from(value - exact).powi(2), whole + f64::from(exact).powi(2))
    };
    let (error, whole) = values.iter().zip(exact).fold((0.0, 0.0), squares);
    (error / whole).sqrt()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.encoding {
            Encoding::Float(dtype) => dtype.fmt(f),
            Encoding::Quantized(kind) => kind.fmt(f),
        }
    }
}
