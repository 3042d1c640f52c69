//! Describing and running scaled dot-product attention and its gradients.

mod course;
mod fused;
mod graphs;
mod halves;
mod plan;
pub(crate) mod problem;
mod seeds;
mod unplanned;

use cutwater_core::{
    AsTensor, DType, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut, error,
    internal::{Settings, new_output},
};
use cutwater_kernels::{Draw, internal::WholeAttention};
use cutwater_planning::{self as planning, Call};
use problem::{AttentionOp, Pass, Probability};

/// `softmax(scale × queries × keysᵀ) × values`, in one kernel that never stores the scores.
///
/// | Tensor | Shape |
/// |---|---|
/// | Queries | `[batch, heads, query length, width]` |
/// | Keys | `[batch, key heads, key length, width]` |
/// | Values | `[batch, key heads, key length, value width]` |
/// | Output | `[batch, heads, query length, value width]` |
///
/// All are f16 or all bf16, with any strides and up to 2⁴⁰ elements. With fewer key heads, each
/// serves a group of neighbouring heads.
///
/// It is fast with cuDNN 9.10.2 or later, compute capability 8.0 or later, and widths up to 256.
/// Elsewhere it runs on kernels of ours, which need NVRTC. Of those, only [`run`](Self::run)'s uses
/// tensor cores. For masks, windows and caches see [`CachedAttention`](cutwater_kernels::CachedAttention).
///
/// ```no_run
/// # use cutwater_core::{Result, Stream, TensorBuf};
/// # fn f(stream: &Stream, qkv: TensorBuf, [batch, length]: [usize; 2]) -> Result<TensorBuf> {
/// // One projection gave 32 heads of queries, 4 of keys and 4 of values, each 64 wide.
/// let heads = qkv.reshape(&[batch, length, 40, 64])?.transpose(1, 2)?;
/// let [q, k, v] = heads.split(1, [32, 4, 4])?;
/// cutwater_cudnn::Attention::new().causal(true).eval(stream, [&q, &k, &v])
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "sdpa", alias = "scaled_dot_product_attention", alias = "flash_attention")]
#[must_use]
pub struct Attention<'a> {
    dropout: Option<(f32, &'a Draw)>,
    /// The starts, and the most tokens of a sequence.
    packed: Option<(&'a Tensor<'a>, usize)>,
    is_causal: bool,
    scale: Option<f32>,
    options: PlanOptions,
}

impl<'a> Attention<'a> {
    /// Each query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides from each query the keys that come after it. There may be more keys than queries, as
    /// with a cache: the last query is level with the last key.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Sets the factor of the scores, which is otherwise 1 over the square root of the width. It
    /// must be positive and finite.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets each weight to 0 with this probability, which is less than 1, and scales the others so
    /// that their mean stays.
    ///
    /// No mask is stored. Given the same probability and `draw`, the gradients find the forward
    /// pass's mask again, whatever layouts and options each has. The mask also depends on the sizes,
    /// the GPU and the version of cuDNN.
    ///
    /// Such a call is not autotuned, and has no workspace limit unless you set one.
    #[doc(alias = "dropout_p")]
    pub fn dropout(self, probability: f32, draw: &'a Draw) -> Self {
        Self { dropout: (probability != 0.0).then_some((probability, draw)), ..self }
    }

    /// Lets sequences of different lengths each attend to itself. The tensors then have a batch of 1
    /// and one length, and sequence `i` has the tokens from `starts[i]` up to `starts[i + 1]`.
    ///
    /// The starts are i32, u32, i64 or u64, for up to 2²⁰ sequences. They are read on the device,
    /// where each is raised to the one before and clamped to the number of tokens. A sequence is cut
    /// after `longest` tokens; keep that number fixed, since each new one needs a plan. A token of no
    /// sequence must still be finite, and has zeroes in every result.
    ///
    /// It is fast on compute capability 9 to 11, most of all with each token's heads together. Such
    /// a call is not autotuned, and has no workspace limit unless you set one.
    #[doc(alias = "varlen", alias = "cu_seqlens", alias = "ragged")]
    pub fn packed(self, starts: &'a Tensor<'a>, longest: usize) -> Self {
        Self { packed: Some((starts, longest)), ..self }
    }

    /// Sets how the plan is chosen.
    pub fn options(self, options: PlanOptions) -> Self {
        Self { options, ..self }
    }

    /// A contiguous layout for the output.
    pub fn output(&self, [queries, keys, values]: [&Layout; 3]) -> Result<Layout> {
        Layout::contiguous(queries.dtype(), &problem::output_shape([queries, keys, values])?)
    }

    /// [`run`](Self::run) into a new, contiguous tensor.
    pub fn eval(&self, stream: &Stream, inputs: [&dyn AsTensor; 3]) -> Result<TensorBuf> {
        let inputs = inputs.map(AsTensor::as_input);
        let layout = self.output(inputs.each_ref().map(Tensor::layout))?;
        new_output(stream, layout, |output| self.run(stream, inputs.each_ref(), output))
    }

    /// Queues the attention of the queries, the keys and the values. With no keys it gives zeroes.
    ///
    /// A few queries, or a shape that has not yet repeated much, run on a kernel of ours that needs
    /// no plan for each length. So the last bits may change after some calls, unless the options
    /// say `repeatable`.
    pub fn run(
        &self,
        stream: &Stream,
        inputs: [&Tensor<'_>; 3],
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        if !self.is_plain() {
            let layout = self.output(inputs.map(Tensor::layout))?;
            let log_sums = &mut new_log_sums(stream, &layout)?;
            return self.run_for_training(stream, inputs, output, &mut log_sums.as_tensor_mut()?);
        }
        let settings = Settings::new(self.options, &stream.device());
        let Self { is_causal, scale, .. } = *self;
        let kernel = WholeAttention { is_causal, scale, workspace_limit: settings.workspace_limit };
        let suits = |bound| unplanned::is_better(&kernel, stream, settings, inputs, bound);
        if unplanned::try_run(&kernel, stream, inputs, output, suits)? {
            return Ok(());
        }
        self.queue(stream, Pass::Inference, &inputs, &mut [output])
    }

    /// As [`run`](Self::run), and keeps what [`gradients`](Self::gradients) needs: the logarithm of
    /// each softmax's divisor, as f32 of shape `[batch, heads, query length]`.
    #[doc(alias = "logsumexp")]
    pub fn run_for_training(
        &self,
        stream: &Stream,
        inputs: [&Tensor<'_>; 3],
        output: &mut TensorMut<'_>,
        log_sums: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.queue(
            stream,
            Pass::Training,
            &inputs,
            &mut [&mut output.reborrow(), &mut log_sums.reborrow()],
        )
    }

    /// [`run_for_training`](Self::run_for_training) into new, contiguous tensors: the output, and
    /// the log sums.
    pub fn eval_for_training(
        &self,
        stream: &Stream,
        inputs: [&dyn AsTensor; 3],
    ) -> Result<[TensorBuf; 2]> {
        let inputs = inputs.map(AsTensor::as_input);
        let layout = self.output(inputs.each_ref().map(Tensor::layout))?;
        let mut log_sums = new_log_sums(stream, &layout)?;
        let output = new_output(stream, layout, |output| {
            self.run_for_training(stream, inputs.each_ref(), output, &mut log_sums.as_tensor_mut()?)
        })?;
        Ok([output, log_sums])
    }

    /// Queues the gradients of the queries, the keys and the values, from that of the output and
    /// from the two results of [`run_for_training`](Self::run_for_training).
    ///
    /// They are fastest for widths up to 128, and before cuDNN 9.16 for a key length that is a
    /// multiple of 128.
    #[doc(alias = "backward")]
    pub fn gradients(
        &self,
        stream: &Stream,
        [queries, keys, values]: [&Tensor<'_>; 3],
        [output, log_sums]: [&Tensor<'_>; 2],
        output_gradient: &Tensor<'_>,
        gradients: (&mut TensorMut<'_>, &mut TensorMut<'_>, &mut TensorMut<'_>),
    ) -> Result<()> {
        let inputs = [queries, keys, values, output, log_sums, output_gradient];
        let mut gradients =
            [gradients.0.reborrow(), gradients.1.reborrow(), gradients.2.reborrow()];
        self.queue(stream, Pass::Gradients, &inputs, &mut gradients.each_mut())
    }

    /// [`gradients`](Self::gradients) into new, contiguous tensors.
    pub fn eval_gradients(
        &self,
        stream: &Stream,
        inputs: [&dyn AsTensor; 3],
        results: [&dyn AsTensor; 2],
        output_gradient: &dyn AsTensor,
    ) -> Result<[TensorBuf; 3]> {
        let (inputs, results) = (inputs.map(AsTensor::as_input), results.map(AsTensor::as_input));
        let [queries, keys, values] = inputs.each_ref().map(Tensor::layout).map(|input| {
            TensorBuf::alloc(stream, Layout::contiguous(input.dtype(), input.shape())?)
        });
        let [mut queries, mut keys, mut values] = [queries?, keys?, values?];
        self.gradients(
            stream,
            inputs.each_ref(),
            results.each_ref(),
            &output_gradient.as_input(),
            (
                &mut queries.as_tensor_mut()?,
                &mut keys.as_tensor_mut()?,
                &mut values.as_tensor_mut()?,
            ),
        )?;
        Ok([queries, keys, values])
    }

    fn is_plain(&self) -> bool {
        self.dropout.is_none() && self.packed.is_none()
    }

    fn queue(
        &self,
        stream: &Stream,
        pass: Pass,
        inputs: &[&Tensor<'_>],
        outputs: &mut [&mut TensorMut<'_>],
    ) -> Result<()> {
        // cuDNN takes the maximum of the scores before it scales them.
        if let Some(scale) = self.scale.filter(|scale| !(scale.is_finite() && *scale > 0.0)) {
            return Err(error!(
                InvalidArgument,
                "the scale of attention is {scale}; give a positive, finite one"
            ));
        }
        let seeds = match self.dropout {
            Some((0.0..1.0, draw)) => {
                let layouts = [0, 1, 2].map(|place| inputs[place].layout());
                let [batch, heads, length, _] = problem::output_shape(layouts)?;
                // With no queries, there may be more heads than memory could hold seeds for.
                Some(seeds::table(stream, draw, if length == 0 { [0; 2] } else { [batch, heads] })?)
            }
            Some((probability, _)) => {
                return Err(error!(
                    InvalidArgument,
                    "the probability of attention's dropout is {probability}; give one of at least \
                     0 and less than 1"
                ));
            }
            None => None,
        };
        let (seeds, (starts, longest)) =
            (seeds.as_ref().map(TensorBuf::as_tensor), self.packed.unzip());
        let dropout = self.dropout.map(|(probability, _)| Probability::new(probability));
        let operation = AttentionOp { pass, is_causal: self.is_causal, dropout, longest };
        // A race would fill the starts with noise, and neither kind of call can be halved to fit.
        let mut options = self.options;
        if !self.is_plain() {
            options = options.autotune(false);
            if !Settings::new(options, &stream.device()).has_own_limit {
                options = options.workspace_limit(usize::MAX);
            }
        }
        let inputs: Vec<_> =
            inputs.iter().copied().map(Some).chain([seeds.as_ref(), starts]).collect();
        let call = Call { inputs: &inputs, outputs, coefficients: self.scale };
        planning::run(stream, operation, options, call)
    }
}

fn new_log_sums(stream: &Stream, output: &Layout) -> Result<TensorBuf> {
    TensorBuf::alloc(stream, Layout::contiguous(DType::F32, &output.shape()[..3])?)
}
