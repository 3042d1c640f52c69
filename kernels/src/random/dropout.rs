//! Dropout, whose mask is computed anew wherever it is needed.
#![allow(unsafe_code)]

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use super::{THREADS, draw::Draw, is_row_major};
use crate::{
    temporary::{copy_of, eval_like, write_through},
    tensor::{Placed, check_float, check_shape, count},
    variant::{Files, Variant, files, grid},
    walk::{PACK_BYTES, alignment},
};

const UNROLL: usize = 2;

/// Sets each element to 0 with a probability, and divides the others by the probability of being kept.
/// Each tensor is f32, f16 or bf16.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::{Dropout, Generator}};
/// # fn f(stream: &Stream, generator: &mut Generator, x: TensorBuf, dy: TensorBuf) -> Result<()> {
/// let (dropout, draw) = (Dropout::new(0.1), generator.next_draw(stream)?);
/// let y = dropout.eval(stream, &x, &draw)?;
/// let dx = dropout.eval_input_gradient(stream, &dy, &draw)?;
/// # Ok(())
/// # }
/// ```
///
/// An element is dropped if the [uniform](crate::Generator::uniform) f32 at its place in the [`Draw`] is
/// below the probability. So the mask depends on neither types nor strides. A dropped element is 0 even if
/// it was infinite or NaN.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dropout<'a> {
    probability: f32,
    residual: Option<&'a Tensor<'a>>,
}

impl<'a> Dropout<'a> {
    /// Drops each element with this `probability`, from 0 to 1.
    pub fn new(probability: f32) -> Self {
        Self { probability, residual: None }
    }

    /// Adds a tensor of the input's shape to the result. Its gradient is the output's.
    pub fn residual(self, residual: &'a Tensor<'a>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Queues the dropout of `input` into an `output` of its shape.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        draw: &Draw,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.queue(stream, ["the input", "the output"], Some(input), draw, output)
    }

    /// [`run`](Self::run) into a new, contiguous tensor of the input's type.
    pub fn eval(&self, stream: &Stream, input: &dyn AsTensor, draw: &Draw) -> Result<TensorBuf> {
        eval_like(stream, input, |input, output| self.run(stream, input, draw, output))
    }

    /// [`run`](Self::run) that replaces its input. Without a residual, it also turns the output's gradient
    /// into the input's.
    pub fn run_in_place(
        &self,
        stream: &Stream,
        draw: &Draw,
        tensor: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.queue(stream, ["the tensor"; 2], None, draw, tensor)
    }

    /// Queues the gradient of the input, from that of the output and the forward pass's `draw`.
    #[doc(alias = "backward")]
    pub fn input_gradient(
        &self,
        stream: &Stream,
        output_gradient: &Tensor<'_>,
        draw: &Draw,
        input_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        let roles = ["the output's gradient", "the input's gradient"];
        Self::new(self.probability).queue(
            stream,
            roles,
            Some(output_gradient),
            draw,
            input_gradient,
        )
    }

    /// [`input_gradient`](Self::input_gradient) into a new, contiguous tensor of the given gradient's type.
    pub fn eval_input_gradient(
        &self,
        stream: &Stream,
        output_gradient: &dyn AsTensor,
        draw: &Draw,
    ) -> Result<TensorBuf> {
        eval_like(stream, output_gradient, |from, to| self.input_gradient(stream, from, draw, to))
    }

    /// With no `input`, the output's own elements are read. `roles` name the two in errors.
    fn queue(
        &self,
        stream: &Stream,
        roles: [&str; 2],
        input: Option<&Tensor<'_>>,
        draw: &Draw,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.check(roles, input.map_or(output.layout(), Tensor::layout), output.layout())?;
        internal::check_device(stream, output.memory().device())?;
        if output.layout().extent() == 0 {
            return Ok(());
        }
        let stand_in = |tensor: Option<&Tensor<'_>>| {
            let scattered = tensor.filter(|tensor| !is_row_major(&tensor.placement()));
            scattered.map(|tensor| copy_of(stream, tensor)).transpose()
        };
        let copies = [stand_in(input.or(Some(&output.as_tensor())))?, stand_in(self.residual)?];
        let [input_copy, residual_copy] =
            copies.each_ref().map(|copy| copy.as_ref().map(TensorBuf::as_tensor));
        let inputs = [input_copy.as_ref().or(input), residual_copy.as_ref().or(self.residual)];
        let suits = is_row_major(&output.placement());
        write_through(stream, output, suits, |output| self.launch(stream, inputs, draw, output))
    }

    fn check(&self, roles: [&str; 2], input: &Layout, output: &Layout) -> Result<()> {
        if !(0.0..=1.0).contains(&self.probability) {
            return Err(error!(
                InvalidArgument,
                "the dropout's probability is {}; give one from 0 to 1", self.probability
            ));
        }
        let residual = self.residual.map(|residual| ("the residual", residual.layout()));
        for (role, layout) in [(roles[0], input), (roles[1], output)].into_iter().chain(residual) {
            check_float(role, layout)?;
            check_shape(role, layout, input.shape())?;
        }
        Ok(())
    }

    /// All the tensors are dense in row-major order.
    fn launch(
        &self,
        stream: &Stream,
        [input, residual]: [Option<&Tensor<'_>>; 2],
        draw: &Draw,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let tensors = [input, residual].map(|tensor| tensor.map(Placed::placement));
        let all = || tensors.into_iter().flatten().chain([output.placement()]);
        let pack_len =
            PACK_BYTES / all().fold(1, |widest, tensor| tensor.dtype().size().max(widest));
        let kernel = DropoutKernel {
            input: tensors[0].map(|input| input.dtype()),
            residual: tensors[1].map(|residual| residual.dtype()),
            output: output.layout().dtype(),
            len: pack_len,
            align: alignment(all().map(|tensor| tensor.start), pack_len),
        };
        let (len, probability) = (count(output.layout()), f64::from(self.probability));
        let threshold = (probability * f64::from(1 << 24)).ceil() as u32;
        let scale = (1.0 - probability).recip() as f32;
        let grid = grid(len.div_ceil(THREADS * UNROLL * pack_len), [THREADS, 1]);
        let [input, residual] = [input, residual].map(|tensor| tensor.map(Tensor::memory));
        let arguments = (output.memory_mut(), input, residual, draw.words(), len, threshold, scale);
        // SAFETY: each tensor is `len` dense elements with the kernel's alignment, and one thread reads and
        // writes each. A draw has at least two words.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct DropoutKernel {
    /// There is none for work in place.
    pub(super) input: Option<DType>,
    pub(super) residual: Option<DType>,
    pub(super) output: DType,
    pub(super) len: usize,
    pub(super) align: usize,
}

impl Variant for DropoutKernel {
    const FILES: Files =
        files!["random" / "dropout.cu", "random" / "partial_packs.cuh", "random" / "philox.cuh"];

    fn source(&self) -> String {
        let Self { input, residual, output, len, align } = *self;
        format!(
            "using Input = {};\n\
             using Residual = {};\n\
             using Output = {output};\n\
             constexpr bool IN_PLACE = {}, HAS_RESIDUAL = {};\n\
             constexpr int THREADS = {THREADS}, LEN = {len}, UNROLL = {UNROLL}, ALIGN = {align};\n\
             #include \"dropout.cu\"\n",
            input.unwrap_or(output),
            residual.unwrap_or(output),
            input.is_none(),
            residual.is_some(),
        )
    }
}
