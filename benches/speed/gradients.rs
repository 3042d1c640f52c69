//! The gradients that memory bounds, and cross-entropy, on bf16 matrices of about 2²⁸ elements.

use std::fmt;

use cutwater::{
    AsTensor,
    DType::{self, BF16, F32},
    Graph, Layout, Result, Stream, TensorBuf,
    kernels::{CrossEntropy, Generator, Norm, NormGradients, softmax_gradient},
};
use cutwater_testing::{
    Expected,
    reference::{self, NormRow},
};

use crate::order::doubles;

const ELEMENTS: usize = 1 << 28;
const EPSILON: f32 = 1e-5;
/// Runs in a graph, so that a replay takes a millisecond or more.
pub const REPEATS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The gradients of the input, the weight and the bias.
    LayerNorm,
    /// Those of the input and the weight.
    RmsNorm,
    /// As `LayerNorm`, added to a residual's gradient of this type, with the column sums. For f32 the
    /// input is f32 too, and there is a copy in bf16.
    Residual(DType),
    Softmax,
    /// The mean loss, and the gradient in place.
    CrossEntropy,
    /// The same, with label smoothing.
    Smoothed,
    /// The mean loss alone.
    Loss,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub row: &'static str,
    pub operation: Operation,
    pub height: usize,
    pub width: usize,
}

pub fn cases() -> Vec<Case> {
    use Operation::*;
    let groups: [(_, &[_], &[_]); 7] = [
        ("norm-backward", &[LayerNorm, RmsNorm], &[768, 4096]),
        ("cross-entropy", &[CrossEntropy], &[50_257]),
        ("gradients", &[LayerNorm], &[128, 1000, 1001, 2048, 5120, 8192, 16_384, 32_768]),
        ("gradients", &[Residual(BF16), Residual(F32)], &[768, 4096]),
        ("gradients", &[Softmax], &[1024, 4096, 50_257]),
        ("gradients", &[CrossEntropy], &[1000, 32_000, 128_256, 262_144]),
        ("gradients", &[Smoothed, Loss], &[50_257]),
    ];
    let mut all = Vec::new();
    for (row, operations, widths) in groups {
        for &operation in operations {
            all.extend(widths.iter().map(|&width| Case {
                row,
                operation,
                height: ELEMENTS / width,
                width,
            }));
        }
    }
    all
}

impl Case {
    /// Each matrix read once or written once, and what is kept of each row.
    pub fn least_bytes(&self) -> usize {
        let (per_element, per_row) = match self.operation {
            Operation::LayerNorm => (6, 8),
            Operation::RmsNorm => (6, 4),
            Operation::Residual(F32) => (16, 8),
            Operation::Residual(_) => (8, 8),
            Operation::Softmax => (6, 0),
            Operation::CrossEntropy | Operation::Smoothed => (4, 4),
            Operation::Loss => (2, 4),
        };
        self.height * (self.width * per_element + per_row)
    }

    /// A graph of [`REPEATS`] runs. One run is checked first, since some change their own inputs.
    pub fn capture(&self, stream: &Stream) -> Result<Graph> {
        let mut generator = Generator::new(stream, 1)?;
        let mut draw = |dtype, shape: &[usize]| {
            generator.eval_normal(stream, Layout::contiguous(dtype, shape)?)
        };
        match self.operation {
            Operation::LayerNorm | Operation::RmsNorm | Operation::Residual(_) => {
                self.norm(stream, &mut draw)
            }
            Operation::Softmax => self.softmax(stream, &mut draw),
            Operation::CrossEntropy | Operation::Smoothed | Operation::Loss => {
                self.cross_entropy(stream, &mut draw)
            }
        }
    }

    fn norm(&self, stream: &Stream, draw: Draw<'_>) -> Result<Graph> {
        let (shape, last) = ([self.height, self.width], self.height - 1);
        let residual =
            if let Operation::Residual(dtype) = self.operation { Some(dtype) } else { None };
        let (wide, is_centred) = (residual.unwrap_or(BF16), self.operation != Operation::RmsNorm);
        let (x, dy, weight) = (draw(wide, &shape)?, draw(BF16, &shape)?, draw(BF16, &shape[1..])?);
        let (mut dx, mut copy) =
            (draw(wide, &shape)?, (wide == F32).then(|| draw(BF16, &shape)).transpose()?);
        let mut vectors =
            [draw(F32, &shape[1..])?, draw(F32, &shape[1..])?, draw(F32, &shape[1..])?];
        let (weight, before) = (weight.as_tensor(), doubles(stream, &dx.select(0, last)?)?);
        let norm =
            if is_centred { Norm::layer(EPSILON) } else { Norm::rms(EPSILON) }.weight(&weight);
        let [_, saved] = norm.eval_for_training(stream, &x)?;
        let graph = once_and_captured(stream, || {
            let [weight, bias, sums] = vectors.each_mut().map(TensorBuf::as_tensor_mut);
            let (mut weight, mut bias, mut sums, mut dx) =
                (weight?, bias?, sums?, dx.as_tensor_mut()?);
            let mut copy = copy.as_mut().map(TensorBuf::as_tensor_mut).transpose()?;
            let into = match residual {
                Some(_) => NormGradients::added_to(&mut dx).column_sums(&mut sums),
                None => NormGradients::new(&mut dx),
            };
            let into = copy.iter_mut().fold(into.weight(&mut weight), NormGradients::copy);
            let into = if is_centred { into.bias(&mut bias) } else { into };
            norm.gradients(stream, [&x.as_tensor(), &saved.as_tensor()], &dy.as_tensor(), into)
        })?;

        let statistics = doubles(stream, &saved)?;
        let row = |row: usize| NormRow {
            mean: is_centred.then(|| statistics[2 * row]),
            scale: statistics[2 * row + 1],
        };
        let (weight, upstream) =
            (doubles(stream, &weight)?, doubles(stream, &dy.select(0, last)?)?);
        let weighted: Vec<_> =
            weight.iter().zip(upstream).map(|(weight, dy)| weight * dy).collect();
        let own = row(last).gradient(&doubles(stream, &x.select(0, last)?)?, &weighted);
        let sum = |(own, before): (Expected, f64)| own.plus(residual.map_or(0.0, |_| before));
        self.check(stream, &dx.select(0, last)?, own.into_iter().zip(before).map(sum))?;
        let column =
            doubles(stream, &x.select(1, 0)?)?.into_iter().zip(doubles(stream, &dy.select(1, 0)?)?);
        let total =
            column.enumerate().map(|(number, (x, dy))| row(number).normalised(x) * dy).collect();
        self.check(stream, &vectors[0], [total]).map(|()| graph)
    }

    fn softmax(&self, stream: &Stream, draw: Draw<'_>) -> Result<Graph> {
        let (shape, last) = ([self.height, self.width], self.height - 1);
        let (y, dy, mut dx) = (draw(BF16, &shape)?, draw(BF16, &shape)?, draw(BF16, &shape)?);
        let graph = once_and_captured(stream, || {
            softmax_gradient(stream, &y.as_tensor(), &dy.as_tensor(), &mut dx.as_tensor_mut()?)
        })?;
        let (y, dy) =
            (doubles(stream, &y.select(0, last)?)?, doubles(stream, &dy.select(0, last)?)?);
        self.check(stream, &dx.select(0, last)?, reference::softmax_gradient(false, &y, &dy))
            .map(|()| graph)
    }

    fn cross_entropy(&self, stream: &Stream, draw: Draw<'_>) -> Result<Graph> {
        let (mut logits, mut loss) = (draw(BF16, &[self.height, self.width])?, draw(F32, &[])?);
        let on_cpu: Vec<_> = (0..self.height).map(|row| (row * 7919 % self.width) as u32).collect();
        let (labels, last) = (stream.upload_tensor(&on_cpu, &[self.height])?, self.height - 1);
        let smoothing = if self.operation == Operation::Smoothed { 0.1 } else { 0.0 };
        let before = doubles(stream, &logits.select(0, last)?)?;
        let graph = once_and_captured(stream, || {
            let (mean, loss) =
                (CrossEntropy::mean().label_smoothing(smoothing), &mut loss.as_tensor_mut()?);
            match self.operation {
                Operation::Loss => mean.run(stream, &logits.as_tensor(), &labels.as_tensor(), loss),
                _ => mean.run_with_gradient_in_place(
                    stream,
                    &labels.as_tensor(),
                    &mut logits.as_tensor_mut()?,
                    loss,
                ),
            }
        })?;
        // Normal logits have exponentials whose mean is the root of e, and the labels' own average 0.
        let (value, slack) = ((self.width as f64).ln() + 0.5, 5.0 / (self.height as f64).sqrt());
        self.check(stream, &loss, [Expected { value, slack }])?;
        if self.operation != Operation::Loss {
            let exact = reference::CrossEntropy { ignored: -100, smoothing };
            let (_, slopes) = exact.row(&before, on_cpu[last].into(), 1.0 / self.height as f64);
            self.check(stream, &logits.select(0, last)?, slopes)?;
        }
        Ok(graph)
    }

    /// Panics unless the first elements are as `expected`.
    fn check(
        &self,
        stream: &Stream,
        found: &dyn AsTensor,
        expected: impl IntoIterator<Item = Expected>,
    ) -> Result<()> {
        let dtype = found.as_input().layout().dtype();
        for (place, (found, expected)) in
            doubles(stream, found)?.into_iter().zip(expected).enumerate()
        {
            assert!(
                expected.allows(dtype, found),
                "{self}: element {place} is {found}, not {expected:?}"
            );
        }
        Ok(())
    }
}

/// Gives new tensors of normal numbers.
type Draw<'a> = &'a mut dyn FnMut(DType, &[usize]) -> Result<TensorBuf>;

fn once_and_captured(stream: &Stream, mut run: impl FnMut() -> Result<()>) -> Result<Graph> {
    run()?;
    Ok(stream.capture(|| (0..REPEATS).try_for_each(|_| run()))?.0)
}

/// Such as `residual-f32-768`.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name =
            format!("{:?}", self.operation).to_lowercase().replace('(', "-").replace(')', "");
        write!(f, "{name}-{}", self.width)
    }
}
