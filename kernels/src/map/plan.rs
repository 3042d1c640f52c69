//! Chooses the kernel and the launch for a map.
//!
//! The *flat* kernel goes through the elements in the order of the first output's memory. The *tiled*
//! kernel is for inputs that are dense along another axis than the output, as in a transpose: it
//! passes them through tiles of shared memory. In both, a thread works on *packs* of adjacent
//! elements.

use cutwater_core::{ByValue, Grid};
use smallvec::SmallVec;

use super::code::{Form, MapKernel};
use crate::{
    expr::{Formula, Member, Operand, Reach, Role},
    tensor::{Placement, fastest_first},
    variant::grid,
    walk::{Encoded, Index, PACK_BYTES, Walk, alignment},
};

const FLAT_THREADS: usize = 128;
const TILE_THREADS: usize = 512;
/// The size of a tile: that of all its inputs together, or of its outputs if that is larger. Each
/// side of a square tile then has at least 256 bytes, below which the memory slows down.
const TILE_BYTES: usize = 32 << 10;
/// The fewest elements in a matrix that is tiled. A smaller one leaves most of a block idle, and
/// lies in few cache lines anyway.
const SMALLEST_TILED: usize = 512;
/// The most instructions in a formula that is tiled. A tile gives each thread 16 elements or more,
/// and so as many copies of the formula.
const MOST_TILED_INSTRUCTIONS: usize = 256;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) kernel: MapKernel,
    pub(crate) grid: Grid,
    pub(crate) extent: ExtentArgument,
    /// One for each operand.
    pub(crate) walks: Vec<WalkArgument>,
}

/// `struct Extent` of `flat.cuh` or `tiled.cuh`.
#[derive(Debug)]
pub(crate) enum ExtentArgument {
    Flat([u64; 3]),
    Tiled(Box<[u64; 34]>),
}

#[derive(Debug)]
pub(crate) enum WalkArgument {
    /// A flat kernel's walk with one axis, whose stride the kernel is compiled for.
    Implied,
    /// That of any other flat walk with one axis.
    Stride(usize),
    Flat(ByValue<Encoded>),
    Tiled(ByValue<[u64; 18]>),
}

/// One or more axes merged into one: their combined size, and the innermost of them, whose strides
/// apply.
type Merged = (usize, usize);

struct Problem<'a> {
    /// The outputs, then the inputs.
    members: &'a [Member],
    inputs: &'a [Member],
    /// In the order of the output's memory, merged where they can be in every tensor.
    axes: SmallVec<[Merged; 8]>,
    index: Index,
    /// The elements in a pack. It goes by the widest type among the *streamed* tensors, which are
    /// those that are not broadcast along any axis.
    len: usize,
}

/// `members` are the outputs, which are not empty, and then the formula's inputs.
pub(crate) fn plan(formula: Formula, members: &[Member]) -> Plan {
    let output = &members[0].placement;
    let shape = output.layout.shape();
    let mut axes = SmallVec::<[Merged; 8]>::new();
    for axis in fastest_first(&output.layout) {
        let follows = |(size, inner): Merged| {
            members.iter().all(|member| {
                member.placement.stride(axis) == size * member.placement.stride(inner)
            })
        };
        match axes.last_mut() {
            Some(last) if follows(*last) => last.0 *= shape[axis],
            _ => axes.push((shape[axis], axis)),
        }
    }
    let index = Index::for_tensors(members.iter().map(|member| &member.placement));
    let mut problem =
        Problem { members, inputs: &members[formula.outputs()..], axes, index, len: 0 };
    let widest = problem.streamed_sizes(members).max().unwrap_or(1);
    let most_copies = formula.most_copies();
    problem.len = PACK_BYTES / widest;
    match problem.crossing_axis().filter(|_| formula.instructions() <= MOST_TILED_INSTRUCTIONS) {
        Some(y) => problem.tiled(formula, y),
        None => Problem { len: problem.len.min(most_copies), ..problem }.flat(formula, most_copies),
    }
}

impl Problem<'_> {
    fn repeats(&self, placement: &Placement) -> bool {
        self.axes.iter().any(|&(_, axis)| placement.stride(axis) == 0)
    }

    fn streamed_sizes(&self, members: &[Member]) -> impl Iterator<Item = usize> {
        let streamed = members.iter().filter(|member| !self.repeats(&member.placement));
        streamed.map(Member::element_bytes)
    }

    fn flat(&self, formula: Formula, most_copies: usize) -> Plan {
        let walk = |member: &Member| {
            Walk::new(self.axes.iter().map(|&(size, axis)| (size, member.placement.stride(axis))))
        };
        let walks: SmallVec<[_; 4]> = self.members.iter().map(walk).collect();
        let (output, start) = (&walks[0], self.members[0].placement.start);
        let total = output.count();
        // Misaligned stores cost far more than misaligned loads, so packs are aligned in the
        // output. `head` counts the elements before the first pack.
        let (len, head) = if output.rank() == 1 && output.inner().stride == 1 {
            (self.len, (start.wrapping_neg() % self.len).min(total))
        } else {
            (output.pack_len(start, self.len), 0)
        };
        let packs = (total - head) / len;

        let operand = |(member, walk): (&Member, &Walk)| {
            let inner = walk.inner();
            let stays_in_a_row = walk.rank() == 1 || head == 0 && inner.size % len == 0;
            let offsets = walk.strides().skip(1).chain([member.placement.start + head]);
            let reach = if stays_in_a_row {
                Reach::of(inner.stride, len, offsets)
            } else {
                Reach::Scattered
            };
            member.operand(reach, walk)
        };
        let operands: SmallVec<[_; 4]> = self.members.iter().zip(&walks).map(operand).collect();
        // One pack in flight per thread hides the latency, and more is slower.
        let loaded = self.streamed_sizes(self.inputs).sum::<usize>().max(1) * len;
        let unroll = (PACK_BYTES / loaded).clamp(1, 8).min(most_copies / len);
        let threads = FLAT_THREADS;
        let form = Form::Flat { unroll };
        let argument = |(operand, walk): (&Operand, &Walk)| match walk.rank() {
            _ if operand.implied_stride().is_some() => WalkArgument::Implied,
            1 => WalkArgument::Stride(walk.inner().stride),
            _ => WalkArgument::Flat(walk.encode(self.index)),
        };
        Plan {
            walks: operands.iter().zip(&walks).map(argument).collect(),
            kernel: MapKernel { formula, form, index: self.index, threads, len, operands },
            grid: grid(packs.div_ceil(threads * unroll).max(1), [threads, 1]),
            extent: ExtentArgument::Flat(
                [head, packs, total - packs * len].map(|number| number as u64),
            ),
        }
    }

    /// The second axis of the tiles, as an index into `axes`, or `None` if tiles are of no use. Of
    /// the inputs that are strided along the output's fastest axis, it is the axis along which the
    /// largest is dense.
    fn crossing_axis(&self) -> Option<usize> {
        let &(width, x) = self.axes.first()?;
        let crossing = self
            .inputs
            .iter()
            .filter(|input| input.role == Role::Read && input.placement.stride(x) > 1);
        let dense_axis = |placement: &Placement| {
            let y = self.axes.iter().position(|&(_, axis)| placement.stride(axis) == 1)?;
            (width * self.axes[y].0 >= SMALLEST_TILED).then_some((placement.layout.extent(), y))
        };
        crossing.filter_map(|member| dense_axis(&member.placement)).max().map(|(_, y)| y)
    }

    /// The longest packs along `along`, up to `limit`, that are aligned throughout `place`.
    fn aligned_along(&self, placement: &Placement, (size, along): Merged, limit: usize) -> usize {
        let others = self.axes.iter().filter(|&&(_, axis)| axis != along);
        alignment(
            others.map(|&(_, axis)| placement.stride(axis)).chain([placement.start, size]),
            limit,
        )
    }

    fn tiling(&self, y_place: usize) -> Tiling {
        let [across @ (width, x), down @ (height, y)] = [self.axes[0], self.axes[y_place]];
        let (output, inputs) = (&self.members[0].placement, self.inputs);
        let outputs = &self.members[..self.members.len() - inputs.len()];
        let is_staged = |Member { placement, role }: &Member| {
            *role == Role::Read && placement.stride(x) > 1 && placement.stride(y) == 1
        };
        let aligned =
            if output.stride(x) == 1 { self.aligned_along(output, across, self.len) } else { 0 };
        // A halo is a margin that a tile shares with the one before it, so that rows which are not
        // aligned can still be stored in aligned packs. It does not pay for short rows, nor in the
        // small tiles of many inputs.
        let has_halo = (1..self.len / 2).contains(&aligned)
            && width >= 12 * self.len
            && inputs.len() <= 2
            && outputs.len() == 1
            && inputs.iter().all(is_staged);
        let (len, halo) = if has_halo { (self.len, self.len) } else { (aligned.max(1), 0) };
        let reach = |member @ Member { placement, role }: &Member| match placement.stride(x) {
            0 => Reach::Repeat,
            1 if has_halo && *role == Role::Written => Reach::Run(len),
            1 => Reach::Run(self.aligned_along(placement, across, len)),
            _ if is_staged(member) => Reach::Staged(self.aligned_along(
                placement,
                down,
                PACK_BYTES / placement.dtype().size(),
            )),
            _ => Reach::Scattered,
        };
        let reaches: SmallVec<[_; 4]> = self.members.iter().map(reach).collect();

        let bytes = |members: &[Member]| members.iter().map(Member::element_bytes).sum::<usize>();
        let bytes = bytes(inputs).max(bytes(outputs)).max(2);
        let area = TILE_BYTES / bytes.next_power_of_two();
        let side = |size: usize, most: usize| size.next_power_of_two().min(most);
        // The last row's packs may start up to `halo - 1` early, and so end as early.
        let covered = width + halo.saturating_sub(1);
        let tile_x = side(covered + halo, area / side(height, 1 << (area.ilog2() / 2)));
        let tile = [tile_x, side(height, area / tile_x)];
        let steps = [tile_x - halo, tile[1]];
        let counts = [covered.div_ceil(steps[0]), height.div_ceil(steps[1])];
        Tiling { len, halo, reaches, tile, steps, counts }
    }

    fn tiled(&self, formula: Formula, y_place: usize) -> Plan {
        let [(width, x), (height, y)] = [self.axes[0], self.axes[y_place]];
        let Tiling { len, halo, reaches, tile, steps, counts } = self.tiling(y_place);
        // Neighbouring blocks write neighbouring memory, which matters more than reading it.
        let to_tile = |strides: [usize; 2], placement: Option<&Placement>| {
            let own = [0, 1].map(|side| (counts[side], strides[side] * steps[side]));
            let batch = (1..self.axes.len())
                .filter(|&index| index != y_place)
                .map(|index| self.axes[index]);
            let batch = batch.map(|(size, axis)| {
                (size, placement.map_or(0, |placement| placement.stride(axis)))
            });
            Walk::new(own.into_iter().chain(batch))
        };
        let corners = [to_tile([1, 0], None), to_tile([0, 1], None)];
        let mut extent = Box::new([0; 34]);
        extent[..2].copy_from_slice(&[width as u64, height as u64]);
        for (words, corner) in extent[2..].chunks_mut(16).zip(&corners) {
            words.copy_from_slice(&corner.encode(self.index).0);
        }
        let operand = |(member, reach): (&Member, Reach)| {
            let strides = [x, y].map(|axis| member.placement.stride(axis));
            let walk = to_tile(strides, Some(&member.placement));
            (
                member.operand(reach, &walk),
                WalkArgument::Tiled(walk.encode_with(self.index, &strides)),
            )
        };
        let (operands, walks) = self.members.iter().zip(reaches).map(operand).unzip();
        let form = Form::Tiled { tile, halo, ranks: corners.each_ref().map(Walk::rank) };
        let threads = (tile[0] * tile[1] / 16).clamp(64, TILE_THREADS);
        Plan {
            kernel: MapKernel { formula, form, index: self.index, threads, len, operands },
            grid: grid(corners[0].count(), [threads, 1]),
            extent: ExtentArgument::Tiled(extent),
            walks,
        }
    }
}

/// How a map is cut into tiles. Each pair is for x, the output's fastest axis, and then for y, the
/// axis along which the staged inputs are dense.
struct Tiling {
    len: usize,
    halo: usize,
    reaches: SmallVec<[Reach; 4]>,
    tile: [usize; 2],
    /// From one tile to the next.
    steps: [usize; 2],
    counts: [usize; 2],
}

#[cfg(test)]
mod tests {
    use cutwater_core::{DType, DType::*, Layout};

    use super::{Reach::*, *};

    /// Takes each tensor's type, strides and start, the output first.
    fn kernel(shape: &[usize], tensors: &[(DType, &[usize], usize)]) -> MapKernel {
        let member = |(place, &(dtype, strides, start))| Member {
            placement: Placement { layout: Layout::strided(dtype, shape, strides).unwrap(), start },
            role: if place == 0 { Role::Written } else { Role::Read },
        };
        plan(Formula::identity(None), &tensors.iter().enumerate().map(member).collect::<Vec<_>>())
            .kernel
    }

    fn reaches(kernel: &MapKernel) -> Vec<Reach> {
        kernel.operands.iter().map(|operand| operand.reach).collect()
    }

    #[test]
    fn packs_follow_the_output() {
        let skewed =
            kernel(&[99], &[(F16, &[1], 3), (F16, &[1], 11), (F16, &[1], 5), (F16, &[0], 0)]);
        assert_eq!(reaches(&skewed), [Run(8), Run(8), Run(2), Repeat]);
        let add_row = |width| kernel(&[9, width], &[(F32, &[width, 1], 0), (F32, &[0, 1], 0)]);
        assert_eq!([64, 63].map(|width| reaches(&add_row(width))[1]), [Run(4), Scattered]);
    }

    #[test]
    fn sizes_share_a_kernel() {
        let cast = |len| kernel(&[len], &[(BF16, &[1], 0), (F32, &[1], 0)]);
        assert!((2..3000).chain([(1 << 31) - 1]).all(|len| cast(len) == cast(4096)));
        assert_eq!(cast(1 << 31).index, Index::Wide);
    }

    #[test]
    fn an_input_across_the_output_is_tiled() {
        let transpose = |rows, columns| {
            kernel(&[rows, columns], &[(U16, &[columns, 1], 0), (U16, &[1, rows], 0)])
        };
        let tiling = |rows, columns| match transpose(rows, columns).form {
            Form::Tiled { tile, halo, .. } => Some((tile, halo)),
            Form::Flat { .. } => None,
        };
        assert_eq!(reaches(&transpose(1002, 1000)), [Run(8), Staged(2)]);
        assert_eq!(tiling(1000, 1000), Some(([128, 128], 0)));
        assert_eq!(tiling(1000, 1001), Some(([128, 128], 8)));
        assert_eq!(tiling(3, 50_176), Some(([4096, 4], 0)));
        assert_eq!(tiling(8, 8), None);
    }
}
