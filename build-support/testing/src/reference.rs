//! Single results of the library's operations, computed on the host in f64.

use cutwater_core::Layout;

use crate::{Expected, Float, random};

/// A tensor on the host.
#[derive(Debug)]
pub struct Tensor<T> {
    /// Where its elements are.
    pub layout: Layout,
    /// Its memory, gaps included.
    pub data: Vec<T>,
}

impl<T: Float> Tensor<T> {
    /// A tensor of seeded random numbers.
    pub fn random(seed: u64, layout: Layout) -> Self {
        Self { layout, data: random(seed, layout.extent()) }
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.data[offset(&self.layout, index)].widen()
    }
}

/// Where the element at `index` is.
pub fn offset(layout: &Layout, index: &[usize]) -> usize {
    index.iter().zip(layout.strides()).map(|(position, stride)| position * stride).sum()
}

/// Every index of a tensor with `N` axes.
pub fn indices<const N: usize>(layout: &Layout) -> impl Iterator<Item = [usize; N]> {
    let shape = layout.shape();
    (0..shape.iter().product()).map(move |mut rest: usize| {
        std::array::from_fn(|axis| {
            let position = rest % shape[axis];
            rest /= shape[axis];
            position
        })
    })
}

/// One element of the matrix product of `a` and `b`.
pub fn gemm<T: Float>(a: &Tensor<T>, b: &Tensor<T>, [row, column]: [usize; 2]) -> Expected {
    (0..a.layout.shape()[1]).map(|k| a.at(&[row, k]) * b.at(&[k, column])).collect()
}

/// How a filter moves over an image, as height and width.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The step between outputs.
    pub stride: [usize; 2],
    /// The zeroes on each side.
    pub padding: [usize; 2],
    /// The step between the filter's taps.
    pub dilation: [usize; 2],
}

/// One element of the cross-correlation of `input` with `filter`.
pub fn convolution<T: Float>(
    input: &Tensor<T>,
    filter: &Tensor<T>,
    window: Window,
    [image, feature, y, x]: [usize; 4],
) -> Expected {
    let source = |axis: usize, output: usize, tap: usize| {
        (output * window.stride[axis] + tap * window.dilation[axis])
            .checked_sub(window.padding[axis])
            .filter(|&position| position < input.layout.shape()[2 + axis])
    };
    let taps = Layout::contiguous(T::DTYPE, &filter.layout.shape()[1..]).expect("part of a layout");
    indices(&taps)
        .filter_map(|[channel, row, column]| {
            let pixel = input.at(&[image, channel, source(0, y, row)?, source(1, x, column)?]);
            Some(pixel * filter.at(&[feature, channel, row, column]))
        })
        .collect()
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
    use cutwater_core::DType;

    use super::*;

    fn counting(shape: &[usize]) -> Tensor<f32> {
        let layout = Layout::contiguous(DType::F32, shape).unwrap();
        Tensor { layout, data: (1..=layout.extent()).map(|n| n as f32).collect() }
    }

    #[test]
    fn the_references_agree_with_worked_examples() {
        assert!(gemm(&counting(&[2, 3]), &counting(&[3, 2]), [1, 0]).allows(49f32));
        let window = Window { stride: [2, 1], padding: [1, 0], dilation: [1, 2] };
        let (input, filter) = (counting(&[1, 1, 3, 3]), counting(&[1, 1, 2, 2]));
        assert!(convolution(&input, &filter, window, [0, 0, 0, 0]).allows(15f32));
        assert!(convolution(&input, &filter, window, [0, 0, 1, 0]).allows(73f32));
        let first = |operation: RowOperation, row: [f64; 2]| operation.apply(&row)[0].0 as f32;
        assert_eq!(first(RowOperation::Softmax, [0.0, 3f64.ln()]), 0.25);
        assert_eq!(first(RowOperation::LogSoftmax, [5.0, 5.0]), -2f32.ln());
        assert_eq!(first(RowOperation::LayerNorm(3.0), [1.0, 3.0]), -0.5);
        assert_eq!(first(RowOperation::RmsNorm(0.0), [1.0, 7.0]), 0.2);
    }
}
