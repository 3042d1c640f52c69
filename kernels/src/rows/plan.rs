//! Chooses how a kernel of `passes.cuh` shares out its rows.
//!
//! The threads that share a row are a *team*: part of a warp, a block, or a cluster of blocks. A
//! row is needed twice, to gather a statistic and then to apply it. In between, each thread keeps
//! its packs in registers (*held*) and in shared memory (*staged*), and reads any others again.

use cutwater_core::{Device, Grid, Result};

use super::operands::{Forms, Problem, Roles};
use crate::{hardware::Hardware, variant::grid, walk::PACK_BYTES};

const WARP: usize = 32;
const MAX_THREADS: usize = 512;
/// The most packs that a thread keeps in registers.
const HELD: usize = 4;
/// The largest cluster that every GPU with clusters can run.
const MAX_CLUSTER: usize = 8;
/// How many packs of a row each block of a cluster should keep.
const CLUSTERED_PACKS: usize = (64 << 10) / PACK_BYTES;
/// An upper bound on the shared memory that `team.cuh` declares for itself.
const STATIC_SHARED_BYTES: usize = 1 << 10;
const CACHE_LINE: usize = 128;

/// What the GPU offers a row that outgrows a block's registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub(crate) has_clusters: bool,
    /// The most shared memory that one block can have.
    pub(crate) shared_bytes: usize,
}

impl Room {
    pub(crate) fn of(device: &Device) -> Result<Self> {
        let gpu = Hardware::of(device)?;
        Ok(Self { has_clusters: gpu.has_clusters(), shared_bytes: gpu.shared_bytes })
    }
}

/// What a kernel asks of its plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    /// How much of each element waits between the passes. It is a power of two.
    pub(crate) kept_bytes: usize,
    /// Whether a cluster's blocks get more threads when they are nearly full.
    pub(crate) widens_full_blocks: bool,
}

/// How the threads of a team share a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    /// The threads in a team that is part of a warp, or 0 for whole blocks.
    lanes: usize,
    threads: usize,
    cluster: usize,
    /// A thread's packs in registers.
    held: usize,
    /// A thread's packs in shared memory.
    staged: usize,
}

impl Shape {
    fn new(packs: usize, widens_full_blocks: bool, room: Room) -> Self {
        if packs <= WARP * HELD {
            let lanes = packs.div_ceil(HELD).next_power_of_two();
            let held = packs.div_ceil(lanes).max(1);
            return Self { lanes, threads: 4 * WARP, cluster: 1, held, staged: 0 };
        }
        // Two blocks must fit a multiprocessor, so that one loads while the other computes. A
        // cluster's barrier makes blocks wait longer, so those are smaller still.
        let half = room.shared_bytes / 2 / PACK_BYTES;
        let cluster = match room.has_clusters && packs > half {
            true => packs.div_ceil(half.min(CLUSTERED_PACKS)).next_power_of_two().min(MAX_CLUSTER),
            false => 1,
        };
        let per_block = packs.div_ceil(cluster);
        let per_thread = match cluster {
            1 => HELD,
            // Nearly full blocks are few to a multiprocessor, and need more threads to keep it busy.
            _ if widens_full_blocks && per_block > CLUSTERED_PACKS / 8 * 7 => 12,
            _ => 16,
        };
        let threads = per_block.div_ceil(per_thread).next_multiple_of(WARP).min(MAX_THREADS);
        let fitting = |bytes: usize| (bytes - STATIC_SHARED_BYTES) / (threads * PACK_BYTES);
        let needed = per_block.div_ceil(threads).saturating_sub(HELD);
        // A row that is read twice anyway gains more from several blocks at once than from staging.
        let staged = if needed <= fitting(room.shared_bytes) { needed } else { fitting(48 << 10) };
        Self { lanes: 0, threads, cluster, held: HELD, staged }
    }

    fn team(self) -> usize {
        if self.lanes > 0 { self.lanes } else { self.threads * self.cluster }
    }
}

/// What `passes.cuh` is compiled with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Passes<const N: usize> {
    len: usize,
    grain: usize,
    edges: usize,
    lanes: usize,
    cluster: usize,
    held: usize,
    stages: bool,
    rereads: bool,
    forms: Forms<N>,
}

#[derive(Debug)]
pub(crate) struct Plan<const N: usize> {
    pub(crate) passes: Passes<N>,
    pub(crate) grid: Grid,
    pub(crate) staged: u32,
}

pub(crate) fn plan<const N: usize>(problem: &Problem<N>, needs: Needs, room: Room) -> Plan<N> {
    let (rows, row_len, len) = (problem.rows(), problem.row_len(), PACK_BYTES / needs.kept_bytes);
    let shape = Shape::new(row_len / len, needs.widens_full_blocks, room);
    // In a misaligned row, packs start at a multiple of `grain` elements, and the elements left at
    // both ends are its *edges*. A block starts them at a cache line, since it has threads enough
    // for the longer edges that this leaves.
    let grain = match (problem.lead_alignment(len) < len, shape.lanes) {
        (false, _) => 0,
        (true, 0) => CACHE_LINE / PACK_BYTES * len,
        (true, _) => len,
    };
    let edges = if grain > 0 { (grain + len - 2).div_ceil(shape.team()) } else { 0 };

    let Shape { lanes, threads, cluster, held, staged } = shape;
    let passes = Passes {
        len,
        grain,
        edges,
        lanes,
        cluster,
        held,
        stages: staged > 0,
        rereads: row_len / len > (held + staged) * shape.team(),
        forms: problem.forms(len),
    };
    let blocks = threads.checked_div(lanes).map_or(rows * cluster, |teams| rows.div_ceil(teams));
    let grid = grid(blocks, [threads, 1]).shared_memory(staged * threads * PACK_BYTES);
    let grid = if cluster > 1 { grid.cluster([cluster as u32, 1, 1]) } else { grid };
    Plan { passes, grid, staged: staged as u32 }
}

impl<const N: usize> Passes<N> {
    pub(crate) fn source(&self, roles: &Roles<N>) -> String {
        let Self { len, grain, edges, lanes, cluster, held, stages, rereads, forms } = self;
        format!(
            "{}\
             constexpr int LEN = {len}, GRAIN = {grain}, EDGES = {edges};\n\
             constexpr int LANES = {lanes}, CLUSTER = {cluster}, HELD = {held};\n\
             constexpr int MAX_THREADS = {MAX_THREADS};\n\
             constexpr bool STAGES = {stages}, REREADS = {rereads};\n",
            forms.source(roles),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use cutwater_core::DType;

    use super::*;
    use crate::{rows::operands::Role, sample::dense};

    const HOPPER: Room = Room { has_clusters: true, shared_bytes: 227 << 10 };
    const PASCAL: Room = Room { has_clusters: false, shared_bytes: 48 << 10 };

    fn kept(shape: Shape) -> usize {
        (shape.held + shape.staged) * shape.team()
    }

    #[test]
    fn every_shape_fits_its_gpu_and_its_row() {
        let others = [(false, 163), (true, 99), (false, 64)]
            .map(|(has_clusters, kib)| Room { has_clusters, shared_bytes: kib << 10 });
        for room in [HOPPER, PASCAL].into_iter().chain(others) {
            let most_blocks = if room.has_clusters { MAX_CLUSTER } else { 1 };
            for packs in (0..5000).chain((5000..300_000).step_by(97)).chain([1 << 40]) {
                let shape = Shape::new(packs, packs.is_multiple_of(2), room);
                let staged_bytes = shape.staged * shape.threads * PACK_BYTES;
                assert!(staged_bytes + STATIC_SHARED_BYTES <= room.shared_bytes, "{shape:?}");
                assert!(
                    shape.threads <= MAX_THREADS && shape.threads.is_multiple_of(WARP),
                    "{shape:?}"
                );
                assert!(shape.cluster <= most_blocks && shape.lanes <= WARP, "{shape:?}");
                assert!(kept(shape) <= (2 * packs).max(1), "{packs}: {shape:?}");
                let fits_on_chip = packs * PACK_BYTES <= most_blocks * room.shared_bytes;
                assert!(kept(shape) >= packs || !fits_on_chip, "{packs}: {shape:?}");
            }
        }
    }

    #[test]
    fn a_growing_row_moves_outwards() {
        let tiers = |packs, room| {
            let shape = Shape::new(packs, true, room);
            (shape.lanes, shape.staged > 0, shape.cluster, kept(shape) < packs)
        };
        assert_eq!(tiers(32, HOPPER), (8, false, 1, false));
        assert_eq!(tiers(2000, HOPPER), (0, false, 1, false));
        assert_eq!(tiers(7000, HOPPER), (0, true, 1, false));
        assert_eq!(tiers(16_000, HOPPER), (0, true, 4, false));
        assert_eq!(tiers(16_000, PASCAL), (0, true, 1, true));
        assert_eq!(tiers(1 << 20, HOPPER), (0, true, 8, true));
    }

    #[test]
    fn all_lengths_share_a_few_kernels() {
        let kernel = |len| {
            let tensor = dense(DType::BF16, &[7, len]).unwrap();
            let needs = Needs { kept_bytes: 2, widens_full_blocks: true };
            plan(&Problem::new(&[("Output", Role::Rows)], [Some(tensor)]), needs, HOPPER).passes
        };
        let count =
            |lengths: std::ops::Range<usize>| lengths.map(kernel).collect::<HashSet<_>>().len();
        assert!(count(1..1032) <= 28);
        assert_eq!(count(1032..16_385), 3);
    }
}
