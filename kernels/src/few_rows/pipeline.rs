//! How `bulk.cu`, which explains the words, deals out a product. The figures come from timing whole
//! decoder layers of several shapes on an H200.

use std::ops::RangeInclusive;

use cutwater_core::{ByValue, Grid};

use super::code::Tiling;
use crate::{
    hardware::Hardware,
    packed::{STEP, TILE},
    variant::words,
};

/// With fewer rows `product.cu` stages and norms the input itself, which is faster.
pub(super) const ROWS: RangeInclusive<usize> = 5..=32;
const KIB: usize = 1 << 10;
const LINE_BYTES: usize = 2 * STEP;
const FRAGMENT_BYTES: usize = 512;
/// Those that multiply.
const MOST_WARPS: usize = 8;
/// One lane starts the barriers of each slot.
const MOST_DEPTH: usize = 32;
/// The barriers, and the alignment of the rings after them.
const HEAD_BYTES: usize = 8 + 24 * MOST_DEPTH + KIB;
/// What a panel's end costs, and what the exchange within a cluster does, in lines that could be read meanwhile.
const PANEL_COST: usize = 64;
const SPLIT_COST: usize = 128;
/// The weights to aim for in a stage, and the most that sharing it among warps may make of it, with the input.
const STAGE_BYTES: [usize; 2] = [16 * KIB, 32 * KIB];
/// The input's ring has at least this, and also what the weights' leaves over.
const INPUT_RING_BYTES: usize = 16 * KIB;
/// With more weights for each multiprocessor, an early start matters less than an even spread.
const LONG_BYTES: usize = 512 * KIB;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pipeline {
    pub(super) tiling: Tiling,
    blocks: usize,
    shared_bytes: usize,
    along: usize,
    across: usize,
    splits: usize,
    panels: usize,
    steps: usize,
    rounds: usize,
    depth: usize,
    input_depth: usize,
    handover: usize,
}

impl Pipeline {
    /// The terms are whole steps.
    pub(super) fn new(
        [rows, features, terms]: [usize; 3],
        is_gated: bool,
        follows_norm: bool,
        hardware: Hardware,
    ) -> Self {
        let (factors, bands) = (1 + usize::from(is_gated), rows.div_ceil(8).next_power_of_two());
        let (tiles, all_steps) = (features.div_ceil(TILE), terms / STEP);
        let turns = |across| tiles.div_ceil(across).div_ceil(hardware.multiprocessors);

        // The busiest block should read as little as can be, of the weights and of the input. Larger
        // clusters would leave multiprocessors unused.
        let cost = |&(across, splits): &(usize, usize)| {
            let lines = (factors * TILE * across + rows) * all_steps.div_ceil(splits);
            turns(across) * (lines + PANEL_COST + (splits - 1) * SPLIT_COST)
        };
        let single = (1..=MOST_WARPS).map(|across| (across, 1));
        let pairs = (1..=MOST_WARPS / factors)
            .filter(|&across| 2 * tiles.div_ceil(across) <= hardware.multiprocessors)
            .map(|across| (across, 2));
        let (across, splits) = single.chain(pairs).min_by_key(cost).unwrap_or((1, 1));

        let [step_bytes, input_step_bytes] =
            [factors * TILE * across, 8 * bands].map(|lines| lines * LINE_BYTES);
        let own_steps = all_steps.div_ceil(splits);
        let most_along = STAGE_BYTES[1] / (step_bytes + input_step_bytes);
        let along = (MOST_WARPS / across).min(most_along).clamp(1, own_steps);
        let steps = (STAGE_BYTES[0] / step_bytes).clamp(1, own_steps).next_multiple_of(along);
        let (stage_bytes, input_bytes) = (steps * step_bytes, steps * input_step_bytes);
        let (panels, rounds) = (tiles.div_ceil(across), own_steps.div_ceil(steps));
        let stages = turns(across) * rounds;

        // Two kernels share a multiprocessor while the second fetches its first weights. Two blocks of one
        // kernel must not, for they would end last. Products with a norm and without alternate in a decoder,
        // so the former take just over half of the shared memory, which spreads both kinds. So do long ones.
        let is_long =
            factors * features * all_steps * LINE_BYTES / hardware.multiprocessors > LONG_BYTES;
        let half = hardware.shared_bytes / 2;
        let (room, least_bytes, lead) = match follows_norm || is_long {
            true => (half + KIB, half + KIB, 64 * KIB),
            false => (half - 3 * KIB, 0, 32 * KIB),
        };
        let parts = along * splits;
        let sent = if parts > 1 { (across * bands).div_ceil(splits) * parts * factors } else { 0 };
        let fixed = HEAD_BYTES + sent * FRAGMENT_BYTES;
        let slots =
            |taken: usize, bytes: usize| (room.saturating_sub(fixed + taken) / bytes).max(2);
        let depth =
            slots(INPUT_RING_BYTES.max(2 * input_bytes), stage_bytes).min(MOST_DEPTH).min(stages);
        let input_depth = slots(depth * stage_bytes, input_bytes).min(depth);
        let most_warps = MOST_WARPS + 2;
        Self {
            tiling: Tiling {
                tiles: factors,
                span: 1,
                band: 8,
                bands,
                staged: 0,
                is_spread: false,
                most_warps,
            },
            blocks: splits * panels.div_ceil(turns(across)),
            shared_bytes: least_bytes.max(fixed + depth * stage_bytes + input_depth * input_bytes),
            along,
            across,
            splits,
            panels,
            steps,
            rounds,
            depth,
            input_depth,
            // The next kernel may start when `lead` bytes are left to fetch.
            handover: stages.saturating_sub(1 + (lead + stage_bytes / 2) / stage_bytes),
        }
    }

    pub(super) fn grid(&self) -> Grid {
        let threads = [32, (self.along * self.across + 2) as u32, 1];
        let grid = Grid::new([self.blocks as u32, 1, 1], threads).shared_memory(self.shared_bytes);
        if self.splits > 1 { grid.cluster([self.splits as u32, 1, 1]) } else { grid }
    }

    /// What one copy moves, of the input and of the weights.
    pub(super) fn boxes(&self) -> [[u32; 3]; 2] {
        [8 * self.tiling.bands, TILE * self.across]
            .map(|rows| [self.steps, rows, STEP].map(|len| len as u32))
    }

    /// `struct Pipeline` of `rings.cuh`.
    pub(super) fn encode(&self, is_early: bool) -> ByValue<[u64; 10]> {
        words(&[
            &[self.along, self.across, self.splits, self.steps, self.rounds, self.panels],
            &[self.depth, self.input_depth, self.handover, is_early.into()],
        ])
    }
}

#[cfg(test)]
mod tests {
    use cutwater_testing::sample::Choices;

    use super::*;
    use crate::packed::LARGEST;

    #[test]
    fn every_product_is_covered_and_fits_hopper() {
        let mut choices = Choices::new(0);
        for _ in 0..20_000 {
            let hardware = Hardware {
                generation: 90,
                nvrtc: cutwater_loader::Version::new(13, 0, 0),
                multiprocessors: choices.pick(&[16, 78, 114, 132]),
                shared_bytes: 227 * KIB,
                overlaps_launches: true,
            };
            let rows = choices.pick(&[5, 8, 9, 17, 32]);
            let features =
                choices.pick(&[1, 17, 576, 2048, 3072, 8192, 14_336, 128_256, LARGEST[0]]);
            let terms = choices.pick(&[64, 192, 576, 4096, 4160, 8192, LARGEST[1]]);
            let own = Pipeline::new(
                [rows, features, terms],
                choices.once_in(2),
                choices.once_in(2),
                hardware,
            );
            let holds = own.shared_bytes <= hardware.shared_bytes
                && own.along * own.across <= MOST_WARPS
                && own.panels * own.across * TILE >= features
                && own.splits * own.rounds * own.steps * STEP >= terms
                && (own.splits == 1 || own.blocks == 2 * own.panels)
                && own.boxes().as_flattened().iter().all(|len| (1..=256).contains(len))
                && (1..=own.depth).contains(&own.input_depth)
                && own.depth <= MOST_DEPTH;
            assert!(holds, "{rows} by {features} by {terms} on {hardware:?}: {own:?}");
        }
    }
}
