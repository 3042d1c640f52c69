//! A linear layer, with a norm before it and a gate after.

use cutwater_core::{Activation, DType};

use super::{RowOperation, Weight};
use crate::{Expected, round_to};

/// One row of the input of a linear layer, after any norm.
#[derive(Clone, Debug)]
pub struct LinearRow {
    inputs: Vec<Expected>,
    dtype: DType,
    /// Whether the layer may run in steps, which round packed weights and each product to `dtype`.
    in_steps: bool,
    /// The share of its terms' magnitudes that a sum may lose.
    loss: f64,
}

impl LinearRow {
    /// `norm` has RMSNorm's gains and epsilon.
    pub fn new(row: &[f64], dtype: DType, norm: Option<(&[f64], f32)>, in_steps: bool) -> Self {
        let of = |inputs| Self { inputs, dtype, in_steps, loss: Expected::F32_LOSS };
        let Some((gains, epsilon)) = norm else {
            return of(row.iter().copied().map(Expected::exactly).collect());
        };
        // Only a number that is close to halfway may be rounded the other way.
        let rounded = |((value, slack), gain): ((f64, f64), &f64)| {
            let [low, own, high] =
                [-slack, 0.0, slack].map(|off| round_to(dtype, (value + off) * gain));
            Expected { value: own, slack: (high - low).abs() }
        };
        let normed = RowOperation::RmsNorm(epsilon).apply(row);
        of(normed.into_iter().zip(gains).map(rounded).collect())
    }

    /// For a layer whose options allow TF32, or do not.
    pub fn with_tf32(self, tf32: bool) -> Self {
        Self { loss: Expected::loss_of(self.dtype, tf32), ..self }
    }

    /// Its product with one row of weights.
    pub fn times(&self, weights: &[Weight]) -> Expected {
        let mut sum = Expected::exactly(0.0);
        for (input, &Weight { value, magnitude }) in self.inputs.iter().zip(weights) {
            let rounding = self.between(Expected::exactly(value)).slack;
            sum.value += input.value * value;
            sum.slack += input.value.abs() * (self.loss * magnitude + rounding);
            sum.slack += input.slack * (magnitude + rounding);
        }
        sum
    }

    /// One result of the layer, which is then rounded to `output`.
    pub fn result(
        &self,
        weights: &[Weight],
        gate: Option<(&[Weight], Activation)>,
        [bias, residual]: [Option<f64>; 2],
        output: DType,
    ) -> Expected {
        let add = |sum: Expected, term: f64| match self.in_steps {
            true => sum.rounded(self.dtype).rounded(output).plus(term),
            false => sum.plus(term),
        };
        let mut sum = bias.into_iter().fold(self.times(weights), add);
        if let Some((gate, activation)) = gate {
            let gate = self.between(self.times(gate)).activated(Some(activation), DType::F32);
            let value = self.between(sum);
            let slack =
                value.slack * (gate.value.abs() + gate.slack) + gate.slack * value.value.abs();
            sum = Expected { value: value.value * gate.value, slack }.rounded(DType::F32);
        }
        let sum = residual.into_iter().fold(sum, add);
        if gate.is_some() {
            return sum;
        }
        // cuBLAS may add the residual before the bias.
        let swapped = residual.into_iter().chain(bias).fold(self.times(weights), add);
        Expected { slack: sum.slack.max(swapped.slack), ..sum }
    }

    fn between(&self, number: Expected) -> Expected {
        if self.in_steps { number.rounded(self.dtype) } else { number }
    }
}
