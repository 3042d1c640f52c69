//! Attention over caches of keys and values, for serving.

mod append;
pub(crate) mod batch;
mod kernel;
mod launch;
mod plan;
pub(crate) mod samples;
pub(crate) mod whole;

use cutwater_core::{AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, internal};
use launch::Cache;

use crate::{Rotary, rotary::axes};

/// Attention of new tokens to the keys and values in a cache, for decoding and for prefill.
///
/// Each sequence's length is read on the device, so one graph serves every step.
///
/// | Tensor | Shape |
/// |---|---|
/// | Queries | `[batch, heads, tokens, width]` |
/// | New keys, new values | `[batch, key heads, tokens, width or value width]` |
/// | Key cache, value cache | `[batch, key heads, capacity, width or value width]` |
/// | Output | `[batch, heads, tokens, value width]` |
/// | Lengths | `[batch]` |
///
/// The first four are all f16, all bf16 or all f32, with any strides and widths from 1 to 256. With
/// fewer key heads, each serves a group of neighbouring heads. Lengths, starts and page numbers are
/// i32, u32, i64 or u64.
///
/// **A length counts the new tokens**, which are the sequence's last: the first of them has the
/// position `length − tokens`. What a cache holds past a length is never read. A negative length
/// counts as 0, keys past the capacity are neither stored nor seen, and a query that sees no key
/// gives zeroes.
///
/// ```no_run
/// # use {cutwater_core::*, cutwater_kernels::{CachedAttention, Rotary}};
/// # fn f(stream: &Stream, qkv: TensorBuf, [lengths, frequencies]: [Tensor; 2], [mut keys, mut values]: [TensorMut; 2], batch: usize) -> Result<()> {
/// // One step of one layer, in one launch. A projection gave 32 heads of queries, 8 of keys and 8 of values.
/// let [q, k, v] = qkv.reshape(&[batch, 48, 1, 64])?.split(1, [32, 8, 8])?;
/// let attention = CachedAttention::new(&lengths).causal(true).rotary(Rotary::new(&frequencies));
/// let y = attention.append_and_eval(stream, [&q, &k, &v], (&mut keys, &mut values))?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "paged_attention", alias = "flash_attn_with_kvcache", alias = "kv_cache")]
#[must_use]
pub struct CachedAttention<'a> {
    lengths: Option<&'a Tensor<'a>>,
    starts: Option<&'a Tensor<'a>>,
    page_table: Option<&'a Tensor<'a>>,
    mask: Option<&'a Tensor<'a>>,
    rotary: Option<Rotary<'a>>,
    is_causal: bool,
    window: Option<usize>,
    scale: Option<f32>,
    soft_cap: Option<f32>,
    /// The most bytes of partial results.
    workspace_limit: usize,
}

impl<'a> CachedAttention<'a> {
    /// Each query sees the first `lengths[sequence]` keys of its sequence.
    pub fn new(lengths: &'a Tensor<'a>) -> Self {
        Self { lengths: Some(lengths), ..Self::without_cache() }
    }

    /// For keys and values that are all in use, as an encoder's are. If the queries are
    /// [`packed`](Self::packed), so are they, in the same way.
    pub fn without_cache() -> Self {
        Self {
            lengths: None,
            starts: None,
            page_table: None,
            mask: None,
            rotary: None,
            is_causal: false,
            window: None,
            scale: None,
            soft_cap: None,
            workspace_limit: usize::MAX,
        }
    }

    /// Makes the caches pools of the shape `[pages, key heads, page size, width]`. Row `i` of the
    /// table, which is `[batch, pages per sequence]`, lists the pages of sequence `i` in order.
    ///
    /// A page number outside the pool reads as zeroes, and what is appended to it is dropped.
    /// Sequences may share a page that none of them appends to.
    #[doc(alias = "block_table")]
    pub fn page_table(self, table: &'a Tensor<'a>) -> Self {
        Self { page_table: Some(table), ..self }
    }

    /// Lets sequences have different numbers of new tokens. The queries, the new keys and values and
    /// the output then have a batch axis of 1, and sequence `i` has the tokens from `starts[i]` up
    /// to `starts[i + 1]`.
    ///
    /// Starts are clamped to the number of tokens. A token of no sequence gives zeroes and is not
    /// appended. Starts that decrease leave unspecified numbers in the output and the caches.
    #[doc(alias = "varlen", alias = "cu_seqlens", alias = "ragged")]
    pub fn packed(self, starts: &'a Tensor<'a>) -> Self {
        Self { starts: Some(starts), ..self }
    }

    /// Hides from each query the keys that come after it.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Hides the keys that are `keys` or more positions from a query. So a causal query sees `keys`
    /// of them, its own included. Pages before every query's window are never read.
    #[doc(alias = "sliding_window")]
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// Sets the factor of the scores, which is otherwise 1 over the square root of the width. It
    /// must be positive and finite.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Replaces each scaled score by `cap × tanh(score / cap)`. The cap must be positive and finite.
    #[doc(alias = "softcap")]
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Sets a mask that broadcasts to `[batch, heads, tokens, capacity]`, with the queries' first
    /// three axes. One of u8 hides the keys where it is 0. One of f32, f16 or bf16 is added to the
    /// scores, after any cap. The values of a sequence's keys must be finite even where they are
    /// hidden.
    #[doc(alias = "bias", alias = "alibi")]
    pub fn mask(self, mask: &'a Tensor<'a>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Rotates the queries as they are read, and new keys as they are appended, each by its
    /// position in its sequence. All other keys are taken as they are, also
    /// [`without_cache`](Self::without_cache).
    pub fn rotary(self, rotary: Rotary<'a>) -> Self {
        Self { rotary: Some(rotary), ..self }
    }

    /// A dense layout for the output, with each token's heads together as the next projection
    /// takes them: `transpose(1, 2)` makes it contiguous.
    pub fn output(&self, [queries, _, values]: [&Layout; 3]) -> Result<Layout> {
        let [batch, heads, tokens, _] = axes("the queries' tensor", queries)?;
        let [.., width] = axes("the values' tensor", values)?;
        Layout::contiguous(queries.dtype(), &[batch, tokens, heads, width])?.permute(&[0, 2, 1, 3])
    }

    /// Queues the attention of the queries to the key cache and the value cache, which hold the new
    /// tokens already.
    pub fn run(
        &self,
        stream: &Stream,
        [queries, keys, values]: [&Tensor<'_>; 3],
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.attend(stream, queries, Cache::Read([keys, values]), output)
    }

    /// [`run`](Self::run) into a new tensor with the layout of [`output`](Self::output).
    pub fn eval(&self, stream: &Stream, inputs: [&dyn AsTensor; 3]) -> Result<TensorBuf> {
        let inputs = inputs.map(AsTensor::as_input);
        let layout = self.output(inputs.each_ref().map(Tensor::layout))?;
        internal::new_output(stream, layout, |output| self.run(stream, inputs.each_ref(), output))
    }

    /// Queues the storing of new keys and values in the caches, each at its token's position. The
    /// lengths count them already, and are not changed.
    #[doc(alias = "reshape_and_cache")]
    pub fn append(
        &self,
        stream: &Stream,
        new: [&Tensor<'_>; 2],
        caches: (&mut TensorMut<'_>, &mut TensorMut<'_>),
    ) -> Result<()> {
        append::run(self, stream, new, [&mut caches.0.reborrow(), &mut caches.1.reborrow()])
    }

    /// [`append`](Self::append) and then [`run`](Self::run), from the queries, the new keys and the
    /// new values. With one token for each sequence, one kernel does both.
    pub fn append_and_run(
        &self,
        stream: &Stream,
        [queries, keys, values]: [&Tensor<'_>; 3],
        caches: (&mut TensorMut<'_>, &mut TensorMut<'_>),
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let caches = [&mut caches.0.reborrow(), &mut caches.1.reborrow()];
        self.attend(stream, queries, Cache::Appended([keys, values], caches), output)
    }

    /// [`append_and_run`](Self::append_and_run) into a new tensor with the layout of
    /// [`output`](Self::output).
    pub fn append_and_eval(
        &self,
        stream: &Stream,
        inputs: [&dyn AsTensor; 3],
        caches: (&mut TensorMut<'_>, &mut TensorMut<'_>),
    ) -> Result<TensorBuf> {
        let inputs = inputs.map(AsTensor::as_input);
        let layout = self.output(inputs.each_ref().map(Tensor::layout))?;
        internal::new_output(stream, layout, |output| {
            self.append_and_run(stream, inputs.each_ref(), caches, output)
        })
    }
}
