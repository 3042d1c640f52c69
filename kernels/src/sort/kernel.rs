//! The forms of the one kernel that runs every pass.

use cutwater_core::DType;

use crate::{
    map::bits_of,
    variant::{Files, Variant, files},
};

pub(super) const THREADS: usize = 256;

/// What all the passes of a call have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Types {
    pub(super) element: DType,
    position: DType,
    /// Holds any position in a line.
    pub(super) count: DType,
    /// The size of an item, which holds an element's key and its position.
    pub(super) item_bytes: usize,
    rank: usize,
}

impl Types {
    pub(super) fn new(element: DType, position: DType, len: usize, rank: usize) -> Self {
        let position_bytes = len.next_power_of_two().ilog2().div_ceil(8).max(1) as usize;
        let item_bytes = (element.size() + position_bytes).next_power_of_two().max(4);
        let count = if position_bytes <= 4 { DType::U32 } else { DType::U64 };
        Self { element, position: bits_of(position), count, item_bytes, rank }
    }

    /// For each thread. A block's items must fit the 48 KiB of shared memory that every GPU has.
    pub(super) fn most_items(&self) -> usize {
        if self.item_bytes == 16 { 8 } else { 16 }
    }
}

/// Where a pass gets its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Input,
    Scratch,
    /// The groups of the leaders that the pass before kept.
    Groups,
}

/// A function of `sort.cu` or `radix.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    FindLeaders,
    SortChunks,
    MergeRuns,
    CountDigits,
    Distribute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SortKernel {
    pub(super) types: Types,
    /// Those of each thread.
    pub(super) items: usize,
    pub(super) step: Step,
    pub(super) source: Source,
    pub(super) writes_outputs: bool,
}

impl Variant for SortKernel {
    const FILES: Files = files![
        "sort" / "sort.cu",
        "sort" / "radix.cuh",
        "sort" / "items.cuh",
        "sort" / "keys.cuh",
        "sort" / "bitonic.cuh",
    ];

    fn source(&self) -> String {
        let Self { types, items, step, source, writes_outputs } = self;
        let Types { element, position, count, item_bytes, rank } = *types;
        let step = match step {
            Step::FindLeaders => "find_leaders",
            Step::SortChunks => "sort_chunks",
            Step::MergeRuns => "merge_runs",
            Step::CountDigits => "count_digits",
            Step::Distribute => "distribute",
        };
        format!(
            "#include \"bitonic.cuh\"\n\
             using Element = {element};\n\
             using Bits = {bits};\n\
             using Word = {word};\n\
             using Item = {item};\n\
             using Position = {position};\n\
             using Count = {count};\n\
             constexpr int RANK = {rank}, THREADS = {THREADS}, ITEMS = {items};\n\
             constexpr bool READS_INPUT = {reads_input}, READS_GROUPS = {reads_groups};\n\
             constexpr bool WRITES_OUTPUTS = {writes_outputs};\n\
             #define STEP {step}\n\
             #include \"sort.cu\"\n",
            reads_input = *source == Source::Input,
            reads_groups = *source == Source::Groups,
            bits = bits_of(element),
            word = if element.size() == 8 { "u64" } else { "u32" },
            item = ["u32", "u64", "Wide"][item_bytes.ilog2() as usize - 2],
        )
    }
}
