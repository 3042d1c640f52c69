//! Describing and running a matrix product.

use cutwater_core::{
    Activation, AsTensor, DType, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut,
    error, internal::new_output,
};
use cutwater_planning::{self as planning, Call};

use crate::{
    call::Coefficients,
    problem::{self, A, B, BIAS, INPUTS, OUTPUT_SCALE, Product, RESIDUAL, SCALES},
};

/// `output = activation(alpha × A × B + beta × C + bias)`.
///
/// Shapes follow NumPy's `matmul`: A is `[.., m, k]`, B is `[.., k, n]`, the leading axes
/// broadcast, and a tensor of one axis is a vector. Any strides and alignment work. Each size is at
/// most 2³¹ − 1, and may be 0; a tensor as a whole may be larger. The bias, the residual and the scales broadcast to the output.
///
/// | A and B | Sums |
/// |---|---|
/// | f64 | f64 |
/// | f32, f16 or bf16 | f32 |
/// | f8e4m3, and one of them may be f8e5m2 | f32 |
/// | i8 | i32 |
///
/// The output has any floating-point type, or i32 for i8.
/// f32 is not rounded to TF32 unless the [options](Self::options) allow it.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "cublasLtMatmul", alias = "cublasGemmEx", alias = "matmul", alias = "gemv")]
#[must_use]
pub struct Gemm<'a> {
    inputs: [Option<&'a Tensor<'a>>; INPUTS],
    alpha: f64,
    beta: Option<f64>,
    activation: Option<Activation>,
    pub(crate) options: PlanOptions,
}

impl Default for Gemm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Gemm<'a> {
    /// The plain product.
    pub fn new() -> Self {
        let options = PlanOptions::new();
        Self { inputs: [None; INPUTS], alpha: 1.0, beta: None, activation: None, options }
    }

    fn with(mut self, place: usize, tensor: &'a Tensor<'a>) -> Self {
        self.inputs[place] = Some(tensor);
        self
    }

    /// Multiplies the product by a number.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Adds this multiple of C, which is the [residual](Self::residual) if there is one, and
    /// otherwise what the output held. At 0, C is not read.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }

    /// Adds a separate C. [`beta`](Self::beta) is then 1 unless it is set.
    pub fn residual(self, residual: &'a Tensor<'a>) -> Self {
        self.with(RESIDUAL, residual)
    }

    /// Adds a bias. A vector of the output's type along its last axis costs nothing.
    pub fn bias(self, bias: &'a Tensor<'a>) -> Self {
        self.with(BIAS, bias)
    }

    /// Applies a function after all additions.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Multiplies the product by the scales that A and B were quantised with: one for a whole
    /// tensor, or `[m, 1]` and `[n]` for each row and column. Single f32 scales of 8-bit
    /// floating-point tensors cost nothing, and on Hopper with cuBLAS 12.9 neither do such vectors.
    #[doc(alias = "scaled_mm")]
    pub fn scales(self, of_a: &'a Tensor<'a>, of_b: &'a Tensor<'a>) -> Self {
        self.with(SCALES[0], of_a).with(SCALES[1], of_b)
    }

    /// Multiplies each result last of all, to bring it into the range of an 8-bit output.
    pub fn output_scale(self, scale: &'a Tensor<'a>) -> Self {
        self.with(OUTPUT_SCALE, scale)
    }

    /// Sets how the plan is chosen.
    pub fn options(self, options: PlanOptions) -> Self {
        Self { options, ..self }
    }

    /// A contiguous layout for the product of `a` and `b`. Its type is theirs, or i32 for i8, or
    /// bf16 for the 8-bit floating-point types.
    pub fn output(&self, a: &Layout, b: &Layout) -> Result<Layout> {
        let dtype = match a.dtype() {
            DType::I8 => DType::I32,
            DType::F8E4M3 | DType::F8E5M2 => DType::BF16,
            own => own,
        };
        Layout::contiguous(dtype, &problem::output_shape(a, b)?)
    }

    /// Queues the product into a new tensor, whose layout [`output`](Self::output) gives.
    pub fn eval(&self, stream: &Stream, a: &dyn AsTensor, b: &dyn AsTensor) -> Result<TensorBuf> {
        self.check_nothing_is_kept()?;
        let (a, b) = (a.as_input(), b.as_input());
        let layout = self.output(a.layout(), b.layout())?;
        new_output(stream, layout, |output| self.run(stream, &a, &b, output))
    }

    /// Queues the product into `output`.
    pub fn run(
        &self,
        stream: &Stream,
        a: &Tensor<'_>,
        b: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (product, inputs, coefficients) = self.describe(a, b);
        let call = Call { inputs: &inputs, outputs: &mut [output], coefficients };
        planning::run(stream, product, self.options, call)
    }

    /// For a call that allocates its output.
    pub(crate) fn check_nothing_is_kept(&self) -> Result<()> {
        if let (Some(beta), None) = (self.beta.filter(|&beta| beta != 0.0), self.inputs[RESIDUAL]) {
            return Err(error!(
                InvalidArgument,
                "beta is {beta}, but a new output holds nothing to add; give a residual, or use `run`"
            ));
        }
        Ok(())
    }

    pub(crate) fn describe<'t>(
        &'t self,
        a: &'t Tensor<'t>,
        b: &'t Tensor<'t>,
    ) -> (Product, [Option<&'t Tensor<'t>>; INPUTS], Coefficients) {
        let Gemm { inputs, alpha, beta, activation, .. } = Gemm::with(*self, A, a).with(B, b);
        let beta = beta.unwrap_or(if inputs[RESIDUAL].is_some() { 1.0 } else { 0.0 });
        let is_integer = a.layout().dtype() == DType::I8;
        let product = Product {
            adds: beta != 0.0,
            scales_integers: is_integer && (alpha != 1.0 || beta != 0.0 && beta != 1.0),
            activation,
        };
        (product, inputs, Coefficients { alpha, beta })
    }
}
