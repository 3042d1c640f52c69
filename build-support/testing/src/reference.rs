//! Single results of the library's operations, computed on the host in f64.

use crate::{Expected, Float, HostTensor, indices};

/// One element of the product of `a` and `b`, by the rules of NumPy's `matmul`.
pub fn gemm(a: &HostTensor, b: &HostTensor, index: &[usize]) -> Expected {
    let [rows, columns] = [a, b].map(|it| usize::from(it.shape().len() > 1));
    let (batch, own) = index.split_at(index.len() - rows - columns);
    let mut in_a = [batch, &own[..rows], &[0]].concat();
    let mut in_b = [batch, &[0], &own[rows..]].concat();
    let term = |k| {
        (in_a[batch.len() + rows], in_b[batch.len()]) = (k, k);
        a.at(&in_a) * b.at(&in_b)
    };
    (0..a.shape()[a.shape().len() - 1]).map(term).collect()
}

/// How a window moves along one spatial axis.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Slide {
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

/// Where a tap of the window at `place` lies in an input of `sizes`, unless that is padding.
pub fn under_tap(
    slides: &[Slide],
    sizes: &[usize],
    place: &[usize],
    tap: &[usize],
) -> Option<Vec<usize>> {
    let position = |(axis, slide): (usize, &Slide)| {
        let padded = place[axis] * slide.stride + tap[axis] * slide.dilation;
        padded.checked_sub(slide.before).filter(|&position| position < sizes[axis])
    };
    slides.iter().enumerate().map(position).collect()
}

/// `y = x ⋆ filter`, and the gradients of x and of the filter from that of y.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Correlation {
    pub slides: Vec<Slide>,
    pub groups: usize,
}

fn index([first, second]: [usize; 2], rest: &[usize]) -> Vec<usize> {
    [&[first, second], rest].concat()
}

impl Correlation {
    /// The first channel of x that a feature meets.
    fn first_channel(&self, filter: &[usize], feature: usize) -> usize {
        feature / (filter[0] / self.groups) * filter[1]
    }

    /// One element of y.
    pub fn y(&self, x: &HostTensor, filter: &HostTensor, at: &[usize]) -> Expected {
        let first = self.first_channel(filter.shape(), at[1]);
        let term = |tap: Vec<usize>| {
            let pixel = under_tap(&self.slides, &x.shape()[2..], &at[2..], &tap[1..])?;
            Some(
                x.at(&index([at[0], first + tap[0]], &pixel))
                    * filter.at(&index([at[1], tap[0]], &tap[1..])),
            )
        };
        indices(&filter.shape()[1..]).filter_map(term).collect()
    }

    /// One element of x's gradient.
    pub fn x(&self, y: &HostTensor, filter: &HostTensor, at: &[usize]) -> Expected {
        let (features, channels) = (filter.shape()[0] / self.groups, filter.shape()[1]);
        let term = |tap: Vec<usize>| {
            let place = |(axis, slide): (usize, &Slide)| {
                let start =
                    (at[2 + axis] + slide.before).checked_sub(tap[1 + axis] * slide.dilation)?;
                let place = start / slide.stride;
                (start % slide.stride == 0 && place < y.shape()[2 + axis]).then_some(place)
            };
            let place: Vec<_> = self.slides.iter().enumerate().map(place).collect::<Option<_>>()?;
            let feature = at[1] / channels * features + tap[0];
            Some(
                y.at(&index([at[0], feature], &place))
                    * filter.at(&index([feature, at[1] % channels], &tap[1..])),
            )
        };
        indices(&[&[features], &filter.shape()[2..]].concat()).filter_map(term).collect()
    }

    /// One element of the filter's gradient.
    pub fn filter(&self, x: &HostTensor, y: &HostTensor, at: &[usize]) -> Expected {
        let channel =
            self.first_channel(&[y.shape()[1], x.shape()[1] / self.groups], at[0]) + at[1];
        let term = |place: Vec<usize>| {
            let pixel = under_tap(&self.slides, &x.shape()[2..], &place[1..], &at[2..])?;
            Some(
                x.at(&index([place[0], channel], &pixel))
                    * y.at(&index([place[0], at[0]], &place[1..])),
            )
        };
        indices(&[&y.shape()[..1], &y.shape()[2..]].concat()).filter_map(term).collect()
    }
}

/// Scaled dot-product attention, with the last query level with the last key.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Attention {
    pub is_causal: bool,
    pub scale: f64,
}

impl Attention {
    /// The head of the keys and values that a head of the queries uses.
    pub fn key_head([queries, keys, _]: [&HostTensor; 3], head: usize) -> usize {
        head / (queries.shape()[1] / keys.shape()[1])
    }

    /// The weight of each key that a query sees, and the logarithm of their divisor.
    pub fn weights(
        &self,
        inputs: [&HostTensor; 3],
        [batch, head, query]: [usize; 3],
    ) -> (Vec<f64>, f64) {
        let ([queries, keys, _], key_head) = (inputs, Self::key_head(inputs, head));
        let later = if self.is_causal { queries.shape()[2] - 1 - query } else { 0 };
        let score = |key| {
            let term =
                |i| queries.at(&[batch, head, query, i]) * keys.at(&[batch, key_head, key, i]);
            self.scale * (0..queries.shape()[3]).map(term).sum::<f64>()
        };
        let scores: Vec<_> = (0..keys.shape()[2] - later).map(score).collect();
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let log_sum = top + scores.iter().map(|score| (score - top).exp()).sum::<f64>().ln();
        (scores.iter().map(|score| (score - log_sum).exp()).collect(), log_sum)
    }

    /// One element of the output. Each weight may be rounded to the tensors' type.
    pub fn output(&self, inputs: [&HostTensor; 3], at: &[usize]) -> Expected {
        let (weights, key_head) =
            (self.weights(inputs, [at[0], at[1], at[2]]).0, Self::key_head(inputs, at[1]));
        let terms = weights
            .iter()
            .enumerate()
            .map(|(key, it)| it * inputs[2].at(&[at[0], key_head, key, at[3]]));
        let one_rounding =
            Expected { value: 1.0, slack: 0.0 }.rounded(inputs[2].layout.dtype()).slack;
        terms.collect::<Expected>().losing(2.0 * one_rounding)
    }
}

/// An operation that needs a statistic of a whole row. A norm has its epsilon.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum RowOperation {
    Softmax,
    LogSoftmax,
    LayerNorm(f32),
    RmsNorm(f32),
}

impl RowOperation {
    /// Each result, and the error that arithmetic in f32 may add to it.
    pub fn apply(self, row: &[f64]) -> Vec<(f64, f64)> {
        let mean = |term: &dyn Fn(f64) -> f64| {
            row.iter().map(|&x| term(x)).sum::<f64>() / row.len() as f64
        };
        let unit = 16.0 * <f32 as Float>::EPSILON;
        let (centre, epsilon) = match self {
            Self::LayerNorm(epsilon) => (mean(&|x| x), epsilon),
            Self::RmsNorm(epsilon) => (0.0, epsilon),
            Self::Softmax | Self::LogSoftmax => {
                let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let log_sum = row.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
                let result = |log: f64| match self {
                    Self::Softmax => (log.exp(), unit * log.exp()),
                    _ => (log, unit * log.abs().max(1.0)),
                };
                return row.iter().map(|x| result(x - top - log_sum)).collect();
            }
        };
        let scale = (mean(&|x| (x - centre).powi(2)) + f64::from(epsilon)).sqrt().recip();
        let typical = mean(&f64::abs);
        row.iter().map(|x| ((x - centre) * scale, unit * (x.abs() + typical) * scale)).collect()
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::{DType, Layout};

    use super::*;

    fn counting(shape: &[usize]) -> HostTensor {
        let layout = Layout::contiguous(DType::U8, shape).unwrap();
        HostTensor { layout, bytes: (1..=layout.extent() as u8).collect() }
    }

    #[test]
    fn the_references_agree_with_worked_examples() {
        assert_eq!(gemm(&counting(&[2, 3]), &counting(&[3, 2]), &[1, 0]).value, 49.0);
        assert_eq!(gemm(&counting(&[3]), &counting(&[2, 3, 1]), &[1, 0]).value, 32.0);
        let slide = |stride, dilation, before| Slide { stride, dilation, before, after: before };
        let layer = Correlation { slides: vec![slide(2, 1, 1), slide(1, 2, 0)], groups: 1 };
        let [x, filter, y] =
            [[1, 1, 3, 3], [1, 1, 2, 2], [1, 1, 2, 1]].map(|shape| counting(&shape));
        assert_eq!([0, 1].map(|row| layer.y(&x, &filter, &[0, 0, row, 0]).value), [15.0, 73.0]);
        assert_eq!(layer.x(&y, &filter, &[0, 0, 2, 2]).value, 8.0);
        assert_eq!(layer.filter(&x, &y, &[0, 0, 1, 0]).value, 15.0);
        let rows = counting(&[1, 1, 2, 1]);
        let mean =
            |is_causal| Attention { is_causal, scale: 0.0 }.output([&rows; 3], &[0; 4]).value;
        assert_eq!([true, false].map(mean), [1.0, 1.5]);
        let first = |operation: RowOperation, row: [f64; 2]| operation.apply(&row)[0].0 as f32;
        assert_eq!(first(RowOperation::Softmax, [0.0, 3f64.ln()]), 0.25);
        assert_eq!(first(RowOperation::LogSoftmax, [5.0, 5.0]), -2f32.ln());
        assert_eq!(first(RowOperation::LayerNorm(3.0), [1.0, 3.0]), -0.5);
        assert_eq!(first(RowOperation::RmsNorm(0.0), [1.0, 7.0]), 0.2);
    }
}
