//! Cross-entropy from logits, and its gradient.
#![allow(unsafe_code)]

mod kernel;
pub(crate) mod samples;

use cutwater_core::{
    AsTensor, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};
use kernel::{CrossEntropyKernel, ROLES};

use crate::{
    Expr, Reduction,
    lines::check_integer,
    map_reduce, reduce,
    rows::{
        operands::{Operand, row_len, with_dense_rows},
        plan::{Plan, Room},
    },
    tensor::{broadcast, check_elements, check_float, check_shape, contiguous, count},
    variant::Variant,
};

/// The cross-entropy between the softmax of logits and a label for each row, as PyTorch defines it.
///
/// | Tensor | Shape | Type |
/// |---|---|---|
/// | Logits, and their gradient | `[.., classes]`, with up to 2⁴⁰ elements | Each f32, f16 or bf16 |
/// | Labels | `[..]` | Any integer type |
/// | Loss | `[..]` for [`per_row`](Self::per_row), and otherwise any shape of one element | f32, f16 or bf16 |
///
/// A row with [the ignored label](Self::ignore_index) has a loss and a gradient of 0, whatever its
/// logits. Any other label that is not a class reads nothing, and makes both NaN. The same call gives
/// the same bits each time.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, Tensor, TensorMut}, cutwater_kernels::CrossEntropy};
/// # fn f(stream: &Stream, mut logits: TensorMut, labels: Tensor, mut loss: TensorMut) -> Result<()> {
/// let smoothed = CrossEntropy::mean().label_smoothing(0.1);
/// smoothed.run_with_gradient_in_place(stream, &labels, &mut logits, &mut loss)
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "CrossEntropyLoss", alias = "nll_loss")]
#[must_use]
pub struct CrossEntropy<'a> {
    reduction: Option<Reduction>,
    ignored: i64,
    smoothing: f32,
    scale: f32,
    loss_gradient: Option<&'a Tensor<'a>>,
}

impl<'a> CrossEntropy<'a> {
    /// A loss for each row.
    pub fn per_row() -> Self {
        Self { reduction: None, ignored: -100, smoothing: 0.0, scale: 1.0, loss_gradient: None }
    }

    /// The sum of the rows' losses.
    pub fn sum() -> Self {
        Self { reduction: Some(Reduction::Sum), ..Self::per_row() }
    }

    /// The mean over the rows that are not ignored, which the GPU counts. It is NaN if there are none.
    pub fn mean() -> Self {
        Self { reduction: Some(Reduction::Mean), ..Self::per_row() }
    }

    /// The label of rows that do not count, which may be a class. It is −100 unless set. Labels are
    /// converted to i64 for the comparison, as by `as`.
    pub fn ignore_index(self, ignored: i64) -> Self {
        Self { ignored, ..self }
    }

    /// Spreads this share of each label, from 0 to 1, evenly over all classes.
    pub fn label_smoothing(self, smoothing: f32) -> Self {
        Self { smoothing, ..self }
    }

    /// Multiplies the gradient before it is rounded to its type. The loss is not scaled.
    pub fn gradient_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// The gradient of the loss itself, which is otherwise 1: floats that broadcast to the loss's
    /// shape. It can be a loss scale that changes between replays, or a weight for each row.
    pub fn loss_gradient(self, loss_gradient: &'a Tensor<'a>) -> Self {
        Self { loss_gradient: Some(loss_gradient), ..self }
    }

    /// [`run`](Self::run) into a new f32 tensor. That of a sum or a mean has no axes.
    pub fn eval(
        &self,
        stream: &Stream,
        logits: &dyn AsTensor,
        labels: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let labels = labels.as_input();
        internal::new_output(stream, self.loss_for(labels.layout())?, |loss| {
            self.run(stream, &logits.as_input(), &labels, loss)
        })
    }

    /// Queues the loss alone.
    pub fn run(
        &self,
        stream: &Stream,
        logits: &Tensor<'_>,
        labels: &Tensor<'_>,
        loss: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.check(logits.layout(), labels.layout(), loss.layout())?;
        self.queue(stream, [Operand::Absent, Operand::Read(logits.clone())], labels, loss)
    }

    /// [`run_with_gradient`](Self::run_with_gradient) into new, contiguous tensors: the loss, as
    /// [`eval`](Self::eval) makes it, and the gradient, of the logits' type.
    pub fn eval_with_gradient(
        &self,
        stream: &Stream,
        logits: &dyn AsTensor,
        labels: &dyn AsTensor,
    ) -> Result<[TensorBuf; 2]> {
        let (logits, labels) = (logits.as_input(), labels.as_input());
        let mut gradient = TensorBuf::alloc(stream, contiguous(logits.layout())?)?;
        let loss = internal::new_output(stream, self.loss_for(labels.layout())?, |loss| {
            self.run_with_gradient(stream, &logits, &labels, loss, &mut gradient.as_tensor_mut()?)
        })?;
        Ok([loss, gradient])
    }

    /// Queues the loss, and in the same pass its gradient with respect to the logits.
    #[doc(alias = "backward")]
    pub fn run_with_gradient(
        &self,
        stream: &Stream,
        logits: &Tensor<'_>,
        labels: &Tensor<'_>,
        loss: &mut TensorMut<'_>,
        gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.check(logits.layout(), labels.layout(), loss.layout())?;
        check_float("the gradient", gradient.layout())?;
        check_shape("the gradient", gradient.layout(), logits.layout().shape())?;
        self.queue(
            stream,
            [Operand::written(gradient), Operand::Read(logits.clone())],
            labels,
            loss,
        )
    }

    /// [`run_with_gradient`](Self::run_with_gradient) that replaces the logits with their gradient.
    pub fn run_with_gradient_in_place(
        &self,
        stream: &Stream,
        labels: &Tensor<'_>,
        logits: &mut TensorMut<'_>,
        loss: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.check(logits.layout(), labels.layout(), loss.layout())?;
        self.queue(stream, [Operand::updated(logits), Operand::Absent], labels, loss)
    }

    fn loss_for(&self, labels: &Layout) -> Result<Layout> {
        Layout::contiguous(DType::F32, if self.reduction.is_some() { &[] } else { labels.shape() })
    }

    fn check(&self, logits: &Layout, labels: &Layout, loss: &Layout) -> Result<()> {
        row_len("the logits' tensor", logits)?;
        check_elements("the logits' tensor", logits.shape())?;
        check_shape("the labels' tensor", labels, &logits.shape()[..logits.shape().len() - 1])?;
        check_integer("the labels' tensor", labels)?;
        check_float("the loss", loss)?;
        if self.reduction.is_none() {
            check_shape("the loss", loss, labels.shape())?;
        } else if count(loss) != 1 {
            return Err(error!(
                InvalidArgument,
                "the loss is {loss}; give it one element, or use `CrossEntropy::per_row`"
            ));
        }
        if let Some(upstream) = self.loss_gradient.map(Tensor::layout) {
            check_float("the loss's gradient", upstream)?;
            if count(upstream) != 1 {
                broadcast("the loss's gradient", upstream, loss.shape())?;
            }
        }
        if !self.scale.is_finite() {
            return Err(error!(
                InvalidArgument,
                "the gradient's scale is {}; give a finite one", self.scale
            ));
        }
        if !(0.0..=1.0).contains(&self.smoothing) {
            return Err(error!(
                InvalidArgument,
                "the label smoothing is {}; give it a share from 0 to 1", self.smoothing
            ));
        }
        Ok(())
    }

    /// `rows` are the gradient and the logits.
    fn queue(
        &self,
        stream: &Stream,
        rows: [Operand<'_>; 2],
        labels: &Tensor<'_>,
        loss: &mut TensorMut<'_>,
    ) -> Result<()> {
        internal::check_device(stream, loss.memory().device())?;
        let Some(reduction) = self.reduction else {
            return self.launch(stream, rows, labels, None, loss);
        };
        let count_labels = || {
            internal::new_output(stream, Layout::contiguous(DType::F32, &[])?, |counted| {
                map_reduce(
                    stream,
                    Reduction::Sum,
                    Expr::<i64>::from(labels).ne(self.ignored),
                    counted,
                )
            })
        };
        let counted = (reduction == Reduction::Mean).then(count_labels).transpose()?;
        let layout = Layout::contiguous(DType::F32, labels.layout().shape())?;
        let shares = internal::new_output(stream, layout, |shares| {
            self.launch(stream, rows, labels, counted.as_ref(), shares)
        })?;
        // The kernel has divided by the count, unless there was no row for it to run on.
        let reduction = if count(&layout) == 0 { reduction } else { Reduction::Sum };
        reduce(stream, reduction, &shares.as_tensor(), &mut loss.reborrow().reshape(&[])?)
    }

    /// Queues each row's loss and gradient, both divided by `counted` if that is given.
    fn launch(
        &self,
        stream: &Stream,
        [gradient, logits]: [Operand<'_>; 2],
        labels: &Tensor<'_>,
        counted: Option<&TensorBuf>,
        losses: &mut TensorMut<'_>,
    ) -> Result<()> {
        let shape = labels.layout().shape();
        if count(labels.layout()) == 0 {
            return Ok(());
        }
        let upstream = match self.loss_gradient {
            Some(one) if count(one.layout()) == 1 => Some(one.reshape(&[])?),
            other => other.cloned(),
        };
        let upstream =
            upstream.map(|it| it.broadcast(shape)?.unsqueeze(shape.len())).transpose()?;
        let operands = [
            gradient,
            logits,
            Operand::Read(labels.unsqueeze(shape.len())?),
            Operand::Written(losses.reborrow().unsqueeze(shape.len())?),
            Operand::read(upstream.as_ref()),
        ];
        with_dense_rows(stream, ROLES, operands, |problem, operands| {
            let (device, counted) = (stream.device(), counted.map(TensorBuf::as_tensor));
            let Plan { passes, grid, staged } = kernel::plan(problem, Room::of(&device)?);
            let kernel = CrossEntropyKernel { smooths: self.smoothing > 0.0, passes };
            let mut arguments = problem.arguments(operands);
            arguments.push(staged).push(counted.as_ref().map(Tensor::memory)).push(self.ignored);
            arguments.push(self.smoothing).push(1.0 / problem.row_len() as f32).push(self.scale);
            // SAFETY: the kernel reaches the elements of each dense row and one of each other tensor
            // for it, which they were checked to hold. It uses a label as an index only if that is
            // less than the rows' length. One thread reads and writes each element.
            unsafe { stream.launch(kernel.kernel(&device)?, grid, arguments) }
        })
    }
}
