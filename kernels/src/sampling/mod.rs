//! Choosing a token from each row of logits.

mod launch;
pub(crate) mod samples;

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use crate::{
    Generator,
    lines::{check_integer, check_positions},
    tensor::{MOST_ELEMENTS, check_dtype, check_float, check_shape, count},
};

/// The kernels number tokens in 32 bits.
const MOST_TOKENS: usize = i32::MAX as usize;
/// So that the first kernel's blocks fit one grid.
const MOST_ROWS: usize = (1 << 24) - 1;

/// Draws a token from each row of logits, after a temperature, top-k, top-p and min-p, in that order.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::{Generator, Sampler}};
/// # fn f(stream: &Stream, logits: TensorBuf) -> Result<TensorBuf> {
/// let mut generator = Generator::new(stream, 42)?;
/// Sampler::new().temperature(0.8).top_k(50).top_p(0.9).eval(stream, &logits, &mut generator)
/// # }
/// ```
///
/// Each setting is one number, or a tensor that broadcasts to the tokens' shape. A tensor is read on
/// the GPU, so a graph's replays follow its contents. A number out of range is refused. In a tensor,
/// a NaN counts as the value that gives no randomness or no filter, and any other as the nearest in range.
///
/// Tokens are ordered by their logits, and equal ones by their numbers. A NaN counts as −∞, which
/// is never drawn, except that a row with nothing else gives token 0. Logits of +∞ share all the
/// probability. Probabilities are rounded to 2⁻³¹ of the greatest.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[doc(alias = "sample", alias = "multinomial", alias = "categorical", alias = "nucleus")]
pub struct Sampler<'a> {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    /// What takes the place of each of those.
    per_row: [Option<&'a Tensor<'a>>; 4],
}

const TEMPERATURE: usize = 0;
const TOP_K: usize = 1;
const TOP_P: usize = 2;
const MIN_P: usize = 3;
const SETTINGS: [&str; 4] = ["the temperature", "top-k", "top-p", "min-p"];

impl Default for Sampler<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Sampler<'a> {
    /// Draws from the softmax of the logits: a temperature of 1, and no filter.
    pub fn new() -> Self {
        Self { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, per_row: [None; 4] }
    }

    /// Divides the logits by a number that is not negative. With 0, the first of the greatest is taken.
    #[doc(alias = "greedy")]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self.with(TEMPERATURE, None) }
    }

    /// Keeps the `k` likeliest tokens, or all if `k` is 0.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: k, ..self.with(TOP_K, None) }
    }

    /// Keeps the fewest of the likeliest tokens that have a share `p`, from 0 to 1, of the
    /// probability that top-k left. One token is always kept.
    pub fn top_p(self, p: f32) -> Self {
        Self { top_p: p, ..self.with(TOP_P, None) }
    }

    /// Keeps the tokens that are at least `p` times as likely as the likeliest, for `p` from 0 to 1.
    pub fn min_p(self, p: f32) -> Self {
        Self { min_p: p, ..self.with(MIN_P, None) }
    }

    /// A [`temperature`](Self::temperature) for each row, as f32.
    pub fn temperature_per_row(self, temperatures: &'a Tensor<'a>) -> Self {
        self.with(TEMPERATURE, Some(temperatures))
    }

    /// A [`top_k`](Self::top_k) for each row, of any integer type.
    pub fn top_k_per_row(self, ks: &'a Tensor<'a>) -> Self {
        self.with(TOP_K, Some(ks))
    }

    /// A [`top_p`](Self::top_p) for each row, as f32.
    pub fn top_p_per_row(self, ps: &'a Tensor<'a>) -> Self {
        self.with(TOP_P, Some(ps))
    }

    /// A [`min_p`](Self::min_p) for each row, as f32.
    pub fn min_p_per_row(self, ps: &'a Tensor<'a>) -> Self {
        self.with(MIN_P, Some(ps))
    }

    fn with(mut self, setting: usize, tensor: Option<&'a Tensor<'a>>) -> Self {
        self.per_row[setting] = tensor;
        self
    }

    /// Queues a draw from `logits` of f32, f16 or bf16, whose last axis is the vocabulary. `tokens`
    /// has their other axes, and an integer type of 32 or 64 bits.
    ///
    /// Each call is one draw of `generator`, whatever the settings. A row takes the number that a
    /// [`uniform`](Generator::uniform) draw has in its token's place, with 32 bits, and gives the
    /// token at which the kept probabilities, summed from the greatest, pass that share of their total.
    ///
    /// There may be up to 2²⁴ − 1 rows of up to 2³¹ − 1 logits.
    pub fn run(
        &self,
        stream: &Stream,
        logits: &Tensor<'_>,
        generator: &mut Generator,
        tokens: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (shape, len) = rows_of(logits.layout())?;
        check_positions("the tensor of tokens", tokens.layout(), len)?;
        check_shape("the tensor of tokens", tokens.layout(), shape)?;
        let per_row = self.checked_settings(shape)?;
        internal::check_device(stream, tokens.memory().device())?;
        launch::run(self, &per_row, stream, logits, generator, tokens)
    }

    /// [`run`](Self::run) into a new, contiguous tensor of i64.
    pub fn eval(
        &self,
        stream: &Stream,
        logits: &dyn AsTensor,
        generator: &mut Generator,
    ) -> Result<TensorBuf> {
        let logits = logits.as_input();
        let layout = Layout::contiguous(DType::I64, rows_of(logits.layout())?.0)?;
        internal::new_output(stream, layout, |tokens| self.run(stream, &logits, generator, tokens))
    }

    /// Checks the numbers that count, and gives the tensors broadcast to `shape`.
    fn checked_settings(&self, shape: &[usize]) -> Result<[Option<Tensor<'a>>; 4]> {
        let numbers = [
            (TEMPERATURE, self.temperature, f32::INFINITY, "0 or more"),
            (TOP_P, self.top_p, 1.0, "a number from 0 to 1"),
            (MIN_P, self.min_p, 1.0, "a number from 0 to 1"),
        ];
        for (setting, number, most, range) in numbers {
            if self.per_row[setting].is_none() && !(0.0..=most).contains(&number) {
                return Err(error!(
                    InvalidArgument,
                    "{} is {number}; give {range}", SETTINGS[setting]
                ));
            }
        }
        let mut tensors = [const { None }; 4];
        for (setting, tensor) in self.per_row.iter().enumerate() {
            let (Some(tensor), role) = (tensor, SETTINGS[setting]) else { continue };
            match setting {
                TOP_K => check_integer(role, tensor.layout())?,
                _ => check_dtype(role, tensor.layout(), DType::F32)?,
            }
            tensors[setting] = Some(tensor.broadcast(shape).map_err(|_| {
                error!(
                    InvalidArgument,
                    "{role} is {}; give it the tokens' shape, {shape:?}",
                    tensor.layout()
                )
            })?);
        }
        Ok(tensors)
    }
}

/// The shape of the tokens, and the size of the vocabulary.
fn rows_of(logits: &Layout) -> Result<(&[usize], usize)> {
    check_float("the tensor of logits", logits)?;
    match logits.shape().split_last() {
        Some((&len @ 1..=MOST_TOKENS, shape))
            if count(logits) <= MOST_ELEMENTS && count(logits) / len <= MOST_ROWS =>
        {
            Ok((shape, len))
        }
        _ => Err(error!(
            InvalidArgument,
            "the logits are {logits}; give them a last axis of 1 to {MOST_TOKENS} tokens, at \
             most {MOST_ROWS} rows, and at most 2^40 elements"
        )),
    }
}
