//! Describing and running a Fourier transform.

use std::ptr;

use cutwater_core::{
    AsTensor, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut,
    internal::{new_output, stream_local},
};
use cutwater_planning::{self as planning, Call};

use crate::{
    envelope::needs_bluestein,
    transform::{Kind, Normalization, Transform},
};

/// The discrete Fourier transform of a tensor's last one to three axes, as in NumPy and PyTorch. The
/// axes before them are a batch, which may be empty. To transform other axes, pass a view that has
/// them last.
///
/// A complex tensor has one more axis at its end, of size 2, for the real and the imaginary part. That
/// is the form of PyTorch's `view_as_real`.
///
/// | | Input | Output |
/// |---|---|---|
/// | [`forward`](Self::forward), [`inverse`](Self::inverse) | `[.., n, 2]` | `[.., n, 2]` |
/// | [`forward_real`](Self::forward_real) | `[.., n]` | `[.., n / 2 + 1, 2]` |
/// | [`inverse_real`](Self::inverse_real) | `[.., n / 2 + 1, 2]` | `[.., n]` |
///
/// Each tensor is f64, f32, f16 or bf16. The arithmetic is in f64 if either is, and otherwise in f32.
/// Any strides and alignment work, and the input is never changed. One transform has at least 1 and
/// at most 2³¹ − 2²⁰ points; a batch may be larger.
///
/// An unscaled transform of contiguous f32 or f64 tensors is one call of cuFFT. Other layouts and
/// types, a scale, and `inverse_real` add passes of our own kernels, which need NVRTC.
///
/// cuFFT cannot plan a length that has a prime factor above 127 while a graph is being captured. So
/// make such a call once before you capture it, or it is refused as `NotCapturable`. That first call
/// also waits for other threads' captures to end, for up to 10 seconds.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "cufftPlanMany", alias = "dft")]
#[must_use]
pub struct Fft {
    transform: Transform,
    options: PlanOptions,
}

impl Fft {
    fn new(kind: Kind) -> Self {
        Self { transform: Transform::new(kind), options: PlanOptions::new() }
    }

    /// From complex to complex: `output[k] = Σ input[j] × exp(−2πi × j × k / n)`.
    #[doc(alias = "fft2", alias = "fftn", alias = "cufftExecC2C")]
    pub fn forward() -> Self {
        Self::new(Kind::Forward)
    }

    /// The inverse of [`forward`](Self::forward), which has the other sign in the exponent.
    #[doc(alias = "ifft", alias = "ifft2", alias = "ifftn")]
    pub fn inverse() -> Self {
        Self::new(Kind::Inverse)
    }

    /// From real to complex. The last transformed axis keeps only its first `n / 2 + 1` terms, since
    /// the others are their conjugates.
    #[doc(alias = "rfft", alias = "rfft2", alias = "rfftn", alias = "cufftExecR2C")]
    pub fn forward_real() -> Self {
        Self::new(Kind::ForwardReal)
    }

    /// The inverse of [`forward_real`](Self::forward_real). `length` is the size of the output's last
    /// axis, which the input leaves open, since two lengths have the same number of terms.
    ///
    /// What no real signal's spectrum could hold is ignored, as in NumPy. With one axis, that is the
    /// imaginary part of the first term, and of the last if `length` is even.
    #[doc(alias = "irfft", alias = "irfft2", alias = "irfftn", alias = "cufftExecC2R")]
    pub fn inverse_real(length: usize) -> Self {
        Self::new(Kind::InverseReal(length))
    }

    /// Transforms this many axes, from 1 to 3, where otherwise it is 1. The axis of a complex number's
    /// two parts does not count.
    pub fn last_axes(self, count: usize) -> Self {
        Self { transform: Transform { axes: count, ..self.transform }, ..self }
    }

    /// Sets how the result is scaled.
    #[doc(alias = "norm")]
    pub fn normalization(self, normalization: Normalization) -> Self {
        Self { transform: Transform { normalization, ..self.transform }, ..self }
    }

    /// Sets the workspace limit. The other options change nothing: there is one plan, which is
    /// repeatable.
    pub fn options(self, options: PlanOptions) -> Self {
        Self { options, ..self }
    }

    /// A contiguous layout for the transform of `input`, in its type.
    pub fn output(&self, input: &Layout) -> Result<Layout> {
        Layout::contiguous(input.dtype(), &self.transform.output_shape(input)?)
    }

    /// Queues the transform into a new tensor, whose layout [`output`](Self::output) gives.
    pub fn eval(&self, stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
        let input = input.as_input();
        new_output(stream, self.output(input.layout())?, |output| self.run(stream, &input, output))
    }

    /// Queues the transform into `output`.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let capture = self.owning_capture(stream, input.layout())?;
        let call = Call { inputs: &[Some(input)], outputs: &mut [output], coefficients: () };
        let options = self.options.autotune(false);
        planning::run(stream, Transform { capture, ..self.transform }, options, call)
    }

    /// A number for the open capture, if it needs a plan to itself.
    ///
    /// A plan of three axes may spread its batch over streams of its own. Those would stay in a
    /// capture until it ends, and draw other threads' work into it. That is reported only of lengths
    /// with small factors, which are also the only ones that can be planned inside a capture.
    fn owning_capture(&self, stream: &Stream, input: &Layout) -> Result<Option<usize>> {
        #[derive(Default)]
        struct Marker {
            _has_an_address: u8,
        }
        if self.transform.axes != 3
            || !stream.is_capturing()
            || self.transform.sizes(input)?.lengths.into_iter().any(needs_bluestein)
        {
            return Ok(None);
        }
        Ok(Some(ptr::from_ref::<Marker>(stream_local(stream)?).addr()))
    }
}
