//! Tensors of any type and layout, with their values on the host as f64.
#![expect(missing_docs, reason = "the names say it")]

use cutwater_core::{
    Buffer, DType, Device, Layout, Result, Stream, Tensor, TensorMut, View,
    internal::{tensor_at, tensor_mut_at},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{
    Expected, HostTensor,
    host::{decode, encode},
    some_indices,
};

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
/// Fills all memory but the elements. In every float type it is a NaN.
pub const POISON: u8 = 0xff;

#[derive(Debug)]
pub struct Sample {
    pub layout: Layout,
    /// The first element's byte in `memory`.
    pub start: usize,
    pub memory: Buffer<u8>,
    /// What it was made with, in row-major order.
    pub values: Vec<f64>,
    /// The same, in its layout.
    pub host: HostTensor,
}

/// A sample as a `&Tensor` or a `&mut TensorMut`, for one statement.
#[macro_export]
macro_rules! tensor {
    (mut $sample:expr) => {
        &mut $crate::core::TensorMut::new(
            &mut $sample.memory.slice_mut($sample.start..)?,
            $sample.layout,
        )?
    };
    ($sample:expr) => {
        &$crate::core::Tensor::new(&$sample.view()?, $sample.layout)?
    };
}
pub use tensor;

/// The seeded choices of a test.
#[derive(Debug)]
pub struct Choices {
    pub rng: StdRng,
}

/// A stream to make samples on. It dereferences to its [`Choices`].
#[derive(Debug)]
pub struct Cases {
    pub stream: Stream,
    pub choices: Choices,
}

impl std::ops::Deref for Cases {
    type Target = Choices;

    fn deref(&self) -> &Choices {
        &self.choices
    }
}

impl std::ops::DerefMut for Cases {
    fn deref_mut(&mut self) -> &mut Choices {
        &mut self.choices
    }
}

impl Choices {
    /// A number in `CUTWATER_TEST_SEED` gives every test other cases.
    pub fn new(seed: u64) -> Self {
        let text = std::env::var("CUTWATER_TEST_SEED").unwrap_or("0".into());
        let round: u32 = text.trim().parse().expect("CUTWATER_TEST_SEED must be a whole number");
        Self { rng: StdRng::seed_from_u64(seed + (u64::from(round) << 32)) }
    }

    /// True once in `times`.
    pub fn once_in(&mut self, times: u32) -> bool {
        self.rng.random_ratio(1, times)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    /// Up to four axes, with sizes on both sides of packs, warps and tiles.
    pub fn shape(&mut self, most_elements: usize) -> Vec<usize> {
        let sizes = [1, 2, 3, 7, 8, 16, 24, 33, 49, 64, 100, 128, 200, 257, 1000, 1024, 4099];
        loop {
            let shape: Vec<_> =
                (0..self.rng.random_range(1..=4)).map(|_| self.pick(&sizes)).collect();
            if shape.iter().product::<usize>() <= most_elements {
                return shape;
            }
        }
    }

    /// Often contiguous, and otherwise with its axes shuffled, with gaps, or both.
    pub fn layout(&mut self, dtype: DType, shape: &[usize]) -> Result<Layout> {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if self.rng.random_bool(0.35) {
            order.shuffle(&mut self.rng);
        }
        let has_gaps = self.rng.random_bool(0.3);
        let (mut strides, mut stride) =
            (vec![0; shape.len()], if has_gaps { self.pick(&[1, 1, 1, 2]) } else { 1 });
        for axis in order {
            strides[axis] = stride;
            stride = stride * shape[axis] + if has_gaps { self.pick(&[0, 1, 8]) } else { 0 };
        }
        Layout::strided(dtype, shape, &strides)
    }
}

impl Cases {
    pub fn new(seed: u64) -> Result<Self> {
        Ok(Self { stream: Device::new(0)?.stream()?, choices: Choices::new(seed) })
    }

    /// Numbers from -4 to 4, in any layout and at any alignment.
    pub fn any(&mut self, dtype: DType, shape: &[usize]) -> Result<Sample> {
        let (layout, skew) = (self.layout(dtype, shape)?, self.pick(&[0, 0, 0, 0, 1, 2, 5]));
        self.random(layout, skew)
    }

    pub fn random(&mut self, layout: Layout, skew: usize) -> Result<Sample> {
        let rng = &mut self.choices.rng;
        Sample::new(&self.stream, layout, skew, |_| rng.random_range(-4.0..4.0))
    }

    /// Contiguous and aligned, with these values over and over.
    pub fn of(&self, dtype: DType, shape: &[usize], values: &[f64]) -> Result<Sample> {
        Sample::new(&self.stream, Layout::contiguous(dtype, shape)?, 0, |i| {
            values[i % values.len()]
        })
    }
}

impl Sample {
    /// It starts `skew` elements into its allocation and ends with it, so that a sanitizer sees any
    /// access past the end.
    pub fn new(
        stream: &Stream,
        layout: Layout,
        skew: usize,
        mut value: impl FnMut(usize) -> f64,
    ) -> Result<Self> {
        let (dtype, size) = (layout.dtype(), layout.dtype().size());
        let mut bytes = vec![POISON; (skew + layout.extent()) * size];
        let put = |(number, offset): (usize, usize)| {
            let element = &mut bytes[(skew + offset) * size..][..size];
            encode(dtype, value(number), element);
            decode(dtype, element)
        };
        let values =
            offsets(layout.shape(), layout.strides()).into_iter().enumerate().map(put).collect();
        let (start, memory) = (skew * size, stream.upload(&bytes)?);
        let host = HostTensor { layout, bytes: bytes.split_off(start) };
        Ok(Self { layout, start, memory, values, host })
    }

    /// An output that is all NaN, or 0 for integers, until it is written.
    pub fn blank(stream: &Stream, layout: Layout, skew: usize) -> Result<Self> {
        Self::new(stream, layout, skew, |_| f64::NAN)
    }

    /// Its memory, from the first element on.
    pub fn view(&self) -> Result<View<'_, u8>> {
        self.memory.slice(self.start..)
    }

    /// For a tensor that must outlast a statement.
    pub fn as_tensor(&self) -> Result<Tensor<'_>> {
        tensor_at(&self.memory, self.start / self.layout.dtype().size(), self.layout)
    }

    /// As [`as_tensor`](Self::as_tensor), for writing.
    pub fn as_tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        tensor_mut_at(&mut self.memory, self.start / self.layout.dtype().size(), self.layout)
    }

    /// The values now. Panics if any memory but theirs was written.
    pub fn read(&self, stream: &Stream) -> Result<Vec<f64>> {
        let (dtype, size) = (self.layout.dtype(), self.layout.dtype().size());
        let mut bytes = stream.download(&self.memory)?;
        let take = |offset: usize| {
            let element = &mut bytes[self.start + offset * size..][..size];
            let value = decode(dtype, element);
            element.fill(POISON);
            value
        };
        let values =
            offsets(self.layout.shape(), self.layout.strides()).into_iter().map(take).collect();
        assert!(bytes.iter().all(|&byte| byte == POISON), "a gap of {self} was written");
        Ok(values)
    }

    /// Panics unless each value is its `expected` one within one rounding and the given slack.
    #[track_caller]
    pub fn check(
        &self,
        stream: &Stream,
        case: &str,
        expected: impl Fn(usize) -> (f64, f64),
    ) -> Result<()> {
        for (number, actual) in self.read(stream)?.into_iter().enumerate() {
            let (value, slack) = expected(number);
            let is_allowed = Expected { value, slack }.allows(self.layout.dtype(), actual);
            assert!(is_allowed, "element {number} of {self} is {actual}, not {value}: {case}");
        }
        Ok(())
    }

    /// [`check`](Self::check) against a list in row-major order.
    #[track_caller]
    pub fn check_all(&self, stream: &Stream, case: &str, expected: &[Expected]) -> Result<()> {
        self.check(stream, case, |i| (expected[i].value, expected[i].slack))
    }

    /// Panics if any value is NaN, or unless those at up to `count` indices are as `expected`.
    #[track_caller]
    pub fn check_some(
        &self,
        stream: &Stream,
        case: &str,
        count: usize,
        expected: impl Fn(&[usize]) -> Expected,
    ) -> Result<()> {
        let (values, shape) = (self.read(stream)?, self.layout.shape());
        assert!(!values.iter().any(|it| it.is_nan()), "part of {self} is NaN or unwritten: {case}");
        for index in some_indices(shape, count) {
            let number = index.iter().zip(shape).fold(0, |outer, (at, size)| outer * size + at);
            let (actual, expected) = (values[number], expected(&index));
            let is_allowed = expected.allows(self.layout.dtype(), actual);
            assert!(is_allowed, "{index:?} of {self} is {actual}, not {expected:?}: {case}");
        }
        Ok(())
    }
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at byte {}", self.layout, self.start)
    }
}

/// Those of all the elements, in row-major order.
pub fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![0], |outer, (&size, &stride)| {
        outer.iter().flat_map(|&start| (0..size).map(move |i| start + i * stride)).collect()
    })
}

/// For each element of the shape `to`, the number of the one that `from` broadcasts there.
pub fn broadcast(from: &[usize], to: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| if from[axis] == 1 { 0 } else { from[axis + 1..].iter().product() };
    let strides: Vec<_> =
        (from.len()..to.len()).map(|_| 0).chain((0..from.len()).map(stride)).collect();
    offsets(to, &strides)
}
