//! Brings equal indices together.
#![allow(unsafe_code)]

use cutwater_core::{Buffer, DType, Layout, Result, Stream, Tensor, TensorBuf, internal};

use crate::{
    Expr, Sort, map,
    tensor::{Placed, count},
    variant::{Files, Variant, files, grid},
    walk::{Index, Walk},
};

/// Up to this many indices, comparing every pair is quicker than a sort.
const MOST_COMPARED: usize = 4096;
const THREADS: usize = 512;

/// The indices in ascending order as keys of type `key`, with `line_len` for any out of range, and as
/// u32 the place that each had in row-major order. Equal ones keep that order. There is at least one.
pub(super) fn sorted(
    stream: &Stream,
    indices: &Tensor<'_>,
    line_len: usize,
    key: DType,
) -> Result<(Buffer<u8>, Buffer<u8>)> {
    let (shape, len) = (indices.layout().shape(), count(indices.layout()));
    let new = |dtype| TensorBuf::alloc(stream, Layout::contiguous(dtype, &[len])?);
    let (mut all_keys, mut all_positions) = (new(key)?, new(DType::U32)?);
    let (keys, positions) = (&mut all_keys.as_tensor_mut()?, &mut all_positions.as_tensor_mut()?);
    if len > MOST_COMPARED {
        // A negative index becomes a position far past any table.
        let bounded = Expr::<u64>::from(indices).min(line_len as u64);
        let bounded = internal::new_output(stream, Layout::contiguous(key, shape)?, |to| {
            map(stream, bounded, to)
        })?;
        Sort::ascending(0).run(stream, &bounded.reshape(&[len])?, keys, positions)?;
    } else {
        let walk = Walk::of(&indices.placement(), (0..shape.len()).rev());
        let kernel = RanksKernel { integer: indices.layout().dtype(), key, rank: walk.rank() };
        let (keys, positions) = (keys.memory_mut(), positions.memory_mut());
        let arguments =
            (keys, positions, indices.memory(), walk.encode(Index::Wide), len as u32, line_len);
        let grid = grid(len.div_ceil(THREADS / 32), [THREADS, 1]);
        // SAFETY: the indices fit its shared memory. Every block sees the same ones, so each gets another
        // rank below `len`.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }?;
    }
    Ok((all_keys.into_buffer()?, all_positions.into_buffer()?))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RanksKernel {
    pub(super) integer: DType,
    pub(super) key: DType,
    pub(super) rank: usize,
}

impl Variant for RanksKernel {
    const FILES: Files = files!["index_add" / "ranks.cu"];

    fn source(&self) -> String {
        let Self { integer, key, rank } = self;
        format!(
            "using Integer = {integer};\n\
             using Key = {key};\n\
             constexpr int THREADS = {THREADS}, MOST_INDICES = {MOST_COMPARED}, RANK = {rank};\n\
             #include \"ranks.cu\"\n"
        )
    }
}
