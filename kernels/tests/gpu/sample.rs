//! Tensors of any type and layout, with their values on the host as f64.

use cutwater_core::{Buffer, DType, Device, Layout, Result, Stream, bf16, f16};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

pub(crate) const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
/// Fills all memory but the elements. In every float type it is a NaN.
const POISON: u8 = 0xff;

pub(crate) struct Sample {
    pub(crate) layout: Layout,
    /// The first element's byte in `memory`.
    pub(crate) start: usize,
    pub(crate) memory: Buffer<u8>,
    /// What it was made with, in row-major order.
    pub(crate) values: Vec<f64>,
}

/// A sample as a `&Tensor` or a `&mut TensorMut`, for one statement.
macro_rules! tensor {
    (mut $sample:expr) => {
        &mut cutwater_kernels::TensorMut::new(
            &mut $sample.memory.slice_mut($sample.start..)?,
            $sample.layout,
        )?
    };
    ($sample:expr) => {
        &cutwater_kernels::Tensor::new(&$sample.memory.slice($sample.start..)?, $sample.layout)?
    };
}
pub(crate) use tensor;

/// A stream, and the seeded choices of a test.
pub(crate) struct Cases {
    pub(crate) stream: Stream,
    pub(crate) rng: StdRng,
}

impl Cases {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        Ok(Self { stream: Device::new(0)?.stream()?, rng: StdRng::seed_from_u64(seed) })
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    /// Up to four axes, with sizes on both sides of packs, warps and tiles.
    pub(crate) fn shape(&mut self, most_elements: usize) -> Vec<usize> {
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
    pub(crate) fn layout(&mut self, dtype: DType, shape: &[usize]) -> Result<Layout> {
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

    /// Numbers from -4 to 4, in any layout and at any alignment.
    pub(crate) fn any(&mut self, dtype: DType, shape: &[usize]) -> Result<Sample> {
        let (layout, skew) = (self.layout(dtype, shape)?, self.pick(&[0, 0, 0, 0, 1, 2, 5]));
        self.random(layout, skew)
    }

    pub(crate) fn random(&mut self, layout: Layout, skew: usize) -> Result<Sample> {
        let rng = &mut self.rng;
        Sample::new(&self.stream, layout, skew, |_| rng.random_range(-4.0..4.0))
    }

    /// Contiguous and aligned, with these values over and over.
    pub(crate) fn of(&self, dtype: DType, shape: &[usize], values: &[f64]) -> Result<Sample> {
        Sample::new(&self.stream, Layout::contiguous(dtype, shape)?, 0, |i| {
            values[i % values.len()]
        })
    }
}

impl Sample {
    /// It starts `skew` elements into its allocation and ends with it, so that a sanitizer sees any
    /// access past the end.
    pub(crate) fn new(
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
        Ok(Self { layout, start: skew * size, memory: stream.upload(&bytes)?, values })
    }

    /// The values now. Panics if any memory but theirs was written.
    pub(crate) fn read(&self, stream: &Stream) -> Result<Vec<f64>> {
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
    pub(crate) fn check(
        &self,
        stream: &Stream,
        case: &str,
        expected: impl Fn(usize) -> (f64, f64),
    ) -> Result<()> {
        let (half_gap, smallest) = match self.layout.dtype() {
            DType::F16 => (2f64.powi(-11), 2f64.powi(-25)),
            DType::BF16 => (2f64.powi(-8), f32::MIN_POSITIVE.into()),
            DType::F32 => (2f64.powi(-24), f32::MIN_POSITIVE.into()),
            _ => (0.0, 0.0),
        };
        for (number, actual) in self.read(stream)?.into_iter().enumerate() {
            let (exact, slack) = expected(number);
            let rounded = round_to(self.layout.dtype(), exact);
            let is_near = rounded.is_finite()
                && (actual - exact).abs() <= half_gap * exact.abs() + smallest + slack;
            let is_same = actual == rounded || actual.is_nan() && exact.is_nan();
            assert!(
                is_near || is_same,
                "element {number} of {self} is {actual}, not {exact}: {case}"
            );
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
pub(crate) fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![0], |outer, (&size, &stride)| {
        outer.iter().flat_map(|&start| (0..size).map(move |i| start + i * stride)).collect()
    })
}

/// For each element of the shape `to`, the number of the one that `from` broadcasts there.
pub(crate) fn broadcast(from: &[usize], to: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| if from[axis] == 1 { 0 } else { from[axis + 1..].iter().product() };
    let strides: Vec<_> =
        (from.len()..to.len()).map(|_| 0).chain((0..from.len()).map(stride)).collect();
    offsets(to, &strides)
}

pub(crate) fn round_to(dtype: DType, value: f64) -> f64 {
    let element = &mut [0; 8][..dtype.size()];
    encode(dtype, value, element);
    decode(dtype, element)
}

macro_rules! codecs {
    ($($dtype:ident: $type:ty),*) => {
        fn encode(dtype: DType, value: f64, element: &mut [u8]) {
            match dtype {
                DType::F16 => element.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
                DType::BF16 => element.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
                $(DType::$dtype => element.copy_from_slice(&(value as $type).to_le_bytes()),)*
                _ => unreachable!("{dtype}"),
            }
        }

        fn decode(dtype: DType, element: &[u8]) -> f64 {
            match dtype {
                DType::F16 => f16::from_le_bytes([element[0], element[1]]).into(),
                DType::BF16 => bf16::from_le_bytes([element[0], element[1]]).into(),
                $(DType::$dtype => <$type>::from_le_bytes(element.try_into().unwrap()) as f64,)*
                _ => unreachable!("{dtype}"),
            }
        }
    };
}

codecs!(F32: f32, F64: f64, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64);
