//! Single results of the library's operations, computed on the host in f64.

mod attention;
mod fourier;
mod gradients;
mod linear;
mod order;
mod quantized;
mod random;
mod serving;
mod updates;
mod windows;

pub use attention::{Attention, AttentionResults};
pub use fourier::Fourier;
pub use gradients::{CrossEntropy, NormRow, finite_difference, softmax_gradient};
pub use linear::LinearRow;
pub use order::{Distribution, Sampling, argsort};
pub use quantized::{Gguf, Weight};
pub use random::{dropout, normal, uniform};
pub use serving::{CachedAttention, CachedResults, Rotary};
pub use updates::{IndexAdd, Optimizer, Update, clipping};
pub use windows::{Correlation, Pooling, Slide, under_tap};

use crate::{Expected, Float, HostTensor};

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
        let pooling = |is_max, counts_padding| Pooling {
            is_max,
            counts_padding,
            size: vec![2, 2],
            slides: layer.slides.clone(),
        };
        let kinds = [pooling(true, true), pooling(false, true), pooling(false, false)];
        assert_eq!(kinds.each_ref().map(|kind| kind.y(&x, &[0; 4]).value), [3.0, 1.0, 2.0]);
        assert_eq!(kinds.each_ref().map(|kind| kind.x(&x, &y, &[0; 4]).value), [0.0, 0.25, 0.5]);
        assert_eq!(kinds[0].x(&x, &y, &[0, 0, 2, 2]).value, 2.0);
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
