//! Describing and running a convolution and its gradients.

pub(crate) mod geometry;
mod graphs;
mod halves;
mod plan;
mod route;

use cutwater_core::{
    Activation, AsTensor, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut, error,
    internal::new_output,
};
use cutwater_kernels::internal::Window;
use cutwater_planning::{self as planning, Call};
use geometry::{BIAS, Correlation, FILTER, INPUTS, RESIDUAL, Y};

/// `output = activation(input ⋆ filter + residual + bias)`, with no flip of the filter, as in
/// neural networks.
///
/// The input is `[batch, channels, ..]` with one to three spatial axes, and the filter `[features,
/// channels / groups, ..]`. They and the output are all f32, or all f16, or all bf16. Sums are kept
/// in f32, and f32 is not rounded to TF32 unless the [options](Self::options) allow it.
///
/// Any strides and alignment work, and [`Layout::channels_last`] is the fastest. A tensor has at
/// most 2⁴⁰ elements and may have none, and an axis with its padding at most 2³¹ − 1. The stride, the padding and the dilation each take a
/// value for each spatial axis, or one for them all.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "cudnnConvolutionForward", alias = "conv1d", alias = "conv2d", alias = "conv3d")]
#[must_use]
pub struct Convolution<'a> {
    operation: Correlation,
    terms: [Option<&'a Tensor<'a>>; INPUTS],
    options: PlanOptions,
}

impl Default for Convolution<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Convolution<'a> {
    /// A stride and a dilation of 1, no padding, one group, and nothing after the sums.
    pub fn new() -> Self {
        let operation = Correlation {
            window: Window::default(),
            groups: 1,
            is_transposed: false,
            written: Y,
            activation: None,
        };
        Self { operation, terms: [None; INPUTS], options: PlanOptions::new() }
    }

    fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Sets the step between outputs.
    pub fn stride(self, stride: &[usize]) -> Self {
        self.changed(|conv| conv.operation.window = conv.operation.window.stride(stride))
    }

    /// Sets the zeroes on both sides of the input.
    pub fn padding(self, padding: &[usize]) -> Self {
        self.uneven_padding(padding, padding)
    }

    /// Sets the zeroes before the start and after the end of the input.
    pub fn uneven_padding(self, before: &[usize], after: &[usize]) -> Self {
        self.changed(|conv| conv.operation.window = conv.operation.window.padding(before, after))
    }

    /// Sets the step between the filter's taps.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        self.changed(|conv| conv.operation.window = conv.operation.window.dilation(dilation))
    }

    /// Splits the channels and the features into groups that do not meet.
    #[doc(alias = "depthwise")]
    pub fn groups(self, groups: usize) -> Self {
        self.changed(|conv| conv.operation.groups = groups)
    }

    /// Runs the other way, as the transpose of the convolution with the same options and filter,
    /// which is then `[channels, features / groups, ..]`.
    ///
    /// Each spatial axis of the output may be up to `stride − 1` longer than
    /// [`output`](Self::output) says, which PyTorch calls `output_padding`.
    #[doc(alias = "conv_transpose2d", alias = "deconvolution")]
    pub fn transposed(self, is_transposed: bool) -> Self {
        self.changed(|conv| conv.operation.is_transposed = is_transposed)
    }

    /// Adds a vector with an element for each channel of the output.
    #[doc(alias = "cudnnConvolutionBiasActivationForward")]
    pub fn bias(self, bias: &'a Tensor<'a>) -> Self {
        self.changed(|conv| conv.terms[BIAS] = Some(bias))
    }

    /// Adds a tensor that broadcasts to the output.
    pub fn residual(self, residual: &'a Tensor<'a>) -> Self {
        self.changed(|conv| conv.terms[RESIDUAL] = Some(residual))
    }

    /// Applies a function after all additions.
    pub fn activation(self, activation: Activation) -> Self {
        self.changed(|conv| conv.operation.activation = Some(activation))
    }

    /// Sets how the plan is chosen.
    pub fn options(self, options: PlanOptions) -> Self {
        Self { options, ..self }
    }

    /// A dense layout for the output, with channels last if the input has them so.
    pub fn output(&self, input: &Layout, filter: &Layout) -> Result<Layout> {
        Window::output_like(input, input.dtype(), &self.operation.output_shape(input, filter)?)
    }

    /// Queues the convolution into a new tensor, whose layout [`output`](Self::output) gives.
    pub fn eval(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        filter: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let (input, filter) = (input.as_input(), filter.as_input());
        let layout = self.output(input.layout(), filter.layout())?;
        new_output(stream, layout, |output| self.run(stream, &input, &filter, output))
    }

    /// Queues the convolution into `output`.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        filter: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let [from, to] = self.operation.ends();
        self.queue(stream, [(from, input), (FILTER, filter)], to, output)
    }

    /// Queues the gradient of the input, from that of the output. There must be no activation.
    #[doc(alias = "cudnnConvolutionBackwardData", alias = "dgrad")]
    pub fn input_gradient(
        &self,
        stream: &Stream,
        filter: &Tensor<'_>,
        output_gradient: &Tensor<'_>,
        input_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        let [from, to] = self.operation.ends();
        self.linear()?.queue(
            stream,
            [(to, output_gradient), (FILTER, filter)],
            from,
            input_gradient,
        )
    }

    /// [`input_gradient`](Self::input_gradient) into a new tensor of `layout`, which has the
    /// input's shape. With a stride, the other tensors leave that shape open.
    pub fn eval_input_gradient(
        &self,
        stream: &Stream,
        filter: &dyn AsTensor,
        output_gradient: &dyn AsTensor,
        layout: Layout,
    ) -> Result<TensorBuf> {
        new_output(stream, layout, |gradient| {
            self.input_gradient(stream, &filter.as_input(), &output_gradient.as_input(), gradient)
        })
    }

    /// Queues the gradient of the filter, from that of the output. There must be no activation.
    /// The bias's gradient is a sum of `output_gradient`, for `kernels::reduce`.
    #[doc(alias = "cudnnConvolutionBackwardFilter", alias = "wgrad")]
    pub fn filter_gradient(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output_gradient: &Tensor<'_>,
        filter_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        let [from, to] = self.operation.ends();
        self.linear()?.queue(
            stream,
            [(from, input), (to, output_gradient)],
            FILTER,
            filter_gradient,
        )
    }

    /// [`filter_gradient`](Self::filter_gradient) into a new tensor of `layout`, which has the
    /// filter's shape.
    pub fn eval_filter_gradient(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        output_gradient: &dyn AsTensor,
        layout: Layout,
    ) -> Result<TensorBuf> {
        new_output(stream, layout, |gradient| {
            self.filter_gradient(stream, &input.as_input(), &output_gradient.as_input(), gradient)
        })
    }

    /// What is only added has no part in the gradients.
    fn linear(&self) -> Result<Self> {
        match self.operation.activation {
            None => Ok(Self { terms: [None; INPUTS], ..*self }),
            Some(activation) => Err(error!(
                InvalidArgument,
                "a convolution's gradients do not pass through its {activation}; apply that \
                 derivative with `kernels::map`, and leave the activation out here"
            )),
        }
    }

    fn queue(
        &self,
        stream: &Stream,
        read: [(usize, &Tensor<'_>); 2],
        written: usize,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let mut inputs = self.terms;
        read.into_iter().for_each(|(place, tensor)| inputs[place] = Some(tensor));
        let call = Call { inputs: &inputs, outputs: &mut [output], coefficients: () };
        planning::run(stream, Correlation { written, ..self.operation }, self.options, call)
    }
}
