//! A linear layer, with what comes before and after it in a transformer.

mod steps;

use cutwater_core::{
    Activation, AsTensor, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut, error,
    internal::{check_device, new_output},
};
use cutwater_kernels::{
    Weights, copy, eval_copy,
    internal::{Addend, FewRows, MOST_ELEMENTS, check_dtype, check_float, check_shape},
};

/// `output = input × weightsᵀ + bias + residual`, for weights that are a tensor or
/// [packed](cutwater_kernels::PackedWeights), with RMSNorm before and a gate after if asked.
///
/// ```no_run
/// # use {cutwater_core::*, cutwater_cublas::Linear, cutwater_kernels::PackedWeights};
/// # fn f(stream: &Stream, mut x: TensorBuf, gains: Tensor, [gate, up, down]: [PackedWeights; 3]) -> Result<()> {
/// // The MLP of a Llama layer, which for up to 4 rows is two launches.
/// let gated = Linear::new().rms_norm(&gains, 1e-5).gate(&gate, Activation::Silu);
/// let hidden = gated.eval(stream, &x, &up)?;
/// Linear::new().accumulate(true).run(stream, &hidden.as_tensor(), &down, &mut x.as_tensor_mut()?)
/// # }
/// ```
///
/// The input is `[.., inputs]`, the weights are `[outputs, inputs]`, and the output is
/// `[.., outputs]`. Each tensor is f32, f16 or bf16, and dense weights have the input's type. Any
/// strides and alignment work.
///
/// A few rows of f16 or bf16 take one kernel, which reads the weights at the speed of memory. More
/// go through [`Gemm`](crate::Gemm), for which packed weights are dequantized a part at a time.
#[derive(Clone, Debug)]
#[doc(alias = "SwiGLU", alias = "QMatMul")]
#[must_use]
pub struct Linear<'a> {
    norm: Option<(&'a Tensor<'a>, f32)>,
    gate: Option<(Weights<'a>, Activation)>,
    bias: Option<&'a Tensor<'a>>,
    addend: Addend<'a>,
    options: PlanOptions,
}

impl Default for Linear<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Linear<'a> {
    /// The plain product.
    pub fn new() -> Self {
        let options = PlanOptions::new();
        Self { norm: None, gate: None, bias: None, addend: Addend::Nothing, options }
    }

    /// First replaces each row `x` by `x / sqrt(mean of squares + epsilon) × gains`, rounded to the
    /// input's type.
    pub fn rms_norm(self, gains: &'a Tensor<'a>, epsilon: f32) -> Self {
        Self { norm: Some((gains, epsilon)), ..self }
    }

    /// Adds a vector to each row of the product.
    pub fn bias(self, bias: &'a Tensor<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Multiplies the product and its bias by `activation(input × gateᵀ)`. The gate has the weights'
    /// shape, and is fastest if it is of their kind too. Where the layer runs in steps, an output of the
    /// input's type has both products rounded to that type first, which in f16 can overflow.
    pub fn gate(self, gate: impl Into<Weights<'a>>, activation: Activation) -> Self {
        Self { gate: Some((gate.into(), activation)), ..self }
    }

    /// Adds a tensor of the output's shape, last of all.
    pub fn residual(self, residual: &'a Tensor<'a>) -> Self {
        Self { addend: Addend::Residual(residual), ..self }
    }

    /// Whether to take what the output held as the [residual](Self::residual).
    pub fn accumulate(self, accumulates: bool) -> Self {
        match (accumulates, self.addend) {
            (true, _) => Self { addend: Addend::Output, ..self },
            (false, Addend::Output) => Self { addend: Addend::Nothing, ..self },
            (false, _) => self,
        }
    }

    /// Sets how the plan is chosen where [`Gemm`](crate::Gemm) does the work.
    pub fn options(self, options: PlanOptions) -> Self {
        Self { options, ..self }
    }

    /// Queues the layer into a new, contiguous tensor of the input's type.
    pub fn eval<'w>(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        weights: impl Into<Weights<'w>>,
    ) -> Result<TensorBuf> {
        if matches!(self.addend, Addend::Output) {
            return Err(error!(
                InvalidArgument,
                "a new output holds nothing to accumulate to; give a residual, or use `run`"
            ));
        }
        let (input, weights) = (input.as_input(), weights.into());
        let shape = output_shape(input.layout(), &weights)?;
        let layout = Layout::contiguous(input.layout().dtype(), &shape)?;
        new_output(stream, layout, |output| self.run(stream, &input, weights, output))
    }

    /// Queues the layer into `output`.
    pub fn run<'w>(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        weights: impl Into<Weights<'w>>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let weights = weights.into();
        self.check(input.layout(), &weights, output.layout())?;
        check_device(stream, output.memory().device())?;
        if output.layout().extent() == 0 {
            return Ok(());
        }
        let matrix = matrix_shape(output.layout());
        if let Ok(mut output) = output.reborrow().reshape(&matrix) {
            return self.run_into_matrix(stream, input, &weights, &mut output);
        }
        let mut temporary = contiguous_copy(stream, &output.as_tensor())?;
        self.run_into_matrix(
            stream,
            input,
            &weights,
            &mut temporary.as_tensor_mut()?.reshape(&matrix)?,
        )?;
        copy(stream, &temporary.as_tensor(), output)
    }

    fn check(&self, input: &Layout, weights: &Weights<'_>, output: &Layout) -> Result<()> {
        check_float("the input", input)?;
        check_float("the output", output)?;
        check_shape("the output", output, &output_shape(input, weights)?)?;
        let shape @ [outputs, inputs] = shape_of(weights)?;
        if outputs.saturating_mul(inputs) > MOST_ELEMENTS {
            return Err(error!(
                Unsupported,
                "the weights have the shape {shape:?}, and a layer takes up to 2^40; split it"
            ));
        }
        let gate = self.gate.as_ref().map(|(gate, _)| gate);
        if let Some(own) = gate.map(shape_of).transpose()?.filter(|own| *own != shape) {
            return Err(error!(
                InvalidArgument,
                "the gate has the shape {own:?}; give it that of the weights, {shape:?}"
            ));
        }
        for (role, factor) in [("the tensor of weights", Some(weights)), ("the gate", gate)] {
            if let Some(Weights::Dense(tensor)) = factor {
                check_dtype(role, tensor.layout(), input.dtype())?;
            }
        }
        for (role, term, shape) in [
            ("the vector of gains", self.norm.map(|(gains, _)| gains), &[inputs][..]),
            ("the bias", self.bias, &[outputs]),
            ("the residual", self.separate_residual(), output.shape()),
        ] {
            if let Some(term) = term {
                check_float(role, term.layout())?;
                check_shape(role, term.layout(), shape)?;
            }
        }
        Ok(())
    }

    fn separate_residual(&self) -> Option<&'a Tensor<'a>> {
        if let Addend::Residual(residual) = self.addend { Some(residual) } else { None }
    }

    fn run_into_matrix(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        weights: &Weights<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (mut input_copy, mut residual_copy) = (None, None);
        let input = as_matrix(stream, input, &mut input_copy)?;
        let residual = self.separate_residual();
        let residual =
            residual.map(|own| as_matrix(stream, own, &mut residual_copy)).transpose()?;
        let (gate, activation) = self.gate.as_ref().map(|(gate, own)| (gate, *own)).unzip();
        let layer = FewRows {
            input: &input,
            norm: self.norm,
            weights,
            gate,
            alpha: 1.0,
            bias: self.bias,
            beta: 1.0,
            addend: residual.as_ref().map_or(self.addend, Addend::Residual),
            activation,
        };
        match layer.problem(output.layout()).pays(&stream.device()) {
            true => layer.run(stream, output),
            false => steps::run(stream, layer, self.options, output),
        }
    }
}

/// `[outputs, inputs]`.
fn shape_of(weights: &Weights<'_>) -> Result<[usize; 2]> {
    match weights {
        Weights::Packed(packed) => Ok(packed.shape()),
        Weights::Dense(tensor) => tensor.layout().shape().try_into().map_err(|_| {
            let layout = tensor.layout();
            error!(
                InvalidArgument,
                "the weights are {layout}; give them the axes [outputs, inputs]"
            )
        }),
        other => Err(error!(Unsupported, "cannot multiply by {other:?}")),
    }
}

fn output_shape(input: &Layout, weights: &Weights<'_>) -> Result<Vec<usize>> {
    let shape @ [outputs, inputs] = shape_of(weights)?;
    match input.shape().split_last() {
        Some((&last, leading)) if last == inputs => Ok([leading, &[outputs]].concat()),
        _ => Err(error!(
            InvalidArgument,
            "the input is {input} and the weights have the shape {shape:?}; they must be [.., \
             inputs] and [outputs, inputs]"
        )),
    }
}

/// With all axes but the last merged. There is at least one.
fn matrix_shape(layout: &Layout) -> [usize; 2] {
    let (leading, last) = layout.shape().split_at(layout.shape().len() - 1);
    [leading.iter().product(), last[0]]
}

fn contiguous_copy(stream: &Stream, tensor: &Tensor<'_>) -> Result<TensorBuf> {
    eval_copy(stream, tensor, Layout::contiguous(tensor.layout().dtype(), tensor.layout().shape())?)
}

/// A view of `tensor`, or if no strides describe one, of a copy that is kept in `spare`.
fn as_matrix<'a>(
    stream: &Stream,
    tensor: &Tensor<'a>,
    spare: &'a mut Option<TensorBuf>,
) -> Result<Tensor<'a>> {
    let shape = matrix_shape(tensor.layout());
    match tensor.reshape(&shape) {
        Ok(view) => Ok(view),
        Err(_) => spare.insert(contiguous_copy(stream, tensor)?).reshape(&shape),
    }
}
