//! Describing, planning and running a convolution.
#![allow(unsafe_code)]

use cutwater_core::{Buffer, Device, Error, Layout, Result, Scalar, Slice, Stream, internal};

use crate::{engine::Engine, geometry::Geometry, graph};

/// The description of a forward 2-D convolution, without a flip of the filter, as in neural
/// networks.
///
/// The input has shape `[batch, channels, height, width]` and the filter `[features, channels,
/// height, width]`. Both are [`Layout::contiguous`] or both [`Layout::channels_last`], which the
/// tensor cores prefer, and the output follows them. Both are f32, or both f16, or both bf16. Sums
/// are kept in f32, and f32 inputs are never rounded to TF32. A tensor has at most 2³¹ − 1
/// elements, and may have none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnConvolutionForward", alias = "conv2d")]
#[must_use]
pub struct Convolution {
    pub(crate) input: Layout,
    pub(crate) filter: Layout,
    pub(crate) stride: Option<Vec<usize>>,
    pub(crate) padding: Option<Vec<usize>>,
    pub(crate) dilation: Option<Vec<usize>>,
}

impl Convolution {
    /// The convolution of `input` with `filter`.
    pub fn new(input: Layout, filter: Layout) -> Self {
        Self { input, filter, stride: None, padding: None, dilation: None }
    }

    /// Sets the step between outputs, for each spatial axis. It is otherwise 1.
    pub fn stride(mut self, stride: &[usize]) -> Self {
        self.stride = Some(stride.into());
        self
    }

    /// Sets the zeroes on both sides of the input, for each spatial axis. There are otherwise none.
    pub fn padding(mut self, padding: &[usize]) -> Self {
        self.padding = Some(padding.into());
        self
    }

    /// Sets the step between the filter's taps, for each spatial axis. It is otherwise 1.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.dilation = Some(dilation.into());
        self
    }

    /// Checks the description and chooses an engine for `device`.
    pub fn plan(&self, device: &Device) -> Result<ConvolutionPlan> {
        let geometry = Geometry::new(self)?;
        let is_empty = geometry.input.extent() == 0 || geometry.filter.extent() == 0;
        let choose =
            || Engine::choose(device, self.input.dtype(), || graph::forward_convolution(&geometry));
        let engine = (!is_empty)
            .then(choose)
            .transpose()
            .map_err(|error| failed(device, &geometry, &error))?;
        Ok(ConvolutionPlan { device: *device, geometry, engine })
    }
}

/// A convolution that is ready to run on one device, from any thread. Dropping it waits for the
/// streams that ran it.
#[derive(Debug)]
pub struct ConvolutionPlan {
    device: Device,
    geometry: Geometry,
    /// `None` where there is nothing to sum.
    engine: Option<Engine>,
}

impl ConvolutionPlan {
    /// The layout of the output.
    pub fn output(&self) -> &Layout {
        &self.geometry.output
    }

    /// Queues the convolution, which overwrites the elements of `output`.
    ///
    /// Each slice holds at least its layout's [`extent`](Layout::extent), as elements of its type
    /// or as untyped bytes (`u8`). One whose address is not a multiple of 16 bytes costs a copy.
    pub fn run<X: Scalar, W: Scalar, Y: Scalar>(
        &self,
        stream: &Stream,
        input: &Slice<X>,
        filter: &Slice<W>,
        output: &mut Slice<Y>,
    ) -> Result<()> {
        let geometry = &self.geometry;
        internal::check_device(stream, self.device)?;
        internal::check_operand("the input", &geometry.input, input)?;
        internal::check_operand("the filter", &geometry.filter, filter)?;
        internal::check_operand("the output", &geometry.output, output)?;
        let mut output = output.slice_mut(..len_of::<Y>(&geometry.output))?;
        let Some(engine) = &self.engine else { return stream.zero(&mut output) };

        // A copy costs far less than cuDNN's kernels for misaligned data do.
        let input_copy = aligned_copy(stream, input, &geometry.input)?;
        let filter_copy = aligned_copy(stream, filter, &geometry.filter)?;
        let mut staging =
            (!is_aligned(&output)).then(|| stream.alloc::<Y>(output.len())).transpose()?;
        let tensors = [
            input_copy.as_deref().unwrap_or(input).read(),
            filter_copy.as_deref().unwrap_or(filter).read(),
            staging.as_deref_mut().unwrap_or(&mut output).write(),
        ];
        // SAFETY: each tensor was checked against its layout, and is aligned or a whole buffer.
        unsafe { engine.run(stream, tensors) }
            .map_err(|error| failed(&self.device, geometry, &error))?;
        staging.map_or(Ok(()), |staging| stream.copy(&staging, &mut output))
    }
}

/// How many `T` the tensor takes, where `T` is its element type or a byte.
fn len_of<T>(layout: &Layout) -> usize {
    layout.extent() * layout.dtype().size() / size_of::<T>()
}

fn is_aligned<T>(memory: &Slice<T>) -> bool {
    memory.as_raw().is_multiple_of(graph::ALIGNMENT)
}

fn aligned_copy<T: Scalar>(
    stream: &Stream,
    memory: &Slice<T>,
    layout: &Layout,
) -> Result<Option<Buffer<T>>> {
    if is_aligned(memory) {
        return Ok(None);
    }
    let mut copy = stream.alloc(len_of::<T>(layout))?;
    stream.copy(&*memory.slice(..copy.len())?, &mut copy)?;
    Ok(Some(copy))
}

fn failed(device: &Device, geometry: &Geometry, error: &Error) -> Error {
    internal::in_operation(
        device,
        format_args!("cannot convolve {} with {}", geometry.input, geometry.filter),
        error,
    )
}
