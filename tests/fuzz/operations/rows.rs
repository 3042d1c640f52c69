//! Softmax and the norms.

use std::collections::HashMap;

use cutwater::{
    DType::{self, *},
    Result, TensorMut,
    kernels::{Norm, log_softmax, log_softmax_in_place, softmax, softmax_in_place},
};
use cutwater_testing::{
    Expected, HostTensor,
    reference::{RowOperation, RowOperation::*},
    round_to,
    sample::FLOATS,
};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] = &[
    Kind::kernel("softmax", 1.0, |choices| draw(choices, false)),
    Kind::kernel("norm", 1.5, |choices| draw(choices, true)),
];

/// The name of a tensor that is both the input and the output.
const IN_PLACE: &str = "in place";

/// One to three axes, the last of them along the rows.
pub(super) fn shape_of_rows(draw: &mut Draw) -> Vec<usize> {
    let lengths =
        &[1, 2, 7, 33, 64, 77, 128, 768, 1000, 1024, 2056, 4096, 12_289, 50_257, 262_147][..];
    let [outer, rows, len] =
        draw.sizes([&[1, 1, 1, 2, 5], &[1, 2, 3, 8, 33, 200], lengths], &[0, 1]);
    let skipped = if outer == 1 { draw.pick(&[0, 1, 1 + usize::from(rows == 1)]) } else { 0 };
    [outer, rows, len][skipped..].to_vec()
}

pub(super) fn shape_of_statistics(shape: &[usize]) -> Vec<usize> {
    [&shape[..shape.len() - 1], &[2]].concat()
}

pub(super) fn values_of_rows(draw: &mut Draw, dtype: DType) -> Values {
    let huge = if dtype == F16 { 1e4 } else { 1e12 };
    let (centre, spread) = draw.pick(&[
        (0.0, 4.0),
        (0.0, 4.0),
        (0.0, 4.0),
        (0.0, 50.0),
        (0.0, 1e-4),
        (0.0, huge),
        (-100.0, 4.0),
        (1000.0, 8.0),
    ]);
    draw.with_specials(Values::around(centre, spread))
}

/// The elements along the last axis, at an index into the others.
pub(super) fn row_of(host: &HostTensor, row: &[usize]) -> Vec<f64> {
    let mut index = [row, &[0]].concat();
    let element = |column| {
        index[row.len()] = column;
        host.at(&index)
    };
    (0..host.shape()[row.len()]).map(element).collect()
}

fn draw(draw: &mut Draw, is_norm: bool) -> Option<Case> {
    let shape = &shape_of_rows(draw)[..];
    let (dtype, epsilon) = (draw.pick(&FLOATS), draw.pick(&[1e-5, 1e-6, 1.0]));
    let (values, len) = (values_of_rows(draw, dtype), shape[shape.len() - 1]);
    let mut operands = match draw.once_in(4) {
        true => vec![Operand::new(IN_PLACE, Role::Updated(values), dtype, shape)],
        false => vec![
            Operand::input("input", dtype, shape, values),
            Operand::output("output", draw.pick(&[dtype, dtype, dtype, F32, BF16]), shape),
        ],
    };
    if !is_norm {
        return Some(Case::new(
            Rows { operation: draw.pick(&[Softmax, LogSoftmax]), is_training: false },
            operands,
        ));
    }
    let vector_type = draw.pick(&[dtype, dtype, F32]);
    for name in ["weight", "bias"] {
        operands.extend(
            draw.once_in(2).then(|| Operand::input(name, vector_type, &[len], Values::UNIT)),
        );
    }
    let role = draw.pick(&[None, None, Some(Role::Input(values)), Some(Role::Updated(values))]);
    let wide = draw.pick(&[dtype, dtype, F32]);
    operands.extend(role.map(|role| Operand::new("residual", role, wide, shape)));
    let is_training = draw.once_in(2) && operands[0].name != IN_PLACE;
    if is_training {
        operands.extend(
            matches!(role, Some(Role::Input(_))).then(|| Operand::output("sum", wide, shape)),
        );
        operands.push(Operand::output("statistics", F32, &shape_of_statistics(shape)));
    }
    let operation = draw.pick(&[LayerNorm(epsilon), RmsNorm(epsilon)]);
    Some(Case::new(Rows { operation, is_training }, operands))
}

#[derive(Debug)]
struct Rows {
    operation: RowOperation,
    is_training: bool,
}

impl Operation for Rows {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let (input, (output, sum)) = (inputs.get("input"), outputs.split_at_mut(1));
        let output = &mut output[0];
        let norm = match (self.operation, input) {
            (Softmax, Some(input)) => return softmax(stream, input, output),
            (Softmax, None) => return softmax_in_place(stream, output),
            (LogSoftmax, Some(input)) => return log_softmax(stream, input, output),
            (LogSoftmax, None) => return log_softmax_in_place(stream, output),
            (LayerNorm(epsilon), _) => Norm::layer(epsilon),
            (RmsNorm(epsilon), _) => Norm::rms(epsilon),
        };
        let norm = inputs.get("weight").into_iter().fold(norm, Norm::weight);
        let norm = inputs.get("bias").into_iter().fold(norm, Norm::bias);
        match (input, sum, inputs.get("residual")) {
            (Some(input), [sum, saved], Some(residual)) => {
                norm.add_and_run_for_training(stream, input, residual, sum, output, saved)
            }
            (Some(input), [sum, saved], None) => {
                norm.accumulate_and_run_for_training(stream, input, sum, output, saved)
            }
            (Some(input), [saved], _) if self.is_training => {
                norm.run_for_training(stream, input, output, saved)
            }
            (Some(input), [sum], _) => norm.accumulate_and_run(stream, input, sum, output),
            (Some(input), _, Some(residual)) => norm.add_and_run(stream, input, residual, output),
            (Some(input), _, None) => norm.run(stream, input, output),
            (None, [sum], _) => norm.accumulate_and_run_in_place(stream, sum, output),
            (None, _, Some(residual)) => norm.add_and_run_in_place(stream, residual, output),
            (None, _, None) => norm.run_in_place(stream, output),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let input = hosts.get(IN_PLACE).unwrap_or_else(|| &hosts["input"]);
        let (residual, mut rows) = (hosts.get("residual"), HashMap::new());
        let sums = move |row: &[usize]| {
            let Some(residual) = residual else { return row_of(input, row) };
            let terms = row_of(input, row).into_iter().zip(row_of(residual, row));
            terms.map(|(a, b)| round_to(residual.layout.dtype(), a + b)).collect()
        };
        let solve = move |row: &[usize]| {
            let row = sums(row);
            let (mut results, top) =
                (self.operation.apply(&row), row.iter().copied().fold(f64::MIN, f64::max));
            if self.operation == Softmax {
                // The bound is for elements within 8 of the greatest. Rounding the distance costs more beyond.
                results
                    .iter_mut()
                    .zip(row)
                    .for_each(|(result, x)| result.1 *= ((top - x) / 8.0).clamp(1.0, 16.0));
            }
            results
        };
        Box::new(move |name, index| {
            let (row, column) = index.split_at(index.len() - 1);
            if let ("residual" | "sum", Some(residual)) = (name, residual) {
                return Expected::exactly(round_to(
                    residual.layout.dtype(),
                    input.at(index) + residual.at(index),
                ));
            } else if name == "statistics" {
                return self.operation.statistics(&sums(row))[column[0]];
            }
            let (value, slack) = rows.entry(row.to_vec()).or_insert_with(|| solve(row))[column[0]];
            let at = |name, absent| hosts.get(name).map_or(absent, |vector| vector.at(column));
            let scaled = Expected { value, slack }.times(at("weight", 1.0));
            Expected { value: scaled.value + at("bias", 0.0), ..scaled }.rounded(F32)
        })
    }
}
