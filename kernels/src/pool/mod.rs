//! Max and average pooling, and their gradients.
#![allow(unsafe_code)]

mod plan;
pub(crate) mod samples;

use cutwater_core::{
    AsTensor, ByValue, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};
use plan::{Pass, Plan, Problem};

use crate::{
    tensor::{Placed, check_float, check_shape},
    variant::Variant,
    window::{PerAxis, Slide, Window},
};

/// The most elements, or *taps*, in a window. One thread visits a whole window, so this bounds how
/// long it runs.
const MOST_TAPS: usize = 1 << 20;

/// The maximum or the average of each window of a tensor `[batch, channels, ..]`, which has one to
/// three spatial axes and any strides. Each tensor is f32, f16 or bf16.
///
/// Each option takes a value for each spatial axis, or one for them all. Channels last is the
/// faster order. To average whole images, [`reduce`](crate::reduce) is faster. Each size, stride
/// and dilation compiles a kernel of its own.
///
/// ```no_run
/// # use cutwater_core::{Result, Stream, TensorBuf};
/// # fn f(stream: &Stream, x: TensorBuf) -> Result<TensorBuf> {
/// cutwater_kernels::Pooling::max(&[3]).stride(&[2]).padding(&[1]).eval(stream, &x)
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "max_pool2d", alias = "avg_pool2d", alias = "cudnnPoolingForward")]
#[must_use]
pub struct Pooling {
    is_max: bool,
    size: PerAxis,
    window: Window,
    counts_padding: bool,
}

impl Pooling {
    /// The greatest element of each window of this size, or NaN if it has one. It ignores padding.
    pub fn max(size: &[usize]) -> Self {
        Self { is_max: true, ..Self::average(size) }
    }

    /// The mean of each window of this size.
    pub fn average(size: &[usize]) -> Self {
        let window = Window::default().stride(size);
        Self { is_max: false, size: PerAxis::new(size), window, counts_padding: true }
    }

    /// Sets the step between windows, which is otherwise their size.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { window: self.window.stride(stride), ..self }
    }

    /// Lets windows reach this far past both ends of each axis. One that holds only padding has
    /// the maximum −∞, and the average NaN if padding is not counted.
    pub fn padding(self, padding: &[usize]) -> Self {
        self.uneven_padding(padding, padding)
    }

    /// Lets windows reach this far before the start and after the end of each axis.
    pub fn uneven_padding(self, before: &[usize], after: &[usize]) -> Self {
        Self { window: self.window.padding(before, after), ..self }
    }

    /// Sets the step between a window's elements, which is otherwise 1.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { window: self.window.dilation(dilation), ..self }
    }

    /// Sets whether an average counts padding as zeroes, as it otherwise does, or leaves it out.
    #[doc(alias = "count_include_pad")]
    pub fn count_padding(self, counts_padding: bool) -> Self {
        Self { counts_padding, ..self }
    }

    /// A dense layout for the output, of the input's type, with channels last if the input has them so.
    pub fn output(&self, input: &Layout) -> Result<Layout> {
        Window::output_like(input, input.dtype(), &self.check(input)?.1)
    }

    /// Queues the pooling of `input` into a new tensor, whose layout [`output`](Self::output) gives.
    pub fn eval(&self, stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
        let input = input.as_input();
        let layout = self.output(input.layout())?;
        internal::new_output(stream, layout, |output| self.run(stream, &input, output))
    }

    /// Queues the pooling of `input` into `output`.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let problem = self.problem(input.layout(), ("the output", output.layout()))?;
        let pass = if self.is_max { Pass::Max } else { Pass::Average };
        launch(stream, &problem, pass, input, None, output)
    }

    /// Queues the gradient of `input`, from that of the output. The first of equal maxima takes
    /// all of a window's gradient. An average does not read `input`. The result is the same in every run.
    #[doc(alias = "backward", alias = "cudnnPoolingBackward")]
    pub fn input_gradient(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output_gradient: &Tensor<'_>,
        input_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (own, pooled) = (input.layout(), output_gradient.layout());
        let problem = self.problem(own, ("the output's gradient", pooled))?;
        check_float("the input's gradient", input_gradient.layout())?;
        check_shape("the input's gradient", input_gradient.layout(), own.shape())?;
        if !self.is_max {
            return launch(
                stream,
                &problem,
                Pass::AverageBackward,
                output_gradient,
                None,
                input_gradient,
            );
        }
        let layout = Window::output_like(own, problem.tap_type(), pooled.shape())?;
        let mut argmax = TensorBuf::alloc(stream, layout)?;
        launch(stream, &problem, Pass::ArgMax, input, None, &mut argmax.as_tensor_mut()?)?;
        launch(
            stream,
            &problem,
            Pass::MaxBackward,
            output_gradient,
            Some(&argmax.as_tensor()),
            input_gradient,
        )
    }

    /// [`input_gradient`](Self::input_gradient) into a new tensor of the input's type, with
    /// channels last if the input has them so.
    pub fn eval_input_gradient(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        output_gradient: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let input = input.as_input();
        let own = input.layout();
        Window::axes_of("the input", own)?;
        internal::new_output(
            stream,
            Window::output_like(own, own.dtype(), own.shape())?,
            |gradient| self.input_gradient(stream, &input, &output_gradient.as_input(), gradient),
        )
    }

    /// The window along each axis, and the shape of the output.
    fn check(&self, input: &Layout) -> Result<(Vec<Slide>, Vec<usize>)> {
        check_float("the input", input)?;
        let size = self.size.resolve("window's size", Window::axes_of("the input", input)?, 1)?;
        let (slides, (planes, sizes)) = (self.window.slides(&size)?, input.shape().split_at(2));
        if size.iter().fold(1usize, |taps, &size| taps.saturating_mul(size)) > MOST_TAPS {
            return Err(error!(
                Unsupported,
                "a window of {size:?} has more than {MOST_TAPS} elements; pool in two steps, or `reduce`"
            ));
        } else if sizes.contains(&0) {
            return Err(error!(
                InvalidArgument,
                "the input is {input}, so its windows are empty; give each spatial axis an element"
            ));
        }
        let positions = slides.iter().zip(sizes).map(|(slide, &size)| slide.positions(size));
        let shape = planes.iter().copied().map(Ok).chain(positions).collect::<Result<_>>()?;
        Ok((slides, shape))
    }

    fn problem(&self, input: &Layout, (role, output): (&str, &Layout)) -> Result<Problem> {
        let (slides, shape) = self.check(input)?;
        check_float(role, output)?;
        check_shape(role, output, &shape)?;
        let counts_padding = self.counts_padding || self.is_max;
        Ok(Problem { slides, counts_padding, input: *input, output: *output })
    }
}

fn launch(
    stream: &Stream,
    problem: &Problem,
    pass: Pass,
    source: &Tensor<'_>,
    argmax: Option<&Tensor<'_>>,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    internal::check_device(stream, target.memory().device())?;
    if target.layout().extent() == 0 {
        return Ok(());
    }
    // Only `MaxBackward` reads `argmax`. The other passes get the source in its place, and ignore
    // it.
    let argmax = argmax.unwrap_or(source);
    let Plan { kernel, grid, geometry } =
        problem.plan(pass, [source.placement(), argmax.placement()], &target.placement());
    let kernel = kernel.kernel(&stream.device())?;
    let arguments = (target.memory_mut(), source.memory(), argmax.memory(), ByValue(geometry));
    // SAFETY: the shapes were checked against each other. One thread writes each element of the
    // target, and reads only positions that it has compared with the sizes, or else the first.
    unsafe { stream.launch(kernel, grid, arguments) }
}

#[cfg(test)]
mod tests {
    use cutwater_core::{DType, ErrorKind::*};
    use cutwater_testing::assert_refused;

    use super::*;

    #[test]
    fn the_output_has_the_usual_size_and_the_inputs_order() {
        let images = |shape| Layout::channels_last(DType::F16, shape).unwrap();
        let stem = Pooling::max(&[3]).stride(&[2]).padding(&[1]);
        assert_eq!(stem.output(&images(&[2, 8, 112, 9])).unwrap(), images(&[2, 8, 56, 5]));
        assert_eq!(Pooling::average(&[2]).output(&images(&[1, 3, 7])).unwrap(), images(&[1, 3, 3]));
        assert_refused(stem.output(&images(&[2, 8])), InvalidArgument, &["[2, 8]", "spatial"]);
        assert_refused(stem.output(&images(&[2, 8, 0])), InvalidArgument, &["empty"]);
        let vast = Pooling::max(&[1 << 30]).padding(&[1 << 29]);
        assert_refused(vast.output(&images(&[1; 5])), Unsupported, &["1048576"]);
    }
}
