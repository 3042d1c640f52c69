//! How attention's rows and keys are shared out. A row is one head of one query.

use cutwater_core::{DType, Result, error};

use super::batch::Batch;
use crate::hardware::Hardware;

pub(super) const MOST_WIDTH: usize = 256;
/// With up to this many rows for each head of keys, reading the keys takes longer than the products.
const FEW_ROWS: usize = 32;
/// The largest cluster that every GPU with clusters runs.
pub(super) const MOST_CLUSTER: usize = 8;
/// The splits that a thread of `merge.cu` takes. Up to a warp of them work together.
pub(super) const MERGED_AT_ONCE: usize = 4;
const MOST_SPLITS: usize = 32 * MERGED_AT_ONCE;
/// On a full GPU, a block with more bytes of keys and values than this shares them with another.
const LONG_BYTES: usize = 320 << 10;
/// What the driver takes of the shared memory for each block, from Ampere on.
const RESERVED_BYTES: usize = 1024;
/// The size of `struct Partial`, which holds two columns.
pub(super) const PARTIAL_BYTES: usize = 16;

/// All that the tiling knows of a call's sizes. No length of keys has a part in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Load {
    FewRows,
    ManyRows,
}

impl Load {
    /// Packed sequences count with their mean.
    pub(super) fn of(batch: &Batch, group: usize) -> Self {
        let rows = batch.outer * batch.tokens * group;
        if rows > FEW_ROWS * batch.sequences { Self::ManyRows } else { Self::FewRows }
    }
}

/// The constants of `flash.cu` that have the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) row_warps: usize,
    pub(super) key_warps: usize,
    pub(super) slabs: usize,
    pub(super) warp_keys: usize,
    pub(super) stages: usize,
    pub(super) has_clusters: bool,
}

impl Tiling {
    /// The best that fits the GPU's shared memory.
    pub(super) fn new(
        load: Load,
        element: DType,
        widths: [usize; 2],
        hardware: &Hardware,
    ) -> Result<Self> {
        let has_tensor_cores = match element {
            DType::F16 => hardware.generation >= 75,
            DType::BF16 => hardware.generation >= 80,
            _ => false,
        };
        // Before Ampere a copy is not asynchronous, so a second buffer would gain nothing.
        let stages = if hardware.generation >= 80 { 2 } else { 1 };
        let least = Self {
            row_warps: 1,
            key_warps: 1,
            slabs: 1,
            warp_keys: 16,
            stages: 1,
            has_clusters: false,
        };
        let has_clusters = hardware.has_counting_barriers();
        let decoding = |key_warps| Self { key_warps, stages, has_clusters, ..least };
        let prefill = |slabs, warp_keys| Self { row_warps: 4, slabs, warp_keys, stages, ..least };
        // A tile of up to 32 KiB lets several blocks share a multiprocessor of Hopper.
        let keys = 16 << (2048 / ((widths[0] + widths[1]) * element.size())).clamp(1, 8).ilog2();
        let best = match (load, has_tensor_cores, widths[1]) {
            (Load::FewRows, true, _) if keys == 128 => Self { warp_keys: 32, ..decoding(4) },
            (Load::FewRows, ..) => decoding(keys.min(64) / 16),
            (_, false, _) => prefill(1, 16),
            // The sums and the scores must fit a thread's registers.
            (_, _, ..=64) => prefill(2, 64),
            (_, _, ..=128) => prefill(2, 32),
            _ => prefill(1, 32),
        };
        let smaller = match load {
            Load::ManyRows => [prefill(1, 16), Self { row_warps: 2, ..least }, least],
            Load::FewRows => [4, 2, 1].map(decoding),
        };
        let mut all = [best].into_iter().chain(smaller).chain([least]);
        all.find(|tiling| tiling.shared_bytes(element, widths) <= hardware.shared_bytes).ok_or_else(|| {
            error!(
                Unsupported,
                "{element} heads of the widths {widths:?} need more than this GPU's {} bytes of \
                 shared memory; use f16 or bf16",
                hardware.shared_bytes
            )
        })
    }

    pub(super) fn threads(&self) -> usize {
        32 * self.row_warps * self.key_warps
    }

    pub(super) fn rows(&self) -> usize {
        16 * self.slabs * self.row_warps
    }

    fn keys(&self) -> usize {
        self.key_warps * self.warp_keys
    }

    /// The larger of `struct Streaming` and `struct Merging`, as the kernel asserts.
    pub(super) fn shared_bytes(&self, element: DType, widths: [usize; 2]) -> usize {
        let [key, value] = widths.map(|width| width.next_multiple_of(16) * element.size());
        let stage = self.keys() * (key + value + 32);
        let streaming = self.rows() * (key + 16) + key + value + self.stages * stage;
        let sums = self.key_warps * (4 * widths[1].next_multiple_of(16) + 40);
        let inbox = usize::from(self.has_clusters) * (self.rows() * widths[1].div_ceil(2) + 1);
        streaming.max(if self.row_warps == 1 {
            self.rows() * sums + inbox * PARTIAL_BYTES
        } else {
            0
        })
    }
}

/// The blocks of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Blocks {
    /// The tiles of rows of all sequences, for one head of keys.
    pub(super) row_tiles: usize,
    /// The most blocks that share out the keys of the same rows. The kernel uses `eager_splits` to
    /// fill the GPU, and the others only where a block would have more than `long_span` keys.
    pub(super) splits: usize,
    pub(super) eager_splits: usize,
    pub(super) long_span: usize,
    /// Whether those are a cluster, which needs no second kernel to merge their results.
    pub(super) is_clustered: bool,
    /// About how many blocks the GPU runs at once.
    pub(super) resident: usize,
    /// What each block asks for, which may be more than it uses.
    pub(super) shared_bytes: usize,
}

impl Blocks {
    /// A query sees at most `reach` keys. The lengths themselves are known only to the kernel.
    pub(super) fn new(
        batch: &Batch,
        group: usize,
        [reach, most_splits]: [usize; 2],
        (tiling, element): (&Tiling, DType),
        hardware: &Hardware,
    ) -> Self {
        let row_tiles = match batch.indices.start {
            Some(_) => batch.tokens * group / tiling.rows() + batch.sequences + 2,
            None => batch.sequences * (batch.tokens * group).div_ceil(tiling.rows()),
        };
        let busy_tiles = (batch.tokens * group).div_ceil(tiling.rows()).max(batch.sequences);
        let busy =
            batch.key_heads * if batch.indices.start.is_some() { busy_tiles } else { row_tiles };
        let (multiprocessors, used_bytes) =
            (hardware.multiprocessors, tiling.shared_bytes(element, batch.widths));
        let at_once = (hardware.shared_bytes / used_bytes).clamp(1, 4);
        let resident = multiprocessors * at_once;
        let long_span =
            (LONG_BYTES / ((batch.widths[0] + batch.widths[1]) * element.size())).min(4096);

        let (to_fill, to_balance) = if tiling.row_warps > 1 {
            ((multiprocessors / busy).min(reach / 512), 1)
        } else {
            // Eight warps read as fast as a multiprocessor can.
            let wanted = multiprocessors * at_once.min(8 / tiling.key_warps);
            // Until a cluster's blocks would each be long, a second kernel costs more than it saves.
            let suffices = tiling.has_clusters && reach <= MOST_CLUSTER * long_span;
            let most = if suffices { MOST_CLUSTER } else { MOST_SPLITS };
            // Lengths may differ, and the longest sequence must not be left to finish alone.
            let is_ragged =
                batch.indices.length.is_some() && batch.sequences > 1 && reach > 2 * long_span;
            let to_balance = (8 * resident / busy).min(reach.div_ceil(long_span)).min(MOST_CLUSTER);
            (
                (wanted / busy).min(reach.div_ceil(tiling.keys())).min(most),
                if is_ragged { to_balance } else { 1 },
            )
        };
        let splits = to_fill.max(to_balance).min(most_splits).clamp(1, MOST_SPLITS);
        let is_clustered = tiling.has_clusters && (2..=MOST_CLUSTER).contains(&splits);
        let (splits, eager_splits) = match (is_clustered, to_fill.clamp(1, splits)) {
            (true, eager) if eager == splits => (1 << eager.ilog2(), 1 << eager.ilog2()),
            (true, eager) => (splits.next_power_of_two(), 1 << eager.ilog2()),
            (false, eager) => (splits, eager),
        };

        // Blocks that start early crowd onto the multiprocessors that came free first, and those then
        // finish last. So a block takes enough shared memory to keep out all but a fair share. Clusters
        // cannot use every place, and get half as many again.
        let places = row_tiles * batch.key_heads * splits * if is_clustered { 3 } else { 2 } / 2;
        let share = places.div_ceil(multiprocessors);
        let spreading = ((hardware.shared_bytes + RESERVED_BYTES) / (share + 1))
            .saturating_sub(RESERVED_BYTES / 2);
        let shared_bytes = used_bytes.max(if hardware.overlaps_launches { spreading } else { 0 });
        Self { row_tiles, splits, eager_splits, long_span, is_clustered, resident, shared_bytes }
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::{DType::*, ErrorKind::Unsupported};
    use cutwater_loader::Version;
    use cutwater_testing::assert_refused;

    use super::{super::batch::Indices, *};

    fn gpu(generation: u32, shared_kib: usize) -> Hardware {
        let (nvrtc, shared_bytes) = (Version::new(13, 0, 0), shared_kib << 10);
        Hardware { generation, nvrtc, multiprocessors: 132, shared_bytes, overlaps_launches: true }
    }

    #[test]
    fn every_width_fits_every_gpu_but_for_wide_f32_on_pascal() {
        let gpus = [(60, 48), (70, 96), (75, 64), (80, 163), (86, 99), (90, 227), (120, 99)];
        for hardware in gpus.map(|(generation, shared_kib)| gpu(generation, shared_kib)) {
            for load in [Load::FewRows, Load::ManyRows] {
                for (width, element) in (1..=MOST_WIDTH).flat_map(|it| [(it, BF16), (it, F32)]) {
                    let tiling = Tiling::new(load, element, [width; 2], &hardware);
                    if hardware.generation == 60 && element == F32 && width > 240 {
                        assert_refused(tiling, Unsupported, &["shared memory", "bf16"]);
                    } else {
                        let bytes = tiling.unwrap().shared_bytes(element, [width; 2]);
                        assert!(bytes <= hardware.shared_bytes);
                    }
                }
            }
        }
    }

    #[test]
    fn splits_keep_to_what_merging_takes() {
        for hardware in [gpu(86, 99), gpu(90, 227)] {
            for number in 0..4 * 5 * 6 * 3 {
                let (key_heads, sequences) =
                    ([1, 3, 8, 64][number % 4], [1, 2, 9, 32, 999][number / 4 % 5]);
                let capacity = [0, 1, 300, 5000, 70_000, 1 << 29][number / 20 % 6];
                let most_splits = [0, 5, usize::MAX][number / 120];
                let indices = Indices { length: Some(I32), ..Indices::default() };
                let batch = Batch {
                    indices,
                    sequences,
                    outer: sequences,
                    tokens: 1,
                    key_heads,
                    widths: [128; 2],
                    capacity,
                    pages: sequences,
                    page_size: capacity,
                };
                let tiling =
                    Tiling::new(Load::of(&batch, 4), BF16, batch.widths, &hardware).unwrap();
                let blocks =
                    Blocks::new(&batch, 4, [capacity, most_splits], (&tiling, BF16), &hardware);
                let most = if blocks.is_clustered {
                    MOST_CLUSTER
                } else {
                    most_splits.clamp(1, MOST_SPLITS)
                };
                assert!((1..=most).contains(&blocks.splits), "{blocks:?} for {batch:?}");
                assert!(
                    !blocks.is_clustered || tiling.has_clusters && blocks.splits.is_power_of_two()
                );
                // One long sequence must not be left to a few blocks.
                let is_long = sequences == 1 && capacity >= 70_000 && most_splits == usize::MAX;
                assert!(!is_long || blocks.splits * key_heads >= 100, "{blocks:?} for {batch:?}");
            }
        }
    }
}
