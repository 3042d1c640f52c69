//! Products for training: one that keeps what its activation was given, and those of a linear
//! layer's gradients.

mod operation;
mod own;
mod plan;

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error,
    internal::new_output,
};
use cutwater_planning::{self as planning, Call};
use operation::{Extra, PRE_ACTIVATION, Training};

use crate::{
    Gemm,
    call::Coefficients,
    problem::{INPUTS, Product, RESIDUAL},
};

impl Gemm<'_> {
    /// As [`run`](Self::run), and keeps what the activation was given, which
    /// [`activation_gradient`](Self::activation_gradient) needs. It has the output's shape, and its
    /// type or a wider one. It is fastest with the output's type and layout.
    #[doc(alias = "GELU_AUX")]
    pub fn run_for_training(
        &self,
        stream: &Stream,
        a: &Tensor<'_>,
        b: &Tensor<'_>,
        output: &mut TensorMut<'_>,
        pre_activation: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (product, inputs, coefficients) = self.describe(a, b);
        let operation = Training { product, extra: Extra::PreActivation };
        let outputs = &mut [&mut output.reborrow(), &mut pre_activation.reborrow()];
        planning::run(
            stream,
            operation,
            self.options,
            Call { inputs: &inputs, outputs, coefficients },
        )
    }

    /// [`run_for_training`](Self::run_for_training) into new tensors: the output, and what the
    /// activation was given.
    pub fn eval_for_training(
        &self,
        stream: &Stream,
        a: &dyn AsTensor,
        b: &dyn AsTensor,
    ) -> Result<[TensorBuf; 2]> {
        self.check_nothing_is_kept()?;
        let (a, b) = (a.as_input(), b.as_input());
        let layout = self.output(a.layout(), b.layout())?;
        let mut kept = TensorBuf::alloc(stream, layout)?;
        let output = new_output(stream, layout, |output| {
            self.run_for_training(stream, &a, &b, output, &mut kept.as_tensor_mut()?)
        })?;
        Ok([output, kept])
    }

    /// Takes a gradient back through a layer, and through the [`activation`](Self::activation)
    /// before that layer: `output = alpha × A × B × activation′(pre_activation)`. A is the gradient
    /// of the layer's output, and B its weight.
    ///
    /// A `bias_gradient` gets the sum of the output's rows, plus [`beta`](Self::beta) times what it
    /// held. That is the gradient of a bias that was added before the activation. The output itself
    /// is always overwritten. All are f64, f32, f16 or bf16, and the description may have no tensors.
    ///
    /// ```no_run
    /// # use {cutwater_core::*, cutwater_cublas::Gemm};
    /// # fn f(stream: &Stream, [x, up, bias, down, dy]: [Tensor; 5], [mut dz, mut dbias]: [TensorMut; 2]) -> Result<()> {
    /// let gelu = Gemm::new().activation(Activation::GeluTanh);
    /// let [hidden, z] = gelu.bias(&bias).eval_for_training(stream, &x, &up.t()?)?;
    /// let y = Gemm::new().eval(stream, &hidden, &down.t()?)?;
    /// // Later, from the gradient of y:
    /// gelu.activation_gradient(stream, &dy, &down, &z.as_tensor(), &mut dz, Some(&mut dbias))
    /// # }
    /// ```
    #[doc(alias = "DGELU", alias = "DGELU_BGRAD", alias = "backward")]
    pub fn activation_gradient(
        &self,
        stream: &Stream,
        a: &Tensor<'_>,
        b: &Tensor<'_>,
        pre_activation: &Tensor<'_>,
        output: &mut TensorMut<'_>,
        bias_gradient: Option<&mut TensorMut<'_>>,
    ) -> Result<()> {
        let (product, factors, coefficients) = self.describe_gradient(a, b)?;
        let Some(activation) = product.activation else {
            return Err(error!(
                InvalidArgument,
                "there is no activation to take the gradient of; set one, or use `run`"
            ));
        };
        if product.adds && bias_gradient.is_none() {
            return Err(error!(
                InvalidArgument,
                "beta is {}, but there is no bias's gradient for it to keep; leave it out",
                coefficients.beta
            ));
        }
        let mut inputs = [None; PRE_ACTIVATION + 1];
        inputs[..INPUTS].copy_from_slice(&factors);
        inputs[PRE_ACTIVATION] = Some(pre_activation);
        let extra = Extra::ActivationGradient(activation);
        let operation = Training { product: Product::default(), extra };
        let mut outputs = [Some(output.reborrow()), bias_gradient.map(TensorMut::reborrow)];
        let outputs = &mut outputs.iter_mut().flatten().collect::<Vec<_>>();
        planning::run(
            stream,
            operation,
            self.options,
            Call { inputs: &inputs, outputs, coefficients },
        )
    }

    /// [`activation_gradient`](Self::activation_gradient) into a new tensor, whose layout
    /// [`output`](Self::output) gives.
    pub fn eval_activation_gradient(
        &self,
        stream: &Stream,
        a: &dyn AsTensor,
        b: &dyn AsTensor,
        pre_activation: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let [a, b, pre_activation] = [a, b, pre_activation].map(AsTensor::as_input);
        new_output(stream, self.output(a.layout(), b.layout())?, |output| {
            self.activation_gradient(stream, &a, &b, &pre_activation, output, None)
        })
    }

    /// Queues the gradients of the weight and the bias of `output = input × weightᵀ + bias`. Each is
    /// multiplied by [`alpha`](Self::alpha), and added to [`beta`](Self::beta) times what its tensor
    /// held.
    ///
    /// | Tensor | Shape |
    /// |---|---|
    /// | The input | `[rows, inputs]` |
    /// | The output's gradient | `[rows, outputs]` |
    /// | The weight's gradient | `[outputs, inputs]` |
    /// | The bias's gradient | `[outputs]` |
    ///
    /// All are f64, f32, f16 or bf16, and the first two have one type. The description may have no
    /// tensors and no activation. For a layer with no bias, [`run`](Self::run) the product of the
    /// second one's transpose and the first.
    #[doc(alias = "BGRADB", alias = "wgrad")]
    pub fn parameter_gradients(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output_gradient: &Tensor<'_>,
        weight_gradient: &mut TensorMut<'_>,
        bias_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        weight_shape(output_gradient.layout(), input.layout())?;
        let transposed = output_gradient.t()?;
        let (product, inputs, coefficients) = self.describe_gradient(&transposed, input)?;
        if let Some(activation) = product.activation {
            return Err(error!(
                InvalidArgument,
                "the gradients of parameters take no {activation}; leave it out, and give them the \
                 result of `activation_gradient`"
            ));
        }
        let operation = Training { product, extra: Extra::BiasGradient };
        let outputs = &mut [&mut weight_gradient.reborrow(), &mut bias_gradient.reborrow()];
        planning::run(
            stream,
            operation,
            self.options,
            Call { inputs: &inputs, outputs, coefficients },
        )
    }

    /// [`parameter_gradients`](Self::parameter_gradients) into new, contiguous tensors of f32, or
    /// of f64 for f64.
    pub fn eval_parameter_gradients(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        output_gradient: &dyn AsTensor,
    ) -> Result<[TensorBuf; 2]> {
        self.check_nothing_is_kept()?;
        let (upstream, input) = (output_gradient.as_input(), input.as_input());
        let shape = weight_shape(upstream.layout(), input.layout())?;
        let dtype = if input.layout().dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let mut of_bias = TensorBuf::alloc(stream, Layout::contiguous(dtype, &shape[..1])?)?;
        let of_weight = new_output(stream, Layout::contiguous(dtype, &shape)?, |of_weight| {
            let of_bias = &mut of_bias.as_tensor_mut()?;
            self.parameter_gradients(stream, &input, &upstream, of_weight, of_bias)
        })?;
        Ok([of_weight, of_bias])
    }

    fn describe_gradient<'t>(
        &'t self,
        a: &'t Tensor<'t>,
        b: &'t Tensor<'t>,
    ) -> Result<(Product, [Option<&'t Tensor<'t>>; INPUTS], Coefficients)> {
        let described @ (_, inputs, _) = self.describe(a, b);
        if inputs[RESIDUAL..].iter().any(Option::is_some) {
            return Err(error!(
                InvalidArgument,
                "a gradient's product takes no residual, bias or scale; describe it without them"
            ));
        }
        Ok(described)
    }
}

fn weight_shape(output_gradient: &Layout, input: &Layout) -> Result<[usize; 2]> {
    match (output_gradient.shape(), input.shape()) {
        (&[rows, outputs], &[same_rows, inputs]) if rows == same_rows => Ok([outputs, inputs]),
        (upstream, input) => Err(error!(
            InvalidArgument,
            "the output's gradient has shape {upstream:?} and the input {input:?}; give two \
             matrices with a row for each token, as `reshape` makes of a batch"
        )),
    }
}
