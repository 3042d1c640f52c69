//! The passes of a sort. Chunks are sorted in a block, and their runs are then merged in pairs. A line
//! that would need many merges gets a radix sort instead.
//!
//! For a top-k, each run keeps only its first `k` items. A small `k` is found twice among far fewer
//! items: the leaders of the line's groups, and then the elements of the best `k` groups.

use cutwater_core::{DType, Grid};

use super::kernel::{SortKernel, Source, Step, THREADS, Types};
use crate::variant::grid;

/// `DIGITS` of `radix.cuh`.
pub(super) const DIGITS: usize = 256;
/// Lines up to this long get more threads, each with few items.
const SHORT_LINE: usize = 256;
const FEW_ITEMS: usize = 4;
/// So do longer ones, if they have no more items than this in all.
const FEW_IN_ALL: usize = 1 << 18;
/// One thread reads a whole group.
const MOST_GROUP_BITS: usize = 8;
/// The number of merges from which a radix sort is quicker, for elements of 1, 2, 4 and 8 bytes.
const RADIX_FROM: [u32; 4] = [1, 3, 3, 7];

/// One launch. The numbers are those of `struct Pass` in `items.cuh`.
#[derive(Debug)]
pub(super) struct Pass {
    pub(super) kernel: SortKernel,
    pub(super) grid: Grid,
    pub(super) len: usize,
    pub(super) kept_len: usize,
    pub(super) chunk: usize,
    pub(super) run: usize,
    pub(super) digit_shift: usize,
}

/// Finding the first `keep` of each line's `len` items. None of the numbers is 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub(super) types: Types,
    pub(super) lines: usize,
    pub(super) len: usize,
    pub(super) keep: usize,
}

/// Whether the first `keep` of `len` elements are found by a radix sort, which reads its input twice.
pub(super) fn is_by_radix(element: DType, len: usize, keep: usize) -> bool {
    let tile = THREADS * Types::new(element, DType::I64, len, 1).most_items();
    let merges = len.div_ceil(tile).next_power_of_two().ilog2();
    4 * keep > len && merges >= RADIX_FROM[element.size().ilog2() as usize]
}

impl Problem {
    /// The logarithm of a group's size, or 0 for no groups. The best size gives as many leaders as
    /// the kept ones' groups have elements.
    pub(super) fn group_bits(&self) -> usize {
        let bits = (self.len / self.keep).ilog2() as usize / 2;
        let is_worthwhile = bits >= 2 && self.len > SHORT_LINE && !self.is_small(self.len);
        if is_worthwhile { bits.min(MOST_GROUP_BITS) } else { 0 }
    }

    /// Whether lines of `len` would leave most of a GPU idle in the usual tiles.
    fn is_small(&self, len: usize) -> bool {
        self.lines * len <= FEW_IN_ALL
    }

    pub(super) fn passes(&self) -> Vec<Pass> {
        let (Self { types, lines, len, keep }, bits) = (*self, self.group_bits());
        if is_by_radix(types.element, len, keep) {
            return self.radix_sort();
        } else if bits == 0 {
            return self.sorting(Source::Input, len, true);
        }
        let stretch = 32 << bits;
        let groups = len / stretch * 32 + (len % stretch).min(32);
        let kernel = SortKernel {
            types,
            items: 1,
            step: Step::FindLeaders,
            source: Source::Input,
            writes_outputs: false,
        };
        let grid = grid((lines * groups).div_ceil(THREADS), [THREADS, 1]);
        let mut passes = vec![Pass {
            kernel,
            grid,
            len,
            kept_len: groups,
            chunk: len,
            run: groups,
            digit_shift: 0,
        }];
        passes.extend(self.sorting(Source::Scratch, groups, false));
        passes.extend(self.sorting(Source::Groups, keep << bits, true));
        passes
    }

    /// Two passes for each byte of the keys, from the lowest.
    fn radix_sort(&self) -> Vec<Pass> {
        let (Self { types, lines, len, keep }, items) = (*self, self.types.most_items());
        let (chunk, rounds) = (THREADS * items, types.element.size());
        let pass = |round: usize, step| {
            let source = if round == 0 { Source::Input } else { Source::Scratch };
            let writes_outputs = step == Step::Distribute && round + 1 == rounds;
            Pass {
                kernel: SortKernel { types, items, step, source, writes_outputs },
                grid: grid(lines * len.div_ceil(chunk), [THREADS, 1]),
                len,
                kept_len: if writes_outputs { keep } else { len },
                chunk,
                run: chunk,
                digit_shift: 8 * round,
            }
        };
        let round = |round| [Step::CountDigits, Step::Distribute].map(|step| pass(round, step));
        (0..rounds).flat_map(round).collect()
    }

    /// The passes that leave the first `keep` of `len` items in order.
    fn sorting(&self, mut source: Source, mut len: usize, is_last: bool) -> Vec<Pass> {
        let Self { types, lines, keep, .. } = *self;
        let most_items = types.most_items();
        let mut passes = Vec::<Pass>::new();
        loop {
            // Short runs are joined sooner by sorting a tile of them again.
            let merged =
                passes.last().map(|pass| pass.run).filter(|&run| 4 * run > THREADS * most_items);
            let suits_few = len.min(4 * keep) <= THREADS * FEW_ITEMS && self.is_small(len);
            let items = if merged.is_none() && (len <= SHORT_LINE || suits_few) {
                FEW_ITEMS
            } else {
                most_items
            };
            let tile = THREADS * items;
            let chunk = merged.map_or(len.next_power_of_two().clamp(items, tile), |run| 2 * run);
            let (chunks, run) = (len.div_ceil(chunk), chunk.min(keep));
            let kept_len = len / chunk * run + (len % chunk).min(run);
            let (step, blocks) = match merged {
                Some(_) => (Step::MergeRuns, lines * chunks * run.div_ceil(tile)),
                None => (Step::SortChunks, (lines * chunks).div_ceil(tile / chunk)),
            };
            let writes_outputs = is_last && chunks == 1;
            let kernel = SortKernel { types, items, step, source, writes_outputs };
            passes.push(Pass {
                kernel,
                grid: grid(blocks, [THREADS, 1]),
                len,
                kept_len,
                chunk,
                run,
                digit_shift: 0,
            });
            if chunks == 1 {
                return passes;
            }
            (source, len) = (Source::Scratch, kept_len);
        }
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::DType::*;

    use super::*;

    #[test]
    fn an_item_holds_every_position() {
        for (element, len, bytes) in [
            (BF16, 1 << 16, 4),
            (BF16, (1 << 16) + 1, 8),
            (U8, 1 << 24, 4),
            (F32, 1, 8),
            (F32, 1 << 32, 8),
            (F32, (1 << 32) + 1, 16),
            (I64, 1, 16),
        ] {
            assert_eq!(Types::new(element, I64, len, 1).item_bytes, bytes, "{len} of {element}");
        }
    }

    #[test]
    fn few_passes_leave_just_what_is_kept() {
        let lens = [1, 5, 256, 257, 2049, 4096, 4097, 12_289, 128_256, (1 << 33) + 1];
        for (element, len) in [F32, F64].into_iter().flat_map(|dtype| lens.map(|len| (dtype, len)))
        {
            for keep in [1, 50, 513, 1024, 1025, 5000, len].map(|keep| keep.min(len)) {
                let passes =
                    Problem { types: Types::new(element, I64, len, 1), lines: 3, len, keep }
                        .passes();
                let last = passes.last().unwrap();
                let are_few = passes.len() <= 2 + len.ilog2() as usize;
                assert!(are_few && last.kept_len == keep, "{keep} of {len}: {passes:?}");
            }
        }
    }
}
