//! Stable sorts along an axis, and top-k.

mod kernel;
mod launch;
mod plan;
pub(crate) mod samples;

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use crate::{
    lines::{Shape, check_positions, len_of_axis, shape_with},
    tensor::{check_dtype, check_elements, check_shape},
};

/// A stable sort along one axis, of any type and length, or its first `k` elements.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, TensorBuf}, cutwater_kernels::Sort};
/// # fn f(stream: &Stream, scores: TensorBuf) -> Result<()> {
/// let [weights, experts] = Sort::descending(1).top_k(8).eval(stream, &scores)?;
/// let order = Sort::ascending(0).eval_argsort(stream, &experts.reshape(&[4096])?)?;
/// # Ok(())
/// # }
/// ```
///
/// Equal elements keep their order, in either direction. As in PyTorch, the two zeroes are equal, and
/// all NaNs are equal and greater than +∞. Each element keeps its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sort {
    axis: usize,
    descends: bool,
    top_k: Option<usize>,
}

impl Sort {
    /// The least first, along `axis`.
    pub fn ascending(axis: usize) -> Self {
        Self { axis, descends: false, top_k: None }
    }

    /// The greatest first, along `axis`.
    pub fn descending(axis: usize) -> Self {
        Self { descends: true, ..Self::ascending(axis) }
    }

    /// Gives only the first `k` of the order, which may be at most the axis's length. The outputs
    /// then have that length along the axis.
    #[doc(alias = "topk", alias = "partial_sort", alias = "kthvalue")]
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: Some(k), ..self }
    }

    /// Queues the sorted `values`, of the input's type, and the `positions` along the axis that they
    /// came from, of an integer type of 32 or 64 bits.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        values: &mut TensorMut<'_>,
        positions: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.queue(stream, input, Some(values), positions)
    }

    /// [`run`](Self::run) into new, contiguous tensors: the values, and the positions as i64.
    pub fn eval(&self, stream: &Stream, input: &dyn AsTensor) -> Result<[TensorBuf; 2]> {
        let input = input.as_input();
        let shape = self.output_shape(input.layout())?;
        let new = |dtype| TensorBuf::alloc(stream, Layout::contiguous(dtype, &shape)?);
        let (mut values, mut positions) = (new(input.layout().dtype())?, new(DType::I64)?);
        self.run(stream, &input, &mut values.as_tensor_mut()?, &mut positions.as_tensor_mut()?)?;
        Ok([values, positions])
    }

    /// [`run`](Self::run) for the positions alone.
    pub fn argsort(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        positions: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.queue(stream, input, None, positions)
    }

    /// [`argsort`](Self::argsort) into a new, contiguous tensor of i64.
    pub fn eval_argsort(&self, stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
        let input = input.as_input();
        let layout = Layout::contiguous(DType::I64, &self.output_shape(input.layout())?)?;
        internal::new_output(stream, layout, |positions| self.argsort(stream, &input, positions))
    }

    fn output_shape(&self, input: &Layout) -> Result<Shape> {
        let len = len_of_axis("the input", input, self.axis)?;
        check_elements("the input", input.shape())?;
        match self.top_k.unwrap_or(len) {
            k if k > len => Err(error!(
                InvalidArgument,
                "cannot take the top {k} along axis {} of {input}; ask for at most {len}",
                self.axis
            )),
            k => Ok(shape_with(input, self.axis, k)),
        }
    }

    fn queue(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        values: Option<&mut TensorMut<'_>>,
        positions: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (axis, shape) = (self.axis, self.output_shape(input.layout())?);
        let (dtype, len) = (input.layout().dtype(), input.layout().shape()[axis]);
        if let Some(values) = &values {
            check_dtype("the tensor of values", values.layout(), dtype)?;
            check_shape("the tensor of values", values.layout(), &shape)?;
        }
        check_positions("the tensor of positions", positions.layout(), len)?;
        check_shape("the tensor of positions", positions.layout(), &shape)?;
        internal::check_device(stream, positions.memory().device())?;
        if positions.layout().extent() == 0 {
            return Ok(());
        }

        launch::run(stream, input, axis, self.descends, values, positions)
    }
}
