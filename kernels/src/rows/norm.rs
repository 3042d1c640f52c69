//! LayerNorm and RMSNorm. Their gradients are in `norm_gradients`.

use cutwater_core::{AsTensor, Result, Stream, Tensor, TensorBuf, TensorMut};

use super::{
    launch::{Extras, RowOperation, Statistic, statistics_of},
    operands::Operand,
};
use crate::{temporary::eval_like, tensor::contiguous};

/// LayerNorm or RMSNorm along the last axis. Each tensor is f32, f16 or bf16.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, Tensor, TensorBuf}, cutwater_kernels::Norm};
/// # fn f(stream: &Stream, x: TensorBuf, weight: Tensor) -> Result<TensorBuf> {
/// Norm::rms(1e-6).weight(&weight).eval(stream, &x)
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Norm<'a>(pub(crate) RowOperation<'a>);

impl<'a> Norm<'a> {
    /// `(x - mean) / sqrt(variance + epsilon)`.
    #[doc(alias = "LayerNorm")]
    pub fn layer(epsilon: f32) -> Self {
        Self(RowOperation::new(Statistic::LayerNorm, epsilon))
    }

    /// `x / sqrt(mean of squares + epsilon)`.
    #[doc(alias = "RMSNorm")]
    pub fn rms(epsilon: f32) -> Self {
        Self(RowOperation::new(Statistic::RmsNorm, epsilon))
    }

    /// Multiplies each normalised row by a vector of its length.
    pub fn weight(self, weight: &'a Tensor<'a>) -> Self {
        Self(RowOperation { weight: Some(weight), ..self.0 })
    }

    /// Adds a vector to each row, after the weight.
    pub fn bias(self, bias: &'a Tensor<'a>) -> Self {
        Self(RowOperation { bias: Some(bias), ..self.0 })
    }

    /// Queues the norm of `input` into a new, contiguous tensor of its type.
    pub fn eval(&self, stream: &Stream, input: &dyn AsTensor) -> Result<TensorBuf> {
        eval_like(stream, input, |input, output| self.run(stream, input, output))
    }

    /// Queues the norm of `input` into an `output` of its shape.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.0.run(stream, Some(input), output, Extras::NONE)
    }

    /// [`run`](Self::run) that replaces its input.
    pub fn run_in_place(&self, stream: &Stream, tensor: &mut TensorMut<'_>) -> Result<()> {
        self.0.run(stream, None, tensor, Extras::NONE)
    }

    /// Queues the norm of `input + residual`. The residual has the input's type or f32, and the
    /// sum is rounded to the residual's.
    pub fn add_and_run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        residual: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.0.run(stream, Some(input), output, Extras::adding(Operand::Read(residual.clone())))
    }

    /// [`add_and_run`](Self::add_and_run) that replaces its input.
    pub fn add_and_run_in_place(
        &self,
        stream: &Stream,
        residual: &Tensor<'_>,
        tensor: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.0.run(stream, None, tensor, Extras::adding(Operand::Read(residual.clone())))
    }

    /// [`add_and_run`](Self::add_and_run) into a new, contiguous tensor of the input's type.
    pub fn add_and_eval(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        residual: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        eval_like(stream, input, |input, output| {
            self.add_and_run(stream, input, &residual.as_input(), output)
        })
    }

    /// As [`add_and_run`](Self::add_and_run), and leaves the sum in `residual`.
    pub fn accumulate_and_run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        residual: &mut TensorMut<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.0.run(stream, Some(input), output, Extras::adding(Operand::updated(residual)))
    }

    /// [`accumulate_and_run`](Self::accumulate_and_run) that replaces its input.
    #[doc(alias = "fused_add_rms_norm")]
    pub fn accumulate_and_run_in_place(
        &self,
        stream: &Stream,
        residual: &mut TensorMut<'_>,
        tensor: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.0.run(stream, None, tensor, Extras::adding(Operand::updated(residual)))
    }

    /// [`accumulate_and_run`](Self::accumulate_and_run) into a new, contiguous tensor of the
    /// input's type.
    pub fn accumulate_and_eval(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        residual: &mut TensorMut<'_>,
    ) -> Result<TensorBuf> {
        eval_like(stream, input, |input, output| {
            self.accumulate_and_run(stream, input, residual, output)
        })
    }

    /// As [`run`](Self::run), and keeps what [`gradients`](Self::gradients) needs. `statistics` is
    /// f32, in the input's shape but with a last axis of 2: each row's mean, which is 0 for RMSNorm,
    /// and the reciprocal of its deviation.
    #[doc(alias = "rstd")]
    pub fn run_for_training(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        output: &mut TensorMut<'_>,
        statistics: &mut TensorMut<'_>,
    ) -> Result<()> {
        let statistics = Operand::written(statistics);
        self.0.run(stream, Some(input), output, Extras { statistics, ..Extras::NONE })
    }

    /// [`run_for_training`](Self::run_for_training) into new, contiguous tensors: the output, of the
    /// input's type, and the statistics.
    pub fn eval_for_training(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
    ) -> Result<[TensorBuf; 2]> {
        let mut statistics = TensorBuf::alloc(stream, statistics_of(input.as_input().layout())?)?;
        let output = eval_like(stream, input, |input, output| {
            self.run_for_training(stream, input, output, &mut statistics.as_tensor_mut()?)
        })?;
        Ok([output, statistics])
    }

    /// As [`add_and_run`](Self::add_and_run), and keeps what [`gradients`](Self::gradients) needs:
    /// the sum, in the residual's type, and its [statistics](Self::run_for_training).
    pub fn add_and_run_for_training(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        residual: &Tensor<'_>,
        sum: &mut TensorMut<'_>,
        output: &mut TensorMut<'_>,
        statistics: &mut TensorMut<'_>,
    ) -> Result<()> {
        let extras = Extras {
            residual: Operand::Read(residual.clone()),
            sum: Operand::written(sum),
            statistics: Operand::written(statistics),
        };
        self.0.run(stream, Some(input), output, extras)
    }

    /// [`add_and_run_for_training`](Self::add_and_run_for_training) into new, contiguous tensors:
    /// the sum, the output, of the input's type, and the statistics.
    pub fn add_and_eval_for_training(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        residual: &dyn AsTensor,
    ) -> Result<[TensorBuf; 3]> {
        let residual = residual.as_input();
        let mut sum = TensorBuf::alloc(stream, contiguous(residual.layout())?)?;
        let mut statistics = TensorBuf::alloc(stream, statistics_of(input.as_input().layout())?)?;
        let output = eval_like(stream, input, |input, output| {
            let (sum, statistics) = (&mut sum.as_tensor_mut()?, &mut statistics.as_tensor_mut()?);
            self.add_and_run_for_training(stream, input, &residual, sum, output, statistics)
        })?;
        Ok([sum, output, statistics])
    }

    /// As [`accumulate_and_run`](Self::accumulate_and_run), and keeps the sum's
    /// [statistics](Self::run_for_training).
    pub fn accumulate_and_run_for_training(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        residual: &mut TensorMut<'_>,
        output: &mut TensorMut<'_>,
        statistics: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (residual, statistics) = (Operand::updated(residual), Operand::written(statistics));
        self.0.run(stream, Some(input), output, Extras { residual, statistics, ..Extras::NONE })
    }
}
