//! The measured work: its sizes, its data, how cutwater does it, and how a result is checked.

use std::fmt;

use bytemuck::{cast_slice, pod_read_unaligned};
use cutwater::{
    Buffer, DType, Graph, Layout, Result, Stream, bf16, cublas::Gemm, cudnn::Convolution, f16,
    kernels,
};
use cutwater_testing::{
    Expected, Float, Library, random_indices,
    reference::{self, Tensor, Window},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Case {
    /// f32.
    VecAdd { len: usize },
    /// bf16: an n × k input times the transpose of an m × k weight.
    Gemm { m: usize, n: usize, k: usize },
    /// f16, channels last, with square images and filters and "same" padding.
    Conv { batch: usize, channels: usize, side: usize, features: usize, taps: usize, stride: usize },
}

const fn layer(channels: usize, side: usize, features: usize, taps: usize, stride: usize) -> Case {
    Case::Conv { batch: 64, channels, side, features, taps, stride }
}

pub(crate) const CASES: [Case; 10] = [
    Case::VecAdd { len: 1 << 28 },
    Case::Gemm { m: 8192, n: 8192, k: 8192 },
    Case::Gemm { m: 4096, n: 4096, k: 4096 },
    Case::Gemm { m: 3072, n: 1024, k: 768 },
    Case::Gemm { m: 14336, n: 16, k: 4096 },
    layer(3, 224, 64, 7, 2),
    layer(64, 56, 64, 3, 1),
    layer(64, 56, 256, 1, 1),
    layer(256, 14, 256, 3, 1),
    layer(512, 7, 512, 3, 1),
];

/// How much one run does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Amount {
    Bytes(usize),
    Operations(usize),
}

/// Two inputs and an output, as bytes.
type Operation = Box<dyn Fn(&Stream, [&Buffer<u8>; 2], &mut Buffer<u8>) -> Result<()>>;
type Check = Box<dyn Fn(&[u8])>;

/// A case with its seeded data.
pub(crate) struct Work {
    pub(crate) inputs: [Vec<u8>; 2],
    pub(crate) output_bytes: usize,
    /// Panics unless a sample of an output agrees with f64.
    pub(crate) check: Check,
    operation: Operation,
}

impl Case {
    pub(crate) fn row(self) -> &'static str {
        match self {
            Self::VecAdd { .. } => "vecadd",
            Self::Gemm { .. } => "gemm",
            Self::Conv { .. } => "conv",
        }
    }

    pub(crate) fn library(self) -> Library {
        match self {
            Self::VecAdd { .. } => Library::Driver,
            Self::Gemm { .. } => Library::CublasLt,
            Self::Conv { .. } => Library::Cudnn,
        }
    }

    pub(crate) fn amount(self) -> Amount {
        match self {
            Self::VecAdd { len } => Amount::Bytes(3 * size_of::<f32>() * len),
            Self::Gemm { m, n, k } => Amount::Operations(2 * m * n * k),
            Self::Conv { batch, channels, side, features, taps, stride } => Amount::Operations(
                2 * batch * features * channels * (side.div_ceil(stride) * taps).pow(2),
            ),
        }
    }

    /// How many runs make a timing long enough, at about a millisecond on a large GPU.
    pub(crate) fn repeats(self) -> u32 {
        let runs = match self.amount() {
            Amount::Bytes(bytes) => (4 << 30) / bytes,
            Amount::Operations(operations) => (1 << 39) / operations,
        };
        runs.clamp(2, 50) as u32
    }

    pub(crate) fn prepare(self, stream: &Stream) -> Result<Work> {
        let gpu = stream.device();
        Ok(match self {
            Self::VecAdd { len } => {
                let vector = Layout::contiguous(DType::F32, &[len])?;
                let sum = |a: &Tensor<f32>, b: &Tensor<f32>, [i]: [usize; 1]| {
                    [a, b].map(|x| x.data[i].widen()).into_iter().collect()
                };
                Work::new(
                    [vector; 3],
                    sum,
                    Box::new(|stream, [a, b], sum| {
                        kernels::add::<f32>(stream, &*a.cast()?, &*b.cast()?, &mut *sum.cast_mut()?)
                    }),
                )
            }
            Self::Gemm { m, n, k } => {
                let input = Layout::contiguous(DType::BF16, &[n, k])?;
                let weight = Layout::contiguous(DType::BF16, &[m, k])?.permute(&[1, 0])?;
                let plan = Gemm::new(input, weight).plan(&gpu)?;
                Work::new(
                    [input, weight, *plan.output()],
                    reference::gemm::<bf16>,
                    Box::new(move |stream, [a, b], c| plan.run(stream, a, b, c)),
                )
            }
            Self::Conv { batch, channels, side, features, taps, stride } => {
                let input = Layout::channels_last(DType::F16, &[batch, channels, side, side])?;
                let filter = Layout::channels_last(DType::F16, &[features, channels, taps, taps])?;
                let window =
                    Window { stride: [stride; 2], padding: [taps / 2; 2], dilation: [1; 2] };
                let plan = Convolution::new(input, filter)
                    .stride(&window.stride)
                    .padding(&window.padding)
                    .plan(&gpu)?;
                let expected = move |x: &Tensor<f16>, w: &Tensor<f16>, index| {
                    reference::convolution(x, w, window, index)
                };
                Work::new(
                    [input, filter, *plan.output()],
                    expected,
                    Box::new(move |stream, [x, w], y| plan.run(stream, x, w, y)),
                )
            }
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::VecAdd { len } => write!(f, "{len}"),
            Self::Gemm { m, n, k } => write!(f, "{m}x{n}x{k}"),
            Self::Conv { channels, side, features, taps, stride, .. } => {
                write!(f, "{channels}-{side}-{features}-{taps}-{stride}")
            }
        }
    }
}

impl Work {
    fn new<T: Float, const N: usize>(
        [first, second, output]: [Layout; 3],
        expected: impl Fn(&Tensor<T>, &Tensor<T>, [usize; N]) -> Expected,
        operation: Operation,
    ) -> Self {
        let (first, second) = (Tensor::<T>::random(1, first), Tensor::<T>::random(2, second));
        let samples: Vec<_> = random_indices(3, std::array::from_fn(|axis| output.shape()[axis]))
            .take(500)
            .map(|index| (reference::offset(&output, &index), expected(&first, &second, index)))
            .collect();
        let check = move |bytes: &[u8]| {
            for &(place, expected) in &samples {
                let actual: T =
                    pod_read_unaligned(&bytes[place * size_of::<T>()..][..size_of::<T>()]);
                expected.check(actual, place);
            }
        };
        Self {
            inputs: [first, second].map(|tensor| cast_slice(&tensor.data).to_vec()),
            output_bytes: output.extent() * size_of::<T>(),
            check: Box::new(check),
            operation,
        }
    }

    /// Uploads the data, and returns a graph of `repeats` runs whose result has been checked.
    pub(crate) fn capture(&self, stream: &Stream, repeats: u32) -> Result<Graph> {
        let (first, second) = (stream.upload(&self.inputs[0])?, stream.upload(&self.inputs[1])?);
        let mut output = stream.zeros(self.output_bytes)?;
        let mut run = |_| (self.operation)(stream, [&first, &second], &mut output);
        let (graph, ()) = stream.capture(|| (0..repeats).try_for_each(&mut run))?;
        stream.replay(&graph)?;
        (self.check)(&stream.download(&output)?);
        Ok(graph)
    }
}
