//! All that is fixed when the attention kernels are compiled. No length is among it.

use cutwater_core::DType;

use super::{
    batch::Indices,
    plan::{MERGED_AT_ONCE, MOST_CLUSTER, Tiling},
};
use crate::variant::{Files, Variant, files};

pub(super) const MERGE_THREADS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FlashKernel {
    pub(super) output: MergeKernel,
    pub(super) key_width: usize,
    /// The heads of queries for each head of keys.
    pub(super) group: usize,
    pub(super) tiling: Tiling,
    pub(super) indices: Indices,
    pub(super) mask: Option<DType>,
    pub(super) has_cap: bool,
    pub(super) appends: bool,
    /// The pack of the queries, and of any new keys and values.
    pub(super) len: usize,
    /// Whether the caches can be read 16 bytes at a time.
    pub(super) is_aligned: bool,
    /// Whether any 16 keys from a multiple of 16 lie in one page.
    pub(super) has_runs: bool,
}

impl Variant for FlashKernel {
    const FILES: Files = files![
        "device" / "barriers.cuh",
        "device" / "dependent.cuh",
        "device" / "shared.cuh",
        "rotary" / "heads.cuh",
        "rotary" / "rotation.cuh",
        "attention" / "sequences.cuh",
        "attention" / "work.cuh",
        "attention" / "tiles.cuh",
        "attention" / "products.cuh",
        "attention" / "partial.cuh",
        "attention" / "softmax.cuh",
        "attention" / "queries.cuh",
        "attention" / "cache.cuh",
        "attention" / "cluster.cuh",
        "attention" / "results.cuh",
        "attention" / "flash.cu",
    ];

    fn source(&self) -> String {
        let Self { key_width, group, tiling, has_cap, appends, len, is_aligned, has_runs, .. } =
            self;
        let Tiling { row_warps, key_warps, slabs, warp_keys, stages, has_clusters } = tiling;
        format!(
            "{output}{indices}\
             using Mask = {mask};\n\
             constexpr int KEY_WIDTH = {key_width}, LEN = {len}, SHARED_BYTES = {shared_bytes};\n\
             constexpr int ROW_WARPS = {row_warps}, KEY_WARPS = {key_warps}, SLABS = {slabs};\n\
             constexpr int WARP_KEYS = {warp_keys}, STAGES = {stages};\n\
             constexpr int GROUP = {group}, MOST_CLUSTER = {MOST_CLUSTER};\n\
             constexpr bool HAS_MASK = {has_mask}, HAS_CAP = {has_cap}, ROTATES = {rotates};\n\
             constexpr bool APPENDS = {appends}, IS_ALIGNED = {is_aligned};\n\
             constexpr bool HAS_RUNS = {has_runs}, HAS_CLUSTERS = {has_clusters};\n\
             #include \"flash.cu\"\n",
            output = self.output.definitions(),
            indices = self.indices.source(),
            mask = self.mask.unwrap_or(DType::U8),
            shared_bytes = self.shared_bytes(),
            has_mask = self.mask.is_some(),
            rotates = self.indices.frequency.is_some(),
        )
    }
}

impl FlashKernel {
    fn shared_bytes(&self) -> usize {
        self.tiling.shared_bytes(self.output.element, [self.key_width, self.output.width])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct MergeKernel {
    pub(super) element: DType,
    pub(super) width: usize,
    /// Whether the output is aligned to two elements.
    pub(super) stores_pairs: bool,
}

impl MergeKernel {
    /// What `partial.cuh` takes as given.
    fn definitions(&self) -> String {
        let Self { element, width, stores_pairs } = self;
        format!(
            "using Element = {element};\n\
             constexpr int VALUE_WIDTH = {width};\n\
             constexpr bool STORES_PAIRS = {stores_pairs};\n"
        )
    }
}

impl Variant for MergeKernel {
    const FILES: Files = files![
        "device" / "dependent.cuh",
        "rotary" / "heads.cuh",
        "attention" / "partial.cuh",
        "attention" / "merge.cu",
    ];

    fn source(&self) -> String {
        let definitions = self.definitions();
        format!(
            "{definitions}\
             constexpr int THREADS = {MERGE_THREADS}, AT_ONCE = {MERGED_AT_ONCE};\n\
             #include \"merge.cu\"\n"
        )
    }
}
