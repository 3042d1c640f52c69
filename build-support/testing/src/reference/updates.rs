//! The optimizers, and sums by index.

use std::collections::HashMap;

use cutwater_core::DType::*;

use crate::{Expected, HostTensor, index_of};

/// The share of each term that an optimizer's arithmetic may lose.
const LOSS: f64 = 8.0 * f32::EPSILON as f64;

/// An optimizer, with the settings that are its own.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Optimizer {
    AdamW { betas: [f64; 2], epsilon: f32 },
    Sgd { momentum: f32, dampening: f32, nesterov: bool },
}

/// What is the same for all the elements of a weight in one step.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// The step's number, from 1.
    pub step: f64,
    /// The learning rate.
    pub rate: f64,
    /// The weight decay.
    pub decay: f64,
    /// The factor on the gradient, clipping included.
    pub scale: f64,
}

/// The norm of gradients whose squares have this sum, after `scale`, and their whole factor once they
/// are clipped to `most_norm`.
pub fn clipping(squares: f64, scale: f64, most_norm: f64) -> (Expected, f64) {
    let norm = squares.sqrt() * scale;
    let shown = if norm.is_finite() { norm.min(f32::MAX.into()) } else { norm };
    (Expected { value: shown, slack: LOSS * shown }, scale * (most_norm / (norm + 1e-6)).min(1.0))
}

impl Optimizer {
    /// How many it keeps for each weight.
    pub fn moments(self) -> usize {
        match self {
            Self::AdamW { .. } => 2,
            Self::Sgd { momentum, .. } => usize::from(momentum > 0.0),
        }
    }

    /// The weight and its two moments after a step. A moment that it does not keep means nothing.
    pub fn apply(self, update: Update, gradient: f64, before: [f64; 3]) -> [Expected; 3] {
        let (Update { step, rate, decay, scale }, [weight, mean, square]) = (update, before);
        let term = |value: f64| Expected { value, slack: LOSS * value.abs() };
        let sum = |a: Expected, b: Expected| Expected {
            value: a.value + b.value,
            slack: a.slack + b.slack,
        };
        let (gradient, decayed) = (term(gradient * scale), term(decay * weight));
        let (change, mean, square) = match self {
            Self::AdamW { betas: [first, second], epsilon } => {
                let mean = sum(term(first * mean), gradient.times(1.0 - first));
                let square = second * square + (1.0 - second) * gradient.value.powi(2);
                let root = (square / (1.0 - second.powf(step))).sqrt() + f64::from(epsilon);
                // The root's error counts as much again.
                let change = Expected { slack: 2.0 * mean.slack, ..mean };
                (sum(change.times(1.0 / (1.0 - first.powf(step)) / root), decayed), mean, square)
            }
            Self::Sgd { momentum, dampening, nesterov } => {
                let (momentum, gradient) = (f64::from(momentum), sum(gradient, decayed));
                let velocity = match step > 1.0 && momentum > 0.0 {
                    true => sum(term(momentum * mean), gradient.times(1.0 - f64::from(dampening))),
                    false => gradient,
                };
                (
                    if nesterov { sum(gradient, velocity.times(momentum)) } else { velocity },
                    velocity,
                    0.0,
                )
            }
        };
        let square = Expected { value: square, slack: 2.0 * LOSS * square };
        [sum(Expected::exactly(weight), change.times(-rate)), mean, square]
    }
}

/// `index_add`, for sums of integers that do not wrap.
#[derive(Debug)]
pub struct IndexAdd {
    axis: usize,
    alpha: f64,
    index_shape: Vec<usize>,
    /// For each index, the places that hold it, in row-major order.
    places: HashMap<i64, Vec<usize>>,
}

impl IndexAdd {
    /// For these indices along `axis`.
    pub fn new(axis: usize, alpha: f64, indices: &HostTensor) -> Self {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (place, index) in crate::indices(indices.shape()).enumerate() {
            places.entry(indices.at(&index) as i64).or_default().push(place);
        }
        Self { axis, alpha, index_shape: indices.shape().into(), places }
    }

    /// One element of the target, from what it held before.
    pub fn target(&self, source: &HostTensor, before: &HostTensor, index: &[usize]) -> Expected {
        let Some(places) = self.places.get(&(index[self.axis] as i64)) else {
            return Expected::exactly(before.at(index));
        };
        let term = |&place: &usize| {
            let own = index_of(&self.index_shape, place);
            self.alpha * source.at(&[&index[..self.axis], &own, &index[self.axis + 1..]].concat())
        };
        let sum = places.iter().map(term).collect::<Expected>().plus(before.at(index));
        match [source, before].map(|tensor| tensor.layout.dtype()) {
            [F64, _] | [_, F64] => sum.losing(1e-13),
            [_, F32 | F16 | BF16] => sum,
            _ => Expected::exactly(sum.value),
        }
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::Layout;

    use super::*;

    #[test]
    fn the_references_agree_with_worked_examples() {
        let update = Update { step: 2.0, rate: 0.5, decay: 0.25, scale: 2.0 };
        let after =
            |optimizer: Optimizer| optimizer.apply(update, 1.0, [4.0, 1.0, 2.0]).map(|it| it.value);
        // The corrected moments are 1.5 / 0.75 and 3 / 0.75.
        assert_eq!(after(Optimizer::AdamW { betas: [0.5; 2], epsilon: 2.0 }), [3.25, 1.5, 3.0]);
        let sgd =
            |dampening, nesterov| after(Optimizer::Sgd { momentum: 0.5, dampening, nesterov });
        assert_eq!([sgd(0.5, false), sgd(0.0, true)], [[3.0, 2.0, 0.0], [1.625, 3.5, 0.0]]);
        let (norm, scale) = clipping(25.0, 2.0, 1.0);
        assert!(norm.value == 10.0 && (scale - 0.2).abs() < 1e-7);

        let vector = |values: [f64; 3]| {
            HostTensor::repeating(Layout::contiguous(I32, &[3]).unwrap(), values.into_iter())
        };
        let (sums, terms) =
            (IndexAdd::new(0, 2.0, &vector([2.0, -1.0, 2.0])), vector([1.0, 10.0, 100.0]));
        assert_eq!(
            [0, 1, 2].map(|at| sums.target(&terms, &terms, &[at]).value),
            [1.0, 10.0, 302.0]
        );
    }
}
