//! Packed weights, and dequantizing all their rows or those that are looked up.

use std::{fmt, sync::OnceLock};

use cutwater::{
    AsTensor,
    DType::*,
    Result, TensorMut,
    kernels::{GgufType, GgufType::*, PackedWeights},
};
use cutwater_testing::{
    Expected, HostTensor,
    reference::{Gguf, Weight},
    sample::FLOATS,
};
use rand::RngExt;

use super::{Kind, map::INTEGERS};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Values},
    draw::{Draw, product},
};

pub(super) const KINDS: &[Kind] = &[Kind::kernel("packed-gather", 0.5, draw)];

/// The most weights, since the host makes all their blocks.
const MOST_WEIGHTS: usize = 1 << 23;
/// Blocks repeat with this period, which is prime.
const BLOCKS: usize = 61;

enum Source {
    Blocks(GgufType, Vec<u8>),
    /// From the case's operands, with this many bits.
    Groups(u32),
}

/// Weights that are packed at their first use, since a capture cannot do it.
pub(super) struct Packed {
    source: Source,
    shape: [usize; 2],
    made: OnceLock<PackedWeights>,
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Blocks(kind, _) => write!(f, "{kind} {:?}", self.shape),
            Source::Groups(bits) => write!(f, "int{bits}"),
        }
    }
}

impl Packed {
    /// At least `width` wide. It adds any tensors that it is made of to `operands`.
    pub(super) fn draw(
        draw: &mut Draw,
        [rows, width]: [usize; 2],
        operands: &mut Vec<Operand>,
    ) -> Option<Self> {
        if product(&[rows, width.max(256)]) > MOST_WEIGHTS {
            return None;
        }
        let (source, grain) = if draw.once_in(3) {
            let (bits, group, dtype) =
                (draw.pick(&[4, 8]), draw.pick(&[32, 96, 128]), draw.pick(&[I8, U8]));
            let (groups, any) = (
                width.div_ceil(group),
                Values::around(if dtype == I8 { 0.0 } else { 128.0 }, 128.0),
            );
            let scales = Values::around(0.0, 0.01);
            operands.push(Operand::input("integers", dtype, &[rows, groups * group], any));
            operands.push(Operand::input("scales", draw.pick(&FLOATS), &[rows, groups], scales));
            operands.extend(
                draw.once_in(2).then(|| Operand::input("zeros", dtype, &[rows, groups], any)),
            );
            (Source::Groups(bits), group)
        } else {
            let kind = draw.pick(&[Q8_0, Q4_0, Q4_K, Q6_K]);
            let mut bytes = vec![0; BLOCKS * kind.block_bytes()];
            draw.rng.fill(&mut bytes[..]);
            Gguf(&kind.to_string()).tame(&mut bytes);
            (Source::Blocks(kind, bytes), kind.block_len())
        };
        Some(Self { source, shape: [rows, width.next_multiple_of(grain)], made: OnceLock::new() })
    }

    pub(super) fn width(&self) -> usize {
        self.shape[1]
    }

    pub(super) fn on_gpu(&self, Call { stream, inputs, .. }: Call<'_>) -> Result<&PackedWeights> {
        if let Some(made) = self.made.get() {
            return Ok(made);
        }
        let made = match &self.source {
            Source::Blocks(kind, bytes) => {
                let blocks = product(&self.shape) / kind.block_len();
                let bytes = bytes.repeat(blocks.div_ceil(BLOCKS));
                PackedWeights::from_gguf(
                    stream,
                    *kind,
                    &bytes[..blocks * kind.block_bytes()],
                    self.shape,
                )?
            }
            Source::Groups(bits) => {
                let pack =
                    if *bits == 4 { PackedWeights::from_int4 } else { PackedWeights::from_int8 };
                let zeros = inputs.get("zeros").map(|zeros| zeros as &dyn AsTensor);
                pack(stream, &inputs["integers"], &inputs["scales"], zeros)?
            }
        };
        Ok(self.made.get_or_init(|| made))
    }

    /// From a row and a column to their weight.
    pub(super) fn on_host<'a>(
        &'a self,
        hosts: &'a Named<HostTensor>,
    ) -> Box<dyn Fn([usize; 2]) -> Weight + 'a> {
        let bits = match &self.source {
            Source::Groups(bits) => *bits,
            Source::Blocks(kind, bytes) => {
                let all = Gguf(&kind.to_string()).weights(bytes);
                return Box::new(move |[row, column]| {
                    all[(row * self.width() + column) % all.len()]
                });
            }
        };
        let (integers, scales, span) = (&hosts["integers"], &hosts["scales"], f64::from(1 << bits));
        let least = if integers.layout.dtype() == I8 { -span / 2.0 } else { 0.0 };
        let low_bits = move |number: f64| (number - least).rem_euclid(span);
        Box::new(move |[row, column]| {
            let group = [row, column / (self.width() / scales.shape()[1])];
            let zero = hosts.get("zeros").map_or(span / 2.0, |zeros| low_bits(zeros.at(&group)));
            Weight::from(scales.at(&group) * (low_bits(integers.at(&[row, column])) - zero))
        })
    }
}

#[derive(Debug)]
struct Gather(Packed);

fn draw(draw: &mut Draw) -> Option<Case> {
    let sizes = &[1, 2, 7, 16, 33, 200, 576][..];
    let [rows, width, outer, count] = draw.sizes([sizes, sizes, &[1, 2, 3], sizes], &[3]);
    // All over the table, or all at its end, and some past it.
    let end = rows as f64;
    let indices =
        draw.pick(&[Values::around(end / 2.0, end * 0.6 + 1.0), Values::around(end - 2.0, 4.0)]);
    let indices = Operand::input(
        "indices",
        draw.pick(&INTEGERS),
        &[outer, count],
        draw.with_specials(indices),
    );
    let (mut operands, looked_up) =
        if draw.once_in(3) { (vec![], &[rows][..]) } else { (vec![indices], &[outer, count][..]) };
    let table = Packed::draw(draw, [rows, width], &mut operands)?;
    let shape = [looked_up, &[table.width()]].concat();
    operands.push(Operand::output("output", draw.pick(&FLOATS), &shape));
    Some(Case::new(Gather(table), operands))
}

impl Operation for Gather {
    fn run(&self, call: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let table = self.0.on_gpu(call)?;
        match call.inputs.get("indices") {
            Some(indices) => table.gather(call.stream, indices, &mut outputs[0]),
            None => table.dequantize(call.stream, &mut outputs[0]),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let weight = self.0.on_host(hosts);
        let row_at = |index: &[usize]| {
            hosts.get("indices").map_or(index[0] as f64, |own| own.at(&index[..2]))
        };
        Box::new(move |_, index| match row_at(index) {
            row if (0.0..self.0.shape[0] as f64).contains(&row) => {
                let Weight { value, magnitude } = weight([row as usize, index[index.len() - 1]]);
                Expected { value, slack: f64::from(f32::EPSILON) * magnitude }
            }
            _ => Expected::exactly(0.0),
        })
    }

    fn is_planned_before_a_capture(&self) -> bool {
        true
    }
}
