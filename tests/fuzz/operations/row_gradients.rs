//! The gradients of softmax and the norms.

use std::collections::HashMap;

use cutwater::{
    DType::*,
    Result, TensorMut,
    kernels::{Norm, NormGradients, log_softmax_gradient, softmax_gradient},
};
use cutwater_testing::{
    Expected, HostTensor, indices,
    reference::{self, NormRow},
    sample::FLOATS,
};

use super::{
    Kind,
    rows::{row_of, shape_of_rows, shape_of_statistics},
};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] = &[
    Kind::kernel("softmax-gradient", 0.7, draw_softmax),
    Kind::kernel("norm-gradients", 1.5, draw_norm),
];

/// The most rows that the host adds up for each element of a vector that it checks.
const MOST_SUMMED: usize = 1 << 18;

#[derive(Debug)]
struct SoftmaxGradient {
    is_log: bool,
}

fn draw_softmax(draw: &mut Draw) -> Option<Case> {
    let (shape, dtype, is_log) = (shape_of_rows(draw), draw.pick(&FLOATS), draw.once_in(2));
    let types = [(); 2].map(|()| draw.pick(&[dtype, dtype, dtype, F32, BF16]));
    let (len, middle) = (shape[shape.len() - 1], draw.pick(&[0.5, 1e-3]));
    let output = if is_log { Values::around(-8.0, 8.0) } else { Values::around(middle, middle) };
    let (output, upstream) = (draw.with_specials(output), draw.values(len, &[types[0], types[1]]));
    let operands = vec![
        Operand::input("output", dtype, &shape, output),
        Operand::input("upstream", types[0], &shape, upstream),
        Operand::output("gradient", types[1], &shape),
    ];
    Some(Case::new(SoftmaxGradient { is_log }, operands))
}

impl Operation for SoftmaxGradient {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let gradient = if self.is_log { log_softmax_gradient } else { softmax_gradient };
        gradient(stream, &inputs["output"], &inputs["upstream"], &mut outputs[0])
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let mut rows = HashMap::new();
        Box::new(move |_, index| {
            let (row, column) = index.split_at(index.len() - 1);
            rows.entry(row.to_vec()).or_insert_with(|| {
                let [output, upstream] =
                    ["output", "upstream"].map(|name| row_of(&hosts[name], row));
                reference::softmax_gradient(self.is_log, &output, &upstream)
            })[column[0]]
        })
    }
}

/// The outputs that a case may have after the input's gradient, in their order.
const OPTIONAL: [&str; 4] = ["copy", "weight's gradient", "bias's gradient", "column sums"];

#[derive(Debug)]
struct Gradients {
    is_centred: bool,
    is_in_place: bool,
    accumulates: bool,
    /// Which of [`OPTIONAL`] it has.
    has: [bool; 4],
}

fn draw_norm(draw: &mut Draw) -> Option<Case> {
    let (shape, narrow) = (shape_of_rows(draw), draw.pick(&FLOATS));
    let (wide, vector_type) = (draw.pick(&[narrow, narrow, F32]), draw.pick(&[narrow, F32]));
    let (&len, outer) = shape.split_last()?;
    let (rows, addend) = (outer.iter().product::<usize>(), draw.pick(&[0, 1, 2, 2]));
    let affordable = [true, rows <= MOST_SUMMED, rows <= MOST_SUMMED, rows * len <= MOST_SUMMED];
    let gradients = Gradients {
        is_centred: draw.once_in(2),
        is_in_place: addend == 2,
        accumulates: draw.once_in(3),
        has: affordable.map(|is_affordable| draw.once_in(2) && is_affordable),
    };

    // The gradients are defined for any statistics, so these need not be the input's.
    let (input, statistics) = draw.pick(&[
        (Values::around(0.5, 2.0), Values::around(0.5, 0.25)),
        (Values::around(0.0, 1e4), Values::around(1e-4, 5e-5)),
        (Values::around(20.0, 0.1), Values::around(20.0, 0.1)),
    ]);
    let upstream = draw.values(rows.max(len), &[narrow]);
    let written = |is_read| if is_read { Role::Updated(upstream) } else { Role::Output };
    let mut operands = vec![
        Operand::input("input", wide, &shape, input),
        Operand::input("statistics", F32, &shape_of_statistics(&shape), statistics),
        Operand::input("upstream", narrow, &shape, draw.with_specials(upstream)),
        Operand::new("gradient", written(gradients.is_in_place), wide, &shape),
    ];
    operands.extend((addend == 1).then(|| Operand::input("residual", wide, &shape, upstream)));
    operands.extend(
        (!draw.once_in(4)).then(|| Operand::input("weight", vector_type, &[len], Values::UNIT)),
    );
    for (name, _) in OPTIONAL.into_iter().zip(gradients.has).filter(|&(_, has)| has) {
        operands.push(match name {
            "copy" => Operand::output(name, BF16, &shape),
            _ => Operand::new(name, written(gradients.accumulates), vector_type, &[len]),
        });
    }
    Some(Case::new(gradients, operands))
}

impl Operation for Gradients {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let (gradient, optional) = outputs.split_at_mut(1);
        let mut into = match inputs.get("residual") {
            Some(residual) => NormGradients::with_residual(residual, &mut gradient[0]),
            None if self.is_in_place => NormGradients::added_to(&mut gradient[0]),
            None => NormGradients::new(&mut gradient[0]),
        };
        let setters = [
            NormGradients::copy,
            NormGradients::weight,
            NormGradients::bias,
            NormGradients::column_sums,
        ];
        for ((set, _), tensor) in
            setters.into_iter().zip(self.has).filter(|&(_, has)| has).zip(optional)
        {
            into = set(into, tensor);
        }
        let norm = if self.is_centred { Norm::layer(0.0) } else { Norm::rms(0.0) };
        let norm = inputs.get("weight").into_iter().fold(norm, Norm::weight);
        let saved = [&inputs["input"], &inputs["statistics"]];
        norm.gradients(stream, saved, &inputs["upstream"], into.accumulate(self.accumulates))
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let (input, upstream, mut rows) = (&hosts["input"], &hosts["upstream"], HashMap::new());
        let addend = hosts.get(if self.is_in_place { "gradient" } else { "residual" });
        let saved = move |row: &[usize]| {
            let both = row_of(&hosts["statistics"], row);
            NormRow { mean: self.is_centred.then_some(both[0]), scale: both[1] }
        };
        let mut gradient = move |index: &[usize]| {
            let (row, column) = index.split_at(index.len() - 1);
            let own = rows.entry(row.to_vec()).or_insert_with(|| {
                let weight =
                    |column| hosts.get("weight").map_or(1.0, |weight| weight.at(&[column]));
                let upstream = row_of(upstream, row).into_iter().enumerate();
                let weighted: Vec<_> = upstream.map(|(column, dy)| dy * weight(column)).collect();
                saved(row).gradient(&row_of(input, row), &weighted)
            });
            own[column[0]].plus(addend.map_or(0.0, |addend| addend.at(index)))
        };
        Box::new(move |name, index| {
            let outer = &input.shape()[..input.shape().len() - 1];
            let column = indices(outer).map(|row| [&row, index].concat());
            let normalised = |at: &[usize]| saved(&at[..outer.len()]).normalised(input.at(at));
            let sum: Expected = match name {
                "gradient" | "copy" => return gradient(index),
                "weight's gradient" => {
                    column.map(|at| upstream.at(&at) * normalised(&at)).collect()
                }
                "bias's gradient" => column.map(|at| upstream.at(&at)).collect(),
                _ => column.map(|at| gradient(&at)).sum(),
            };
            sum.plus(if self.accumulates { hosts[name].at(index) } else { 0.0 })
        })
    }
}
