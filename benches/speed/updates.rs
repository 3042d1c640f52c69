//! What a training step does besides its layers: the optimizer, the embedding's gradient and dropout.

use std::fmt;

use cutwater::{
    DType::{self, BF16, F32},
    Graph, Layout, Result, Stream, Tensor, TensorBuf,
    kernels::{AdamW, Dropout, Generator, Parameter, index_add},
};
use cutwater_testing::{
    Expected, random,
    reference::{self, Optimizer, Update, clipping},
};

use crate::order::doubles;

/// Runs in a graph.
pub const REPEATS: u32 = 4;

/// A case that is set beside the memory's limit.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub row: &'static str,
    operation: Operation,
    /// That of the gradients, or of all a dropout's tensors.
    dtype: DType,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    /// With a bf16 copy. Clipping reads the gradients a second time.
    AdamW {
        sizes: Sizes,
        clips: bool,
    },
    Dropout,
}

#[derive(Clone, Copy, Debug)]
enum Sizes {
    /// The 148 tensors of GPT-2 124M.
    Gpt2,
    /// 300 tensors of odd sizes, from 1 to some 2²³ elements.
    Mixed,
    /// The same, each one element past an aligned address.
    Misaligned,
    /// 5,000 tensors of up to 20,000 elements.
    Small,
}

pub fn cases() -> Vec<Case> {
    use Sizes::*;
    let adamw = |row, sizes, clips, dtype| Case {
        row,
        operation: Operation::AdamW { sizes, clips },
        dtype,
    };
    vec![
        adamw("adamw", Gpt2, false, F32),
        adamw("adamw", Mixed, false, F32),
        adamw("adamw", Mixed, false, BF16),
        adamw("adamw-other", Gpt2, true, F32),
        adamw("adamw-other", Gpt2, true, BF16),
        adamw("adamw-other", Misaligned, false, F32),
        adamw("adamw-other", Small, false, F32),
        Case { row: "dropout", operation: Operation::Dropout, dtype: BF16 },
        Case { row: "dropout", operation: Operation::Dropout, dtype: F32 },
    ]
}

impl Sizes {
    fn lens(self) -> Vec<usize> {
        match self {
            Self::Gpt2 => {
                let layer = [1, 1, 2304, 3, 768, 1, 1, 1, 3072, 4, 3072, 1];
                let rows = [50_257, 1024, 1, 1].into_iter().chain(layer.repeat(12));
                rows.map(|rows| rows * 768).collect()
            }
            Self::Mixed | Self::Misaligned => {
                (0..300).map(|number| (1 << (number * 7 % 24)) + number).collect()
            }
            Self::Small => (0..5000).map(|number| 1 + number * 7919 % 20_000).collect(),
        }
    }
}

const DROPOUT_LEN: usize = 1 << 28;

impl Case {
    pub fn least_bytes(self) -> usize {
        let size = self.dtype.size();
        match self.operation {
            Operation::AdamW { sizes, clips } => {
                sizes.lens().iter().sum::<usize>() * (2 * 12 + 2 + size * (1 + usize::from(clips)))
            }
            Operation::Dropout => 2 * size * DROPOUT_LEN,
        }
    }

    /// A graph of [`REPEATS`] runs whose result has been checked, in the last elements of its tensors.
    pub fn capture(&self, stream: &Stream) -> Result<Graph> {
        match self.operation {
            Operation::AdamW { sizes, clips } => self.adamw(stream, sizes, clips),
            Operation::Dropout => self.dropout(stream),
        }
    }

    fn adamw(self, stream: &Stream, sizes: Sizes, clips: bool) -> Result<Graph> {
        let (mut generator, lens) = (Generator::new(stream, 1)?, sizes.lens());
        let skew = usize::from(matches!(sizes, Sizes::Misaligned));
        let mut tensors = Vec::new();
        for len in &lens {
            let mut new =
                |dtype| generator.eval_uniform(stream, Layout::contiguous(dtype, &[skew + len])?);
            tensors.push([new(self.dtype)?, new(F32)?, new(F32)?, new(F32)?, new(BF16)?]);
        }
        let ends = |tensors: &[[TensorBuf; 5]]| {
            let last =
                |tensor: &TensorBuf| last_elements(stream, &tensor.as_tensor(), 1).map(|it| it[0]);
            let some = tensors.iter().step_by(tensors.len() / 20);
            some.map(|own| own.iter().map(last).collect()).collect::<Result<Vec<Vec<_>>>>()
        };
        let before = ends(&tensors)?;

        let most_norm = if clips { 1.0 } else { f32::INFINITY };
        let adamw = AdamW::new().weight_decay(0.125).clip(most_norm).skip_non_finite(clips);
        let (rate, mut norm) =
            (stream.upload_tensor(&[0.125f32], &[])?, stream.upload_tensor(&[0f32], &[])?);
        let mut steps = stream.upload_tensor(&[0i64], &[])?;
        let mut run = |tensors: &mut [[TensorBuf; 5]]| {
            let mut parameters = Vec::new();
            for ([gradient, outputs @ ..], &len) in tensors.iter_mut().zip(&lens) {
                let [weight, mean, square, copy] =
                    outputs.each_mut().map(|output| output.as_tensor_mut()?.narrow(0, skew, len));
                parameters.push(
                    Parameter::new(gradient.narrow(0, skew, len)?, weight?, [mean?, square?])
                        .copy(copy?),
                );
            }
            let (steps, norm) = (&mut steps.as_tensor_mut()?, &mut norm.as_tensor_mut()?);
            adamw.run(stream, &rate.as_tensor(), &mut parameters, steps, clips.then_some(norm))
        };
        run(&mut tensors)?;
        let (graph, ()) = stream.capture(|| (0..REPEATS).try_for_each(|_| run(&mut tensors)))?;

        // The mean square of a uniform number is a third.
        let (norm, exact) = (
            f64::from(stream.download_tensor::<f32>(&norm)?[0]),
            (lens.iter().sum::<usize>() as f64 / 3.0).sqrt(),
        );
        assert!(!clips || (norm / exact - 1.0).abs() < 0.01, "{self}: a norm of {norm}");
        let update = Update {
            step: 1.0,
            rate: 0.125,
            decay: 0.125,
            scale: clipping(norm * norm, 1.0, most_norm.into()).1,
        };
        let reference = Optimizer::AdamW { betas: [0.9, 0.999], epsilon: 1e-8 };
        for (old, new) in before.iter().zip(ends(&tensors)?) {
            let [weight, mean, square] = reference.apply(update, old[0], [old[1], old[2], old[3]]);
            let expected = [(weight, F32), (mean, F32), (square, F32), (weight.rounded(F32), BF16)];
            let agrees =
                expected.iter().zip(&new[1..]).all(|(&(it, dtype), &new)| it.allows(dtype, new));
            assert!(agrees, "{self}: {old:?} became {new:?}");
        }
        Ok(graph)
    }

    fn dropout(self, stream: &Stream) -> Result<Graph> {
        const CHECKED: usize = 1000;
        let (mut generator, layout) =
            (Generator::new(stream, 1)?, Layout::contiguous(self.dtype, &[DROPOUT_LEN])?);
        let (input, mut output) =
            (generator.eval_normal(stream, layout)?, TensorBuf::alloc(stream, layout)?);
        let mut run = |_| {
            let draw = generator.next_draw(stream)?;
            Dropout::new(0.1).run(stream, &input.as_tensor(), &draw, &mut output.as_tensor_mut()?)
        };
        let (graph, ()) = stream.capture(|| (0..REPEATS).try_for_each(&mut run))?;
        stream.replay(&graph)?;
        let [from, to] =
            [&input, &output].map(|it| last_elements(stream, &it.as_tensor(), CHECKED));
        for (at, (from, to)) in (DROPOUT_LEN - CHECKED..).zip(from?.into_iter().zip(to?)) {
            let value = from * reference::dropout(1, REPEATS.into(), at, 0.1);
            assert!(
                Expected { value, slack: 2e-7 * value.abs() }.allows(self.dtype, to),
                "{self}: {at}"
            );
        }
        Ok(graph)
    }
}

fn last_elements(stream: &Stream, vector: &Tensor<'_>, count: usize) -> Result<Vec<f64>> {
    doubles(stream, &vector.narrow(0, vector.layout().extent() - count, count)?)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Operation::AdamW { sizes, clips } = self.operation {
            write!(
                f,
                "{}{}-",
                format!("{sizes:?}").to_lowercase(),
                if clips { "-clipped" } else { "" }
            )?;
        }
        write!(f, "{}", self.dtype)
    }
}

/// An `index_add` of whole rows into an f32 table that already holds sums, so neither side zeroes it.
#[derive(Clone, Copy, Debug)]
pub struct Sums {
    pub row: &'static str,
    spread: Spread,
    pub dtype: DType,
    /// The number of indices, the table's rows, and their width.
    pub sizes: [usize; 3],
}

#[derive(Clone, Copy, Debug)]
enum Spread {
    /// As words are: an index is as likely as its reciprocal.
    Zipf,
    /// The same over only 60 rows, as the bytes of a text are.
    Bytes,
    Uniform,
    Equal,
}

pub fn sums() -> Vec<Sums> {
    use Spread::*;
    const OTHER: &str = "index-add-other";
    let gpt2 = [16_384, 50_257, 768];
    let all = [
        ("index-add", Zipf, F32, gpt2),
        ("index-add", Bytes, F32, gpt2),
        (OTHER, Uniform, F32, gpt2),
        (OTHER, Equal, F32, gpt2),
        (OTHER, Zipf, BF16, gpt2),
        (OTHER, Zipf, F32, [8192, 128_256, 4096]),
        (OTHER, Zipf, F32, [4096, 50_257, 768]),
        (OTHER, Zipf, F32, [1024, 50_257, 768]),
        (OTHER, Uniform, F32, [1 << 20, 100_000, 64]),
    ];
    all.map(|(row, spread, dtype, sizes)| Sums { row, spread, dtype, sizes }).into()
}

impl Sums {
    pub fn source_bytes(self) -> usize {
        self.sizes[0] * self.sizes[2] * self.dtype.size()
    }

    pub fn indices(self) -> Vec<i64> {
        let [count, rows, _] = self.sizes;
        let index = |number: f32| {
            let share = f64::from(number.abs());
            match self.spread {
                Spread::Zipf => (rows as f64).powf(share) as i64 - 1,
                Spread::Bytes => 61f64.powf(share) as i64 + 31,
                Spread::Uniform => (share * (rows - 1) as f64) as i64,
                Spread::Equal => 0,
            }
        };
        random(1, count).into_iter().map(index).collect()
    }

    /// A graph of [`REPEATS`] runs whose result has been checked, in the last column.
    pub fn capture(self, stream: &Stream) -> Result<Graph> {
        let ([count, rows, width], indices) = (self.sizes, self.indices());
        let mut generator = Generator::new(stream, 1)?;
        let mut new =
            |dtype, rows| generator.eval_normal(stream, Layout::contiguous(dtype, &[rows, width])?);
        let (source, mut table) = (new(self.dtype, count)?, new(F32, rows)?);
        let column = |matrix: &TensorBuf| doubles(stream, &matrix.select(1, width - 1)?);
        let mut expected: Vec<_> =
            column(&table)?.into_iter().map(|old| Expected::exactly(0.0).plus(old)).collect();
        for (&index, term) in indices.iter().zip(column(&source)?) {
            expected[index as usize] = expected[index as usize].plus(f64::from(REPEATS) * term);
        }
        let keys = stream.upload_tensor(&indices, &[count])?;
        let mut run = |_| {
            index_add(
                stream,
                &source.as_tensor(),
                0,
                &keys.as_tensor(),
                &mut table.as_tensor_mut()?,
            )
        };
        let (graph, ()) = stream.capture(|| (0..REPEATS).try_for_each(&mut run))?;
        stream.replay(&graph)?;
        assert!(
            expected.iter().zip(column(&table)?).all(|(it, sum)| it.allows(F32, sum)),
            "{self}"
        );
        Ok(graph)
    }
}

impl fmt::Display for Sums {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spread, dtype, sizes: [count, rows, width], .. } = self;
        write!(f, "{}-{dtype}-{count}x{width}-into-{rows}", format!("{spread:?}").to_lowercase())
    }
}
