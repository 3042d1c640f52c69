//! Sampling, sorts and indexed copies: each case is an operation on a matrix of normal numbers.

use std::fmt;

use cutwater::{
    AsTensor,
    DType::{self, BF16, F32, I64},
    Graph, Layout, Result, Stream, Tensor, TensorBuf,
    kernels::{self, Generator, Sampler, Sort},
};
use cutwater_testing::reference::{self, Sampling};

/// Runs in a graph.
pub const REPEATS: u32 = 8;
const VOCABULARY: usize = 128_256;
const SEED: u64 = 5;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// With the name of its settings.
    Sample(&'static str, Sampling),
    /// The greatest first, with positions. All of a row is its top-k too.
    TopK(usize),
    /// Each of these goes along the rows, by a permutation of each.
    TakeAlongAxis,
    Scatter,
    /// Of whole rows, by a permutation.
    IndexCopy,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub row: &'static str,
    pub operation: Operation,
    pub dtype: DType,
    pub shape: [usize; 2],
}

pub fn cases() -> Vec<Case> {
    use Operation::*;
    const OTHER: &str = "order-other";
    let warm = Sampling { temperature: 0.8, ..Sampling::PLAIN };
    let nucleus = Sampling { top_p: 0.9, ..warm };
    let mut all = Vec::new();
    for (row, name, settings) in [
        ("sample", "top-k-top-p", Sampling { top_k: 50, ..nucleus }),
        (OTHER, "greedy", Sampling { temperature: 0.0, ..warm }),
        (OTHER, "top-p", nucleus),
        (OTHER, "unfiltered", warm),
    ] {
        all.extend([1, 32].map(|batch| (row, Sample(name, settings), F32, [batch, VOCABULARY])));
    }
    all.extend([
        ("sort", TopK(1024), F32, [4096, 1024]),
        (OTHER, TopK(1024), BF16, [4096, 1024]),
        (OTHER, TopK(64), F32, [65_536, 64]),
        (OTHER, TopK(1100), F32, [4096, 1100]),
        (OTHER, TopK(VOCABULARY), F32, [32, VOCABULARY]),
        (OTHER, TopK(1 << 24), F32, [1, 1 << 24]),
        (OTHER, TopK(8), F32, [4096, 64]),
        (OTHER, TopK(8), F32, [4096, 1024]),
        (OTHER, TopK(50), F32, [1, VOCABULARY]),
        (OTHER, TopK(50), F32, [32, VOCABULARY]),
    ]);
    all.extend([TakeAlongAxis, Scatter, IndexCopy].map(|copy| (OTHER, copy, F32, [16_384, 4096])));
    let case = |(row, operation, dtype, shape)| Case { row, operation, dtype, shape };
    all.into_iter().map(case).collect()
}

impl Case {
    pub fn input_bytes(self) -> usize {
        self.shape[0] * self.shape[1] * self.dtype.size()
    }

    /// A graph of [`REPEATS`] runs whose result has been checked, in the first and the last row.
    pub fn capture(self, stream: &Stream) -> Result<Graph> {
        let (mut generator, layout) =
            (Generator::new(stream, 1)?, Layout::contiguous(self.dtype, &self.shape)?);
        let input = generator.eval_normal(stream, layout)?;
        let (input, [height, width]) = (input.as_tensor(), self.shape);
        let new =
            |dtype, shape: &[usize]| TensorBuf::alloc(stream, Layout::contiguous(dtype, shape)?);
        let row_of = |tensor: &Tensor<'_>, row| doubles(stream, &tensor.select(0, row)?);
        let ends = [0, height - 1];
        match self.operation {
            Operation::Sample(_, settings) => {
                let sampler = Sampler::new().temperature(settings.temperature);
                let sampler = sampler.top_k(settings.top_k).top_p(settings.top_p);
                let mut tokens = new(I64, &[height])?;
                generator.set_state(stream, [SEED, 0])?;
                let graph = replayed(stream, || {
                    sampler.run(stream, &input, &mut generator, &mut tokens.as_tensor_mut()?)
                })?;
                let tokens = stream.download_tensor::<i64>(&tokens)?;
                for row in ends {
                    let uniform = reference::uniform(SEED, u64::from(REPEATS) - 1, row, F32).value;
                    let allowed = settings.apply(&row_of(&input, row)?);
                    assert!(
                        allowed.draw(uniform).contains(&(tokens[row] as usize)),
                        "{self}: {row}"
                    );
                }
                Ok(graph)
            }
            Operation::TopK(k) => {
                let (mut values, mut order) =
                    (new(self.dtype, &[height, k])?, new(I64, &[height, k])?);
                let graph = replayed(stream, || {
                    let (values, order) =
                        (&mut values.as_tensor_mut()?, &mut order.as_tensor_mut()?);
                    Sort::descending(1).top_k(k).run(stream, &input, values, order)
                })?;
                for row in ends {
                    let (from, values) = (row_of(&input, row)?, row_of(&values.as_tensor(), row)?);
                    let order = row_of(&order.as_tensor(), row)?;
                    let is_first =
                        |(at, &position): (usize, &f64)| values[at] == from[position as usize];
                    let follows =
                        |at: usize| (values[at - 1], order[at]) > (values[at], order[at - 1]);
                    let ahead = from.iter().filter(|&&value| value > values[k - 1]).count();
                    let is_right = order.iter().enumerate().all(is_first) && (1..k).all(follows);
                    assert!(is_right && ahead < k, "{self}: {row}");
                }
                Ok(graph)
            }
            operation => {
                let (axis, keys) = match operation {
                    Operation::IndexCopy => (0, input.select(1, 0)?),
                    _ => (1, input.narrow(0, 0, height)?),
                };
                let (keys, mut output) = (
                    Sort::ascending(axis).eval_argsort(stream, &keys)?,
                    new(self.dtype, &self.shape)?,
                );
                let (keys, run) = (
                    keys.as_tensor(),
                    match operation {
                        Operation::TakeAlongAxis => kernels::take_along_axis,
                        Operation::Scatter => kernels::scatter,
                        _ => kernels::index_copy,
                    },
                );
                let graph = replayed(stream, || {
                    run(stream, &input, axis, &keys, &mut output.as_tensor_mut()?)
                })?;
                for row in ends {
                    let (from, places) = (row_of(&input, row)?, row_of(&keys, row)?);
                    let to = row_of(
                        &output.as_tensor(),
                        if axis == 0 { places[0] as usize } else { row },
                    )?;
                    let agrees = |at: usize| match operation {
                        Operation::TakeAlongAxis => to[at] == from[places[at] as usize],
                        Operation::Scatter => to[places[at] as usize] == from[at],
                        _ => to[at] == from[at],
                    };
                    assert!((0..width).all(agrees), "{self}: {row}");
                }
                Ok(graph)
            }
        }
    }
}

/// A graph of [`REPEATS`] runs, which has been queued once.
fn replayed(stream: &Stream, mut run: impl FnMut() -> Result<()>) -> Result<Graph> {
    let (graph, ()) = stream.capture(|| (0..REPEATS).try_for_each(|_| run()))?;
    stream.replay(&graph).map(|()| graph)
}

pub(crate) fn doubles(stream: &Stream, tensor: &dyn AsTensor) -> Result<Vec<f64>> {
    let layout = Layout::contiguous(DType::F64, tensor.as_input().layout().shape())?;
    stream.download_tensor(&kernels::eval_copy(stream, tensor, layout)?)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, shape: [height, width], .. } = *self;
        match self.operation {
            Operation::Sample(name, _) => f.write_str(name),
            Operation::TopK(k) if k == width => f.write_str("sort"),
            Operation::TopK(k) => write!(f, "top-{k}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }?;
        write!(f, "-{dtype}-{height}x{width}")
    }
}
