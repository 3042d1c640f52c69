//! The launches that add up sorted slices. `runs.cu` has the method.

use cutwater_core::DType::{self, *};

use crate::{
    lines::is_integer,
    tensor::{Placement, fastest_first},
    variant::{Files, Variant, files},
    walk::{PACK_BYTES, Walk, alignment},
};

pub(super) const THREADS: usize = 128;
/// With no more slices than this, the time is that of one thread's work, so each takes fewer.
const FEW_SLICES: usize = 4096;
/// Longer packs would need too many registers for their sums.
const LONGEST_PACK: usize = 8;

/// One launch. The first reads the source, and each later one the partial sums of the one before.
#[derive(Clone, Debug)]
pub(super) struct Level {
    pub(super) kernel: RunsKernel,
    /// From a column's number to its place in a slice of the target and of what is read.
    pub(super) to_target: Walk,
    pub(super) to_column: Walk,
    /// From a slice's number to its start.
    pub(super) to_slice: Walk,
    pub(super) spans_are_fastest: bool,
}

/// The narrowest type that holds each position in a line of `len`, and `len` itself.
pub(super) fn key_type(len: usize) -> DType {
    match len {
        ..=0xffff => U16,
        0x1_0000..=0xffff_ffff => U32,
        _ => U64,
    }
}

impl Level {
    /// Neither tensor is empty. The source has the target's shape, with the indices' in the place of `axis`.
    pub(super) fn first(source: &Placement, axis: usize, target: &Placement) -> Self {
        let index_rank = source.layout.shape().len() + 1 - target.layout.shape().len();
        let columns = fastest_first(&target.layout).into_iter().filter(|&other| other != axis);
        let in_source = |other| if other < axis { other } else { other + index_rank - 1 };
        let to_column = Walk::of(source, columns.clone().map(in_source));
        let (to_target, to_slice) =
            (Walk::of(target, columns), Walk::of(source, (axis..axis + index_rank).rev()));

        let types = [source.dtype(), target.dtype()];
        let longest = (PACK_BYTES / types[0].size().max(types[1].size())).min(LONGEST_PACK);
        let len = alignment(to_slice.strides().chain([target.stride(axis)]), longest);
        let kernel = RunsKernel {
            source: source.dtype(),
            target: target.dtype(),
            sum: match types {
                [_, target] if is_integer(target) => U64,
                [F64, _] | [_, F64] => F64,
                _ => F32,
            },
            key: key_type(target.layout.shape()[axis]),
            len: to_column.pack_len(source.start, to_target.pack_len(target.start, len)),
            ranks: [to_target.rank(), to_column.rank(), to_slice.rank()],
            has_positions: true,
        };
        // Threads that run together then read one line of the source, which stays in the cache.
        let spans_are_fastest =
            to_slice.inner().stride < to_column.inner().stride && to_column.inner().stride > 1;
        Self { kernel, to_target, to_column, to_slice, spans_are_fastest }
    }

    pub(super) fn slices(&self) -> usize {
        self.to_slice.count()
    }

    /// The slices that one thread adds up: a multiple of the kernel's batch.
    pub(super) fn span_len(&self) -> usize {
        if self.slices() <= FEW_SLICES { 16 } else { 32 }
    }

    pub(super) fn spans(&self) -> usize {
        self.slices().div_ceil(self.span_len())
    }

    pub(super) fn columns(&self) -> usize {
        self.to_target.count()
    }

    /// The level that adds up this one's partial sums, if it leaves any.
    pub(super) fn next(&self) -> Option<Self> {
        let (kernel, columns) = (&self.kernel, self.columns());
        (self.spans() > 1).then(|| Self {
            kernel: RunsKernel {
                source: kernel.sum,
                ranks: [kernel.ranks[0], 1, 1],
                has_positions: false,
                ..*kernel
            },
            to_target: self.to_target.clone(),
            to_column: Walk::new([(columns, 1)]),
            to_slice: Walk::new([(2 * self.spans(), columns)]),
            spans_are_fastest: false,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RunsKernel {
    source: DType,
    target: DType,
    pub(super) sum: DType,
    pub(super) key: DType,
    pub(super) len: usize,
    ranks: [usize; 3],
    has_positions: bool,
}

impl Variant for RunsKernel {
    const FILES: Files = files!["index_add" / "runs.cu"];

    fn source(&self) -> String {
        let Self {
            source,
            target,
            sum,
            key,
            len,
            ranks: [of_target, of_column, of_slice],
            has_positions,
        } = self;
        format!(
            "using Source = {source};\n\
             using Target = {target};\n\
             using Sum = {sum};\n\
             using Key = {key};\n\
             constexpr int THREADS = {THREADS}, LEN = {len};\n\
             constexpr int TARGET_RANK = {of_target}, COLUMN_RANK = {of_column}, SLICE_RANK = {of_slice};\n\
             constexpr bool HAS_POSITIONS = {has_positions};\n\
             #include \"runs.cu\"\n"
        )
    }
}
