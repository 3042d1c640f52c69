//! How a product is dealt out over warps and blocks. `product.cu` explains the words.

use cutwater_core::Grid;

use super::code::Tiling;
use crate::{
    hardware::Hardware,
    packed::{Format, STEP, TILE},
};

const KIB: usize = 1 << 10;
/// An input of more bytes is not staged.
const MOST_STAGED_BYTES: usize = 32 * KIB;
/// That which `staging.cuh` declares itself, and to spare.
const STATIC_SHARED_BYTES: usize = KIB;
/// `loads.cuh` can count no more slots.
const MOST_DEPTH: usize = 8;

/// What to aim for with one sort of product. Sizes are in bytes of weights for each block. The
/// figures come from timing whole decoder layers and single products on an H100 and an H200.
#[derive(Clone, Copy)]
struct Aim {
    tiles: usize,
    span: usize,
    warps: usize,
    /// For each multiprocessor.
    blocks: usize,
    /// Each panel ends with barriers, so warps share its spans only while each keeps this many.
    rounds: usize,
    ring: usize,
    /// What is fetched before the kernel ahead has ended, and how much of it at a time.
    early: [usize; 2],
    /// The next kernel may start when this much is left to read, or with `None` at once.
    lead: Option<usize>,
}

impl Aim {
    /// `load` is a multiprocessor's share of the weights, and `is_narrow` says that it has one tile at most.
    fn new(is_packed: bool, rows: usize, factors: usize, load: usize, is_narrow: bool) -> Self {
        const ALL: usize = usize::MAX / 2;
        let usual = Self {
            tiles: 1,
            span: 1,
            warps: 8,
            blocks: 1,
            rounds: 1,
            ring: 64 * KIB,
            early: [ALL; 2],
            lead: Some(32 * KIB),
        };
        let long =
            Self { span: 2, ring: 128 * KIB, early: [32 * KIB, ALL], lead: Some(ALL), ..usual };
        let packed = Self { blocks: 2, ring: 40 * KIB, ..usual };
        let thin = Self { span: 4, early: [16 * KIB, ALL], ..packed };
        match (is_packed, rows) {
            // All of it fits into rings, for three such kernels at once.
            (false, ..=4) if load <= 64 * KIB => {
                Self { early: [ALL, 32 * KIB], lead: None, ..usual }
            }
            (false, ..=4) => Self { rounds: 4, ..long },
            (false, ..=16) if load <= 100 * KIB => Self { blocks: 2, ..usual },
            // More warps hide the wait for an input that is not staged.
            (false, ..=16) => Self { span: 2 / factors, warps: 16, ..long },
            (false, _) => Self { early: [ALL, 32 * KIB], lead: Some(48 * KIB), ..usual },
            // There are too few tiles for two blocks, so one has the warps of both.
            (true, ..=4) if is_narrow => Self { warps: 16, blocks: 1, ..thin },
            (true, ..=4) => thin,
            (true, _) if load <= 80 * KIB || rows <= 8 => Self { tiles: 2, span: 2, ..packed },
            (true, ..=16) => Self { tiles: 4, ..packed },
            (true, _) => Self { tiles: 4, warps: 4, ..packed },
        }
    }

    fn tiling(
        &self,
        [rows, terms]: [usize; 2],
        is_packed: bool,
        factors: usize,
        hardware: Hardware,
    ) -> Tiling {
        let band = if hardware.generation >= 80 { 8 } else { 1 };
        let bands = rows.div_ceil(band).next_power_of_two().min(4);
        let tiles = self.tiles.max(factors);
        // A span of all of a warp's tiles passes through its registers.
        let span = self.span.min(4 / tiles);
        let staged = rows.next_power_of_two();
        let staged =
            if staged <= 4 && 2 * staged * terms <= MOST_STAGED_BYTES { staged } else { 0 };
        let is_spread = is_packed && band == 8 && tiles * span == 4 && (1..=2).contains(&staged);
        let most_warps = match is_spread {
            // No block has so many. It leaves the registers for 8 warps of the next kernel beside 16.
            true => 24,
            false if bands > 2 && tiles * span > 1 => 8,
            false => 16,
        };
        Tiling { tiles, span, band, bands, staged, is_spread, most_warps }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) tiling: Tiling,
    /// Along the features, and along the rows.
    blocks: [usize; 2],
    /// Along the terms, and across the features.
    warps: [usize; 2],
    shared_bytes: usize,
    pub(super) panels: usize,
    pub(super) rounds: usize,
    pub(super) depth: usize,
    pub(super) early_slots: usize,
    pub(super) early_pace: usize,
    pub(super) handover: usize,
}

impl Schedule {
    pub(super) fn new(
        [rows, features, terms]: [usize; 3],
        format: Option<Format>,
        is_gated: bool,
        hardware: Hardware,
    ) -> Self {
        let factors = 1 + usize::from(is_gated);
        let span_bytes = |span| format.map_or(span * 2 * TILE * STEP, |own| own.span_bytes(span));
        let bytes = factors * features.div_ceil(TILE) * terms.div_ceil(4 * STEP) * span_bytes(4);
        let is_narrow = features <= TILE * hardware.multiprocessors;
        let aim =
            Aim::new(format.is_some(), rows, factors, bytes / hardware.multiprocessors, is_narrow);
        let tiling @ Tiling { tiles, span, staged, .. } =
            aim.tiling([rows, terms], format.is_some(), factors, hardware);
        let (spans, slot_bytes) = (terms.div_ceil(STEP * span), tiles * span_bytes(span));
        let block_rows = if staged > 0 { staged } else { tiling.band * tiling.bands };
        // As `product.cu` lays it out, with the most padding.
        let shared_bytes = |along: usize, across: usize, depth: usize| {
            let sums = along * block_rows * (TILE * tiles * across + 4);
            along * across * depth * slot_bytes + 4 * sums + 2 * staged * (spans * span * STEP + 32)
        };
        let room = hardware.shared_bytes - STATIC_SHARED_BYTES;

        let units = features.div_ceil(TILE * tiles / factors);
        let most_blocks = aim.blocks * hardware.multiprocessors;
        let deal = |warps: usize| {
            let across =
                (warps / (spans / aim.rounds).clamp(1, warps)).min(units.div_ceil(most_blocks));
            [(warps / across).min(spans), across]
        };
        // Without asynchronous copies a second slot would only cost room.
        let depths = if hardware.generation >= 80 { 2..=MOST_DEPTH } else { 1..=1 };
        let fits =
            |&[along, across]: &[usize; 2]| shared_bytes(along, across, *depths.start()) <= room;
        let [along, across] =
            (1..=aim.warps.min(tiling.most_warps)).rev().map(deal).find(fits).unwrap_or([1, 1]);

        let panels = units.div_ceil(across);
        let (turns, rounds) = (panels.div_ceil(most_blocks), spans.div_ceil(along));
        let round_bytes = along * across * slot_bytes;
        let slots = |bytes: usize| (bytes + round_bytes / 2) / round_bytes;
        let deepest = (room - shared_bytes(along, across, 0)) / round_bytes;
        let depth = slots(aim.ring)
            .clamp(*depths.start(), *depths.end())
            .min(deepest)
            .min(turns * rounds)
            .max(1);
        let [early_slots, early_pace] = aim.early.map(|bytes| slots(bytes).clamp(1, depth));
        let handover =
            aim.lead.map_or(0, |lead| (turns * rounds).saturating_sub(slots(lead)).max(1));

        // When several kernels run at once, a multiprocessor that one leaves free gets two blocks of the
        // next, which then end last. So idle blocks take the free ones.
        let blocks = panels.div_ceil(turns);
        let fills_all = aim.lead.is_none() && 2 * blocks > most_blocks;
        // Three such blocks would fit the registers, and a multiprocessor that took three would end last.
        let least_bytes =
            if tiling.is_spread && aim.blocks == 2 { hardware.shared_bytes / 3 } else { 0 };
        Self {
            tiling,
            blocks: [if fills_all { most_blocks } else { blocks }, rows.div_ceil(block_rows)],
            warps: [along, across],
            shared_bytes: shared_bytes(along, across, depth).max(least_bytes),
            panels,
            rounds,
            depth,
            early_slots,
            early_pace,
            handover,
        }
    }

    pub(super) fn grid(&self) -> Grid {
        let [[x, y], [along, across]] =
            [self.blocks, self.warps].map(|pair| pair.map(|count| count as u32));
        Grid::new([x, y, 1], [32, along, across]).shared_memory(self.shared_bytes)
    }
}

#[cfg(test)]
mod tests {
    use cutwater_testing::sample::Choices;

    use super::*;
    use crate::{
        GgufType::*,
        packed::{LARGEST, samples::INT8},
    };

    #[test]
    fn every_product_is_covered_and_fits_its_gpu() {
        let mut choices = Choices::new(0);
        for _ in 0..20_000 {
            let (generation, multiprocessors, kib) = choices.pick(&[
                (60, 56, 48),
                (75, 40, 64),
                (86, 2, 99),
                (80, 108, 163),
                (90, 132, 227),
            ]);
            let hardware = Hardware {
                generation,
                nvrtc: cutwater_loader::Version::new(13, 0, 0),
                multiprocessors,
                shared_bytes: kib * KIB,
                overlaps_launches: false,
            };
            let rows = choices.pick(&[1, 2, 3, 4, 5, 9, 17, 33, 64]);
            let features = choices.pick(&[1, 17, 576, 2048, 14_336, 128_256, LARGEST[0]]);
            let terms = choices.pick(&[8, 72, 576, 4096, 4104, 8192, 16_384, 16_392, LARGEST[1]]);
            let format =
                choices.pick(&[None, Some(Q4_K.format()), Some(Q6_K.format()), Some(INT8)]);
            let is_gated = choices.once_in(2);
            let own = Schedule::new([rows, features, terms], format, is_gated, hardware);
            let (Tiling { tiles, span, band, bands, staged, most_warps, .. }, [along, across]) =
                (own.tiling, own.warps);
            let holds = own.shared_bytes + STATIC_SHARED_BYTES <= hardware.shared_bytes
                && along * across <= most_warps.min(16)
                && own.panels * across * TILE * tiles / (1 + usize::from(is_gated)) >= features
                && own.rounds * along * span * STEP >= terms
                && own.blocks[1] * band * bands >= rows
                && (staged == 0 || (rows..=band * bands).contains(&staged))
                && (1..=MOST_DEPTH).contains(&own.depth)
                && own.early_slots <= own.depth;
            assert!(
                holds,
                "{rows} by {features} by {terms} of {format:?} on {hardware:?}: {own:?}"
            );
        }
    }
}
