//! A Llama for inference. In a step of decoding, each layer is five kernels.

use cutwater::{
    Activation, DType, Layout, Result, Stream, Tensor, TensorBuf,
    cublas::Linear,
    kernels::{CachedAttention, Rotary},
};

use crate::{
    Outcome,
    config::{Config, Part, Weight},
    weights::{Array, Matrix},
};

pub struct Model {
    pub config: Config,
    dtype: DType,
    embedding: Matrix,
    layers: Vec<Layer>,
    norm: TensorBuf,
    /// `None` if the embedding serves as the head too.
    head: Option<Matrix>,
    frequencies: TensorBuf,
}

struct Layer {
    attention_norm: TensorBuf,
    /// One matrix, unless a file has quantized the queries, keys and values in different ways.
    qkv: Vec<Matrix>,
    output: Matrix,
    mlp_norm: TensorBuf,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
}

/// Each layer's keys and values, as `[batch, key heads, capacity, head width]`.
pub type Cache = Vec<[TensorBuf; 2]>;

impl Model {
    /// `read` gives each weight in the shape that the configuration says.
    pub fn new(
        stream: &Stream,
        config: &Config,
        dtype: DType,
        read: impl Fn(Weight) -> Outcome<Array>,
    ) -> Outcome<Self> {
        let matrix = |weight| Outcome::Ok(Matrix::upload(stream, &read(weight)?, dtype)?);
        let vector = |weight| Outcome::Ok(matrix(weight)?.into_vector(stream, dtype)?);
        let layer = |number| {
            let of = |part| Weight::Layer(number, part);
            let qkv = [Part::Queries, Part::Keys, Part::Values].map(|part| read(of(part)));
            Ok(Layer {
                attention_norm: vector(of(Part::AttentionNorm))?,
                qkv: Matrix::stack(stream, qkv.into_iter().collect::<Outcome<_>>()?, dtype)?,
                output: matrix(of(Part::Output))?,
                mlp_norm: vector(of(Part::MlpNorm))?,
                gate: matrix(of(Part::Gate))?,
                up: matrix(of(Part::Up))?,
                down: matrix(of(Part::Down))?,
            })
        };
        Ok(Self {
            config: config.clone(),
            dtype,
            embedding: matrix(Weight::Embedding)?,
            layers: (0..config.layers).map(layer).collect::<Outcome<_>>()?,
            norm: vector(Weight::Norm)?,
            head: (!config.is_tied).then(|| matrix(Weight::Head)).transpose()?,
            frequencies: stream.upload_tensor(&config.frequencies, &[config.frequencies.len()])?,
        })
    }

    pub fn cache(&self, stream: &Stream, batch: usize, capacity: usize) -> Result<Cache> {
        let shape = [batch, self.config.key_heads, capacity, self.config.head_width];
        let half = || TensorBuf::alloc(stream, Layout::contiguous(self.dtype, &shape)?);
        self.layers.iter().map(|_| Ok([half()?, half()?])).collect()
    }

    /// Queues the layers for `tokens`, which are `[batch, count]`, and adds them to the cache. The
    /// `lengths` of the sequences count them already. The result is `[batch, count, width]`.
    pub fn states(
        &self,
        stream: &Stream,
        tokens: &Tensor<'_>,
        lengths: &Tensor<'_>,
        cache: &mut Cache,
    ) -> Result<TensorBuf> {
        let Config { heads, key_heads, head_width, epsilon, is_interleaved, .. } = self.config;
        let [batch, count] = [0, 1].map(|axis| tokens.layout().shape()[axis]);
        let (frequencies, all_heads) = (self.frequencies.as_tensor(), heads + 2 * key_heads);
        let rotary = Rotary::new(&frequencies).interleaved(is_interleaved);
        let attention = CachedAttention::new(lengths).causal(true).rotary(rotary);
        let qkv_layout = Layout::contiguous(self.dtype, &[batch, count, all_heads * head_width])?;
        let added = Linear::new().accumulate(true);

        let mut x = self.embedding.gather(stream, tokens, self.dtype)?;
        for (layer, [keys, values]) in self.layers.iter().zip(cache) {
            let (mut qkv, mut start) = (TensorBuf::alloc(stream, qkv_layout)?, 0);
            let gains = layer.attention_norm.as_tensor();
            let normed = Linear::new().rms_norm(&gains, epsilon);
            for matrix in &layer.qkv {
                let mut columns = qkv.as_tensor_mut()?.narrow(2, start, matrix.rows())?;
                normed.run(stream, &x.as_tensor(), matrix, &mut columns)?;
                start += matrix.rows();
            }
            let by_head = qkv.reshape(&[batch, count, all_heads, head_width])?.transpose(1, 2)?;
            let [q, k, v] = by_head.split(1, [heads, key_heads, key_heads])?;
            let caches = (&mut keys.as_tensor_mut()?, &mut values.as_tensor_mut()?);
            let mixed = attention.append_and_eval(stream, [&q, &k, &v], caches)?;
            let mixed = mixed.transpose(1, 2)?.reshape(&[batch, count, heads * head_width])?;
            added.run(stream, &mixed, &layer.output, &mut x.as_tensor_mut()?)?;

            let gains = layer.mlp_norm.as_tensor();
            let gated = Linear::new().rms_norm(&gains, epsilon).gate(&layer.gate, Activation::Silu);
            let hidden = gated.eval(stream, &x, &layer.up)?;
            added.run(stream, &hidden.as_tensor(), &layer.down, &mut x.as_tensor_mut()?)?;
        }
        Ok(x)
    }

    /// Queues the logits of the token that follows each of some [`states`](Self::states).
    pub fn logits(&self, stream: &Stream, states: &Tensor<'_>) -> Result<TensorBuf> {
        let (gains, head) = (self.norm.as_tensor(), self.head.as_ref().unwrap_or(&self.embedding));
        Linear::new().rms_norm(&gains, self.config.epsilon).eval(stream, states, head)
    }
}
