//! Adds up the blocks' partial sums into the gradients that are vectors.
#![allow(unsafe_code)]

use cutwater_core::{ArgumentList, Buffer, DType, Grid, Result, Stream, TensorMut};

use crate::{
    hardware::Hardware,
    variant::{Files, Variant, files},
};

const THREADS: usize = 1024;
/// The most threads that share a column.
const MOST_SHARES: usize = 32;

/// `partials` holds `[parts, vectors.len(), len]` sums, for one to three vectors of `len` floats.
pub(super) fn run(
    stream: &Stream,
    partials: &Buffer<f32>,
    vectors: &mut [TensorMut<'_>],
    accumulates: bool,
) -> Result<()> {
    let (len, count) = (vectors[0].layout().shape()[0], vectors.len());
    let parts = partials.len() / (count * len);
    let dtype = |place: usize| vectors.get(place).map_or(DType::F32, |it| it.layout().dtype());
    let kernel = FinishKernel { dtypes: std::array::from_fn(dtype), accumulates };
    let (device, shares) = (stream.device(), parts.next_power_of_two().min(MOST_SHARES));
    let blocks = u32::try_from(len.div_ceil(THREADS / shares)).unwrap_or(u32::MAX);
    let grid = Grid::new([blocks, count as u32, 1], [(THREADS / shares) as u32, shares as u32, 1])
        .dependent(Hardware::of(&device)?.overlaps_launches);

    let mut arguments = ArgumentList::new();
    for vector in vectors {
        let stride = vector.layout().strides()[0];
        arguments.push(vector.memory_mut()).push(stride);
    }
    for _ in count..kernel.dtypes.len() {
        arguments.push(0u64).push(0u64);
    }
    arguments.push(partials).push(parts as u32).push(len);
    // SAFETY: the kernel waits for earlier ones before any access. It reads `parts` whole sets of
    // sums, and one thread writes each element of each vector that the grid has a row for.
    unsafe { stream.launch(kernel.kernel(&device)?, grid, arguments) }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FinishKernel {
    pub(super) dtypes: [DType; 3],
    pub(super) accumulates: bool,
}

impl Variant for FinishKernel {
    const FILES: Files = files!["device" / "dependent.cuh", "norm_gradients" / "finish.cu"];

    fn source(&self) -> String {
        let Self { dtypes: [first, second, third], accumulates } = self;
        format!(
            "using First = {first};\n\
             using Second = {second};\n\
             using Third = {third};\n\
             constexpr int THREADS = {THREADS};\n\
             constexpr bool ACCUMULATES = {accumulates};\n\
             #include \"finish.cu\"\n"
        )
    }
}
