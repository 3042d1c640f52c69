//! Chooses the kernel of a cumulative sum, and how it cuts the lines.

use cutwater_core::{DType, DType::*, Grid};

use crate::{
    lines::{Lines, is_integer, other_axes},
    tensor::Placement,
    variant::{Files, Variant, files, grid},
    walk::{PACK_BYTES, alignment},
};

const THREADS: usize = 256;
const ACROSS_THREADS: usize = 512;
/// The elements of a line that a thread of `across.cu` loads at once.
const BATCH: usize = 16;
/// With so many threads, enough of those loads are on their way to keep memory busy.
const ENOUGH_THREADS: usize = 1 << 17;
const MOST_PACKS: usize = 8;
/// A shorter line would be mostly the partial packs at its ends, so it takes only aligned ones.
const LEAST_SKEWED: usize = 128;
/// The tiles of a very long line wait longest for each other, so a multiprocessor must hold more of them
/// than its registers can. This many such blocks fit one of Hopper's.
const LONG_BLOCKS: usize = 3;
const LONG_STAGED: usize = 18;
/// With sums of 4 bytes, and with wider ones, which need more registers.
const LONG_PACKS: [usize; 2] = [24, 20];
/// They pay from this many tiles in a line, and in all.
const LEAST_LONG_TILES: [usize; 2] = [16, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// `across.cu`
    Across,
    /// `along.cu`, which explains the fields.
    Along { team: usize, packs: usize, staged: usize, pack_len: usize, chains: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScanKernel {
    input: DType,
    output: DType,
    rank: usize,
    pub(super) form: Form,
}

pub(super) struct Plan {
    pub(super) kernel: ScanKernel,
    pub(super) grid: Grid,
    /// The output's and the input's.
    pub(super) lines: [Lines; 2],
    pub(super) tiles: usize,
    /// The size of a line's board.
    pub(super) words_per_line: usize,
}

/// A block may have `shared_bytes` of shared memory.
pub(super) fn plan(
    input: &Placement,
    axis: usize,
    output: &Placement,
    shared_bytes: usize,
) -> Plan {
    let others = other_axes(&output.layout, axis);
    let lines = [output, input].map(|tensor| Lines::new(tensor, axis, &others));
    let (len, count) = (lines[0].len, lines[0].starts.count());
    let rank = lines[0].starts.rank().max(lines[1].starts.rank());
    let mut kernel =
        ScanKernel { input: input.dtype(), output: output.dtype(), rank, form: Form::Across };
    if lines.iter().any(|lines| lines.stride != 1) {
        let sharers = (ENOUGH_THREADS / count).min(len / BATCH).clamp(1, ACROSS_THREADS / 32);
        let side_by_side = (ACROSS_THREADS >> sharers.ilog2()).min(128);
        let grid = grid(count.div_ceil(side_by_side), [side_by_side, 1 << sharers.ilog2()]);
        return Plan { kernel, grid, lines, tiles: 0, words_per_line: 0 };
    }

    // Packs must start at the same elements of both tensors' lines.
    let shifts = others.iter().map(|&other| output.stride(other).abs_diff(input.stride(other)));
    let widest = PACK_BYTES / input.dtype().size().max(output.dtype().size());
    let shared = alignment(shifts.chain([output.start.abs_diff(input.start)]), widest);
    let aligned = alignment(lines[0].starts.strides().chain([output.start]), shared);
    let pack_len = if len < LEAST_SKEWED { aligned } else { shared };
    // A line can start this far into its first pack.
    let line_packs = (len + pack_len - aligned).div_ceil(pack_len);

    let long_packs = LONG_PACKS[usize::from(kernel.sum().size() > 4)];
    let long_tiles = line_packs / (THREADS * long_packs);
    let is_long = long_tiles >= LEAST_LONG_TILES[0]
        && count * long_tiles >= LEAST_LONG_TILES[1]
        && pack_len * input.dtype().size() == PACK_BYTES
        && shared_bytes > LONG_BLOCKS * THREADS * LONG_STAGED * PACK_BYTES;
    let (packs, staged) = match is_long {
        true => (long_packs, LONG_STAGED),
        // Four neighbouring threads keep whole sectors of memory busy.
        false => ((line_packs.next_power_of_two() / 4).clamp(1, MOST_PACKS), 0),
    };
    let team = line_packs.div_ceil(packs).next_power_of_two().min(THREADS);
    let tiles = line_packs.div_ceil(team * packs);
    kernel.form = Form::Along { team, packs, staged, pack_len, chains: tiles > 1 };
    // Each level of the tree has a thirty-second of the nodes of the one below.
    let words_per_line = (tiles + tiles / 31) * kernel.sum().size() / 4;
    let grid = grid((count * tiles).div_ceil(THREADS / team), [THREADS, 1])
        .shared_memory(THREADS * staged * PACK_BYTES);
    Plan { kernel, grid, lines, tiles, words_per_line }
}

impl ScanKernel {
    /// The type that terms are added in. Integers are unsigned, since only those wrap in C++.
    fn sum(&self) -> DType {
        match (is_integer(self.input), is_integer(self.output)) {
            (true, true) if self.output.size() <= 4 => U32,
            (true, _) => U64,
            _ if self.input == F64 || self.output == F64 => F64,
            _ => F32,
        }
    }
}

impl Variant for ScanKernel {
    const FILES: Files = files!["scan" / "along.cu", "scan" / "earlier.cuh", "scan" / "across.cu"];

    fn source(&self) -> String {
        let (Self { input, output, rank, form }, sum) = (self, self.sum());
        // What a sum means, where it is converted to the output's type.
        let result = if sum == U64 && *input != U64 { I64 } else { sum };
        let rest = match form {
            Form::Across => format!(
                "using Carry = {carry};\n\
                 constexpr int THREADS = {ACROSS_THREADS}, BATCH = {BATCH};\n\
                 #include \"across.cu\"\n",
                carry = if sum == F32 { F64 } else { sum },
            ),
            Form::Along { team, packs, staged, pack_len, chains } => format!(
                "constexpr int THREADS = {THREADS}, BLOCKS = {blocks}, TEAM = {team};\n\
                 constexpr int PACKS = {packs}, STAGED = {staged}, LEN = {pack_len};\n\
                 constexpr bool CHAINS = {chains};\n\
                 #include \"along.cu\"\n",
                blocks = if *staged > 0 { LONG_BLOCKS } else { 4 },
            ),
        };
        format!(
            "using Input = {input};\n\
             using Output = {output};\n\
             using Sum = {sum};\n\
             using Result = {result};\n\
             constexpr int RANK = {rank};\n{rest}"
        )
    }
}
