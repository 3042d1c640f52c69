//! Random numbers, and dropout.

use cutwater::{
    DType::F32,
    Result, TensorMut,
    kernels::{Dropout, Generator},
};
use cutwater_testing::{Expected, HostTensor, reference, sample::FLOATS};
use rand::RngExt;

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] =
    &[Kind::kernel("random", 0.3, draw), Kind::kernel("dropout", 0.4, draw_dropout)];

#[derive(Debug)]
struct Random {
    seed: u64,
    is_normal: bool,
    /// How many draws come before the one that is checked.
    earlier: u64,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let random = Random {
        seed: draw.rng.random(),
        is_normal: draw.once_in(2),
        earlier: draw.pick(&[0, 0, 1, 2]),
    };
    Some(Case::new(random, vec![Operand::output("output", draw.pick(&FLOATS), &draw.any_shape())]))
}

impl Operation for Random {
    fn run(&self, Call { stream, .. }: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let mut generator = Generator::new(stream, self.seed)?;
        let draw = if self.is_normal { Generator::normal } else { Generator::uniform };
        (0..=self.earlier).try_for_each(|_| draw(&mut generator, stream, &mut outputs[0]))
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let layout = hosts["output"].layout;
        Box::new(move |_, index| {
            let number = row_major_place(layout.shape(), index);
            match self.is_normal {
                true => reference::normal(self.seed, self.earlier, number),
                false => reference::uniform(self.seed, self.earlier, number, layout.dtype()),
            }
        })
    }
}

fn row_major_place(shape: &[usize], index: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |outer, (at, size)| outer * size + at)
}

#[derive(Debug)]
struct Dropped {
    seed: u64,
    probability: f32,
    /// How many draws come before its own.
    earlier: u64,
    is_gradient: bool,
}

fn draw_dropout(draw: &mut Draw) -> Option<Case> {
    let (shape, dtype) = (draw.any_shape(), draw.pick(&FLOATS));
    let (values, to) = (draw.values(1, &[dtype]), draw.pick(&[dtype, dtype, F32]));
    let (values, in_place) = (draw.with_specials(values), draw.once_in(4));
    let mut operands = match in_place {
        true => vec![Operand::new("output", Role::Updated(values), dtype, &shape)],
        false => vec![
            Operand::input("input", dtype, &shape, values),
            Operand::output("output", to, &shape),
        ],
    };
    operands.extend(draw.once_in(3).then(|| Operand::input("residual", to, &shape, values)));
    let dropped = Dropped {
        seed: draw.rng.random(),
        probability: draw.pick(&[0.1, 0.1, 0.5, 0.9, 0.0, 1.0]),
        earlier: draw.pick(&[0, 0, 1, 2]),
        is_gradient: !in_place && draw.once_in(3),
    };
    Some(Case::new(dropped, operands))
}

impl Operation for Dropped {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let mut generator = Generator::new(stream, 0)?;
        generator.set_state(stream, [self.seed, self.earlier])?;
        let (draw, output) = (generator.next_draw(stream)?, &mut outputs[0]);
        let dropout = inputs
            .get("residual")
            .into_iter()
            .fold(Dropout::new(self.probability), Dropout::residual);
        match inputs.get("input") {
            Some(input) if self.is_gradient => dropout.input_gradient(stream, input, &draw, output),
            Some(input) => dropout.run(stream, input, &draw, output),
            None => dropout.run_in_place(stream, &draw, output),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let input = hosts.get("input").unwrap_or_else(|| &hosts["output"]);
        let residual = hosts.get("residual").filter(|_| !self.is_gradient);
        Box::new(move |_, index| {
            let place = row_major_place(input.shape(), index);
            let factor = reference::dropout(self.seed, self.earlier, place, self.probability);
            let kept = if factor == 0.0 { 0.0 } else { factor * input.at(index) };
            let added = residual.map_or(0.0, |residual| residual.at(index));
            Expected { value: kept + added, slack: 2e-7 * kept.abs() }.rounded(F32)
        })
    }
}
