//! The gradients of softmax and the norms, and cross-entropy, a row at a time.

use super::RowOperation;
use crate::Expected;

const LOSS: f64 = Expected::F32_LOSS;
/// An exponential below this may be 0.
const FLUSHED: f64 = f32::MIN_POSITIVE as f64;

/// The slope of `function` at `point` along one axis, by central differences.
pub fn finite_difference(function: impl Fn(&[f64]) -> f64, point: &[f64], axis: usize) -> f64 {
    const STEP: f64 = 1e-5;
    let moved = |step: f64| {
        let mut point = point.to_vec();
        point[axis] += step;
        function(&point)
    };
    (moved(STEP) - moved(-STEP)) / (2.0 * STEP)
}

/// An exponential in f32, which loses more the further its argument is from 0.
fn exponential(x: f64) -> Expected {
    Expected { value: x.exp(), slack: LOSS * x.exp() * (x.abs() / 16.0).clamp(0.5, 8.0) + FLUSHED }
}

/// The gradient of a softmax's input, from its output and the output's gradient.
pub fn softmax_gradient(is_log: bool, output: &[f64], upstream: &[f64]) -> Vec<Expected> {
    let pairs = || output.iter().zip(upstream);
    let total: Expected = pairs().map(|(y, dy)| if is_log { *dy } else { y * dy }).collect();
    let element = |(&y, &dy): (&f64, &f64)| match is_log {
        true => {
            let share = exponential(y);
            let taken = total.times(-share.value).plus(dy);
            Expected { slack: taken.slack + share.slack * total.value.abs(), ..taken }
        }
        false => total.times(-1.0).plus(dy).times(y),
    };
    pairs().map(element).collect()
}

impl RowOperation {
    /// What a norm saves of a row: its mean, and the reciprocal of its deviation.
    pub fn statistics(self, row: &[f64]) -> [Expected; 2] {
        let is_centred = matches!(self, Self::LayerNorm(_));
        if row.is_empty() || is_centred && !row.iter().all(|x| x.is_finite()) {
            return [Expected::exactly(f64::NAN); 2];
        }
        let mean = |term: &dyn Fn(f64) -> f64| {
            row.iter().map(|&x| term(x)).sum::<f64>() / row.len() as f64
        };
        let (centre, epsilon) = match self {
            Self::LayerNorm(epsilon) => {
                (Expected { value: mean(&|x| x), slack: LOSS * mean(&f64::abs) }, epsilon)
            }
            Self::RmsNorm(epsilon) => (Expected::exactly(0.0), epsilon),
            Self::Softmax | Self::LogSoftmax => panic!("{self:?} saves no statistics"),
        };
        let scale = (mean(&|x| (x - centre.value).powi(2)) + f64::from(epsilon)).sqrt().recip();
        // The means of the row's parts are rounded, which shows in a deviation that is far smaller.
        [centre, Expected { value: scale, slack: scale * (LOSS + centre.slack * scale / 8.0) }]
    }
}

/// A row of a norm's input, with the statistics that its gradients are given.
#[derive(Clone, Copy, Debug)]
pub struct NormRow {
    /// `None` for RMSNorm.
    pub mean: Option<f64>,
    /// The reciprocal of the deviation.
    pub scale: f64,
}

impl NormRow {
    /// An element before the weight and the bias.
    pub fn normalised(self, x: f64) -> f64 {
        (x - self.mean.unwrap_or(0.0)) * self.scale
    }

    /// The input's gradient. `weighted` is the output's gradient times the weight.
    pub fn gradient(self, input: &[f64], weighted: &[f64]) -> Vec<Expected> {
        let pairs = || input.iter().map(|&x| self.normalised(x)).zip(weighted.iter().copied());
        let share = -1.0 / input.len() as f64;
        let along = pairs().map(|(n, g)| n * g).collect::<Expected>().times(share);
        let centred = weighted.iter().copied().filter(|_| self.mean.is_some());
        let level = centred.collect::<Expected>().times(share);
        pairs()
            .map(|(n, g)| {
                [level, along.times(n)].into_iter().sum::<Expected>().plus(g).times(self.scale)
            })
            .collect()
    }
}

/// Cross-entropy's options.
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy {
    /// The label of rows that do not count.
    pub ignored: i64,
    /// The share of each label that is spread over all classes.
    pub smoothing: f32,
}

impl CrossEntropy {
    /// Whether a row counts.
    pub fn counts(self, label: f64) -> bool {
        label != self.ignored as f64
    }

    /// A row's loss, and its gradient times `scale`.
    pub fn row(self, logits: &[f64], label: f64, scale: f64) -> (Expected, Vec<Expected>) {
        let (classes, smoothing) = (logits.len() as f64, f64::from(self.smoothing));
        if !self.counts(label) || !(0.0..classes).contains(&label) {
            let all = Expected::exactly(if self.counts(label) { f64::NAN } else { 0.0 });
            return (all, vec![all; logits.len()]);
        }
        let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = logits.iter().map(|x| (x - top).exp()).sum();
        let surprise = |x: f64| top - x + sum.ln();
        let mut loss = surprise(logits[label as usize]);
        if smoothing > 0.0 {
            let mean = logits.iter().map(|&x| surprise(x)).sum::<f64>() / classes;
            loss = (1.0 - smoothing) * loss + smoothing * mean;
        }
        let slope = |(class, &x): (usize, &f64)| {
            let target =
                smoothing / classes + if class as f64 == label { 1.0 - smoothing } else { 0.0 };
            exponential(x - top).times(1.0 / sum).plus(-target).times(scale)
        };
        (
            Expected { value: loss, slack: LOSS * loss.max(1.0) },
            logits.iter().enumerate().map(slope).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cross_entropy_agrees_with_a_worked_example() {
        let logits = [0.0, 3f64.ln()];
        let (loss, slopes) = CrossEntropy { ignored: -100, smoothing: 0.5 }.row(&logits, 1.0, 2.0);
        assert!((loss.value - (4f64.ln() / 4.0 + (4.0f64 / 3.0).ln() * 0.75)).abs() < 1e-12);
        assert!(slopes.iter().all(|slope| slope.value.abs() < 1e-12));
    }
}
