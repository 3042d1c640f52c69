//! Chooses the kernel and the launch for a norm's gradients.
//!
//! A multiprocessor runs one block at a time, which stays for many rows so that its partial sums are few. It
//! hides the memory's latency by fetching the rows of its next turns while it works on this one's.

use cutwater_core::{Device, Grid, Result};

use crate::{
    hardware::Hardware,
    rows::operands::{Forms, Problem, Role, Roles},
    variant::{Files, Variant, files, grid},
    walk::PACK_BYTES,
};

const WARP: usize = 32;
const THREADS: usize = 512;
/// How many of a thread's 128 registers may hold its columns' weights and sums.
const COLUMN_REGISTERS: usize = 84;
/// The fewest neighbouring packs that a team should load at once, so that it takes whole cache lines.
const FEWEST_LANES: usize = 8;
/// How much a block should have on its way from memory, besides the stage that it works on.
const BYTES_IN_FLIGHT: usize = 48 << 10;
const MOST_STAGES: usize = 4;
/// An upper bound on the shared memory that the kernel declares for itself.
const STATIC_SHARED_BYTES: usize = 1 << 10;
/// The blocks for each multiprocessor when rows are cut into slabs, whose number may not divide theirs.
const WAVES_OF_SLABS: usize = 4;

pub(super) const ROLES: &Roles<7> = &[
    ("Gradient", Role::Rows),
    ("Input", Role::Rows),
    ("Upstream", Role::Rows),
    ("Residual", Role::Rows),
    ("Copy", Role::Rows),
    ("Weight", Role::Vector),
    ("Saved", Role::PerRow),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    pub(super) multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub(super) shared_bytes: usize,
    pub(super) copies_async: bool,
}

impl Room {
    pub(super) fn of(device: &Device) -> Result<Self> {
        let Hardware { multiprocessors, shared_bytes, generation, .. } = Hardware::of(device)?;
        Ok(Self { multiprocessors, shared_bytes, copies_async: generation >= 80 })
    }
}

/// What a call asks for, besides its tensors of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    /// Whether the mean was taken off, as in LayerNorm.
    pub(super) is_centred: bool,
    /// Whether the input's gradient is added to what its tensor holds.
    pub(super) is_in_place: bool,
    /// The weight's gradient, the bias's, and the column sums.
    pub(super) sums: [bool; 3],
}

impl Wanted {
    pub(super) fn vectors(self) -> usize {
        self.sums.into_iter().filter(|&is_summed| is_summed).count()
    }
}

/// Rows that are cut into slabs take two launches: one gathers their sums, and one applies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Whole,
    Gather,
    Apply,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct GradientKernel {
    phase: Phase,
    wanted: Wanted,
    len: usize,
    held: usize,
    /// The threads in a team that is at most a warp, or 0.
    lanes: usize,
    stages: usize,
    stage_bytes: usize,
    forms: Forms<7>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) kernel: GradientKernel,
    /// The threads in a team, and the teams in a block.
    block: [usize; 2],
    pub(super) slabs: usize,
    /// How many blocks share each column, and so how many partial sums it has.
    pub(super) parts: usize,
}

/// The threads that take `packs` at `held` each: a power of two within a warp, or whole warps.
fn team(packs: usize, held: usize) -> usize {
    match packs.div_ceil(held) {
        few @ ..=WARP => few.next_power_of_two(),
        many => many.next_multiple_of(WARP),
    }
}

pub(super) fn plan(problem: &Problem<7>, wanted: Wanted, room: Room) -> Plan {
    let [gradient, input, upstream, residual, copy, weight, _] = problem.sizes();
    let addend = if wanted.is_in_place { gradient } else { residual };
    // A thread keeps its columns in every row, so all rows of all tensors must be aligned alike.
    let longest = PACK_BYTES / gradient.max(input).max(upstream).max(residual).max(copy);
    let len = problem.forms(problem.lead_alignment(longest)).least_alignment();
    let (rows, packs) = (problem.rows(), problem.row_len() / len);

    // Besides its packs, a thread stages up to four numbers about the row.
    let stage_bytes = |held: usize| THREADS * (held * len * (input + upstream + addend) + 16);
    let fitting = |held| (room.shared_bytes - STATIC_SHARED_BYTES) / stage_bytes(held);
    let narrowest = if addend > 0 { addend.min(input).min(upstream) } else { input.min(upstream) };
    let fetches_ahead = room.copies_async && len * narrowest >= 4;
    let registers = len * wanted.vectors() + (len * weight).div_ceil(4);
    let most_held = (1..=(16 / len).max(4))
        .rfind(|&held| {
            held * registers <= COLUMN_REGISTERS && fitting(held) > usize::from(fetches_ahead)
        })
        .unwrap_or(1);

    // Takes the most rows in a turn, and then the fewest packs for a thread.
    let slabs = packs.div_ceil(most_held * THREADS);
    let packs = packs.div_ceil(slabs);
    let held = (1..=most_held.min(packs.div_ceil(FEWEST_LANES)))
        .rev()
        .max_by_key(|&held| THREADS / team(packs, held))
        .unwrap_or(1);
    let team = team(packs, held);
    // Rounding a team up may leave the last slabs with nothing.
    let slabs = (problem.row_len() / len).div_ceil(held * team);

    let most_parts = match slabs {
        1 => room.multiprocessors,
        _ => (WAVES_OF_SLABS * room.multiprocessors / slabs).max(1),
    };
    // Few rows are spread over the multiprocessors, though a block has whole warps.
    let teams = rows.div_ceil(most_parts).next_multiple_of(WARP.div_ceil(team)).min(THREADS / team);
    let parts = rows.div_ceil(teams).min(most_parts);

    let stage_bytes = stage_bytes(held);
    let enough = (1 + BYTES_IN_FLIGHT.div_ceil(stage_bytes)).min(MOST_STAGES);
    let stages = if fetches_ahead { enough.min(fitting(held)) } else { 1 };
    let kernel = GradientKernel {
        phase: if slabs == 1 { Phase::Whole } else { Phase::Apply },
        wanted,
        len,
        held,
        lanes: if team <= WARP { team } else { 0 },
        stages,
        stage_bytes,
        forms: problem.forms(len),
    };
    Plan { kernel, block: [team, teams], slabs, parts }
}

impl Plan {
    pub(super) fn grid(&self) -> Grid {
        let ring_bytes = self.kernel.stages * self.kernel.stage_bytes;
        grid(self.slabs * self.parts, self.block).shared_memory(ring_bytes)
    }
}

impl GradientKernel {
    /// The kernel that must run first, if rows are cut into slabs.
    pub(super) fn gathering(&self) -> Option<Self> {
        (self.phase == Phase::Apply).then(|| Self { phase: Phase::Gather, ..self.clone() })
    }
}

impl Variant for GradientKernel {
    const FILES: Files = files![
        "device" / "dependent.cuh",
        "norm_gradients" / "norm_gradients.cu",
        "norm_gradients" / "stage.cuh",
        "rows" / "operands.cuh",
        "rows" / "statistics.cuh"
    ];

    fn source(&self) -> String {
        let Self { phase, wanted, len, held, lanes, stages, stage_bytes, forms } = self;
        let Wanted { is_centred, is_in_place, sums: [weight, bias, columns] } = wanted;
        format!(
            "{}\
             enum Phase {{ Whole, Gather, Apply }};\n\
             constexpr Phase PHASE = {phase:?};\n\
             constexpr int THREADS = {THREADS}, LEN = {len}, HELD = {held}, LANES = {lanes};\n\
             constexpr int STAGES = {stages}, STAGE_BYTES = {stage_bytes};\n\
             constexpr bool IS_CENTRED = {is_centred}, IS_IN_PLACE = {is_in_place};\n\
             constexpr bool SUMS_WEIGHT = {weight}, SUMS_BIAS = {bias}, SUMS_COLUMNS = {columns};\n\
             #include \"norm_gradients.cu\"\n",
            forms.source(ROLES),
        )
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::DType::*;

    use super::*;
    use crate::sample::dense;

    #[test]
    fn every_plan_fits_its_gpu_and_covers_its_rows() {
        let lengths = || (1..600).chain((600..70_000).step_by(52)).chain([1 << 33]);
        for (copies_async, kib) in [(true, 227), (true, 99), (false, 64), (false, 48)] {
            let room = Room { multiprocessors: 40, shared_bytes: kib << 10, copies_async };
            for (number, len) in lengths().enumerate() {
                let (dtype, rows) =
                    ([BF16, F32, F32][number % 3], [1, 5, 77, 9000, 41][number % 5]);
                let [own, narrow] = [dtype, BF16].map(|dtype| dense(dtype, &[rows, len]).ok());
                let [weight, saved] = [dense(dtype, &[len]).ok(), dense(F32, &[rows, 2]).ok()];
                let problem = Problem::new(ROLES, [own, own, narrow, own, None, weight, saved]);
                let wanted = Wanted { is_centred: true, is_in_place: false, sums: [true; 3] };
                let plan = plan(&problem, wanted, room);
                let GradientKernel { held, stages, stage_bytes, .. } = plan.kernel;
                let [team, teams] = plan.block;
                let slab = team * held * plan.kernel.len;
                assert_eq!(len.div_ceil(slab), plan.slabs, "{plan:?}");
                assert!(team * teams <= THREADS && (team * teams).is_multiple_of(WARP), "{plan:?}");
                assert!(
                    stages * stage_bytes + STATIC_SHARED_BYTES <= room.shared_bytes,
                    "{plan:?}"
                );
                assert!(stages > 0 && 4 * slab * teams <= stage_bytes, "{plan:?}");
                assert!(plan.parts > 0 && (plan.parts - 1) * teams < rows, "{plan:?}");
            }
        }
    }
}
