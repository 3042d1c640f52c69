//! Cross-entropy and its gradient.

use std::collections::HashMap;

use cutwater::{DType::*, Result, TensorMut, kernels::CrossEntropy};
use cutwater_testing::{Expected, HostTensor, indices, reference, sample::FLOATS};

use super::{
    Kind,
    map::INTEGERS,
    rows::{row_of, shape_of_rows, values_of_rows},
};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] = &[Kind::kernel("cross-entropy", 1.5, draw)];

/// The most logits in a sum or a mean, all of which the host must go through.
const MOST_SUMMED: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduction {
    None,
    Sum,
    Mean,
}

#[derive(Debug)]
struct Loss {
    reduction: Reduction,
    exact: reference::CrossEntropy,
    scale: f32,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let (shape, dtype) = (shape_of_rows(draw), draw.pick(&FLOATS));
    let (&classes, outer) = shape.split_last()?;
    let reduction = draw.pick(&[Reduction::None, Reduction::Sum, Reduction::Mean, Reduction::Mean]);
    let reduction =
        if shape.iter().product::<usize>() <= MOST_SUMMED { reduction } else { Reduction::None };
    let exact = reference::CrossEntropy {
        ignored: draw.pick(&[-100, -100, 0]),
        smoothing: draw.pick(&[0.0, 0.0, 0.0, 0.1, 1.0]),
    };
    // Now and then past both ends.
    let half = classes as f64 / 2.0;
    let labels = Values::around(half, if draw.once_in(8) { half * 1.1 + 2.0 } else { half });
    let labels = Values { special: draw.once_in(2).then_some((exact.ignored as f64, 4)), ..labels };
    let (loss, logits) =
        (if reduction == Reduction::None { outer } else { &[] }, values_of_rows(draw, dtype));
    let mut operands = vec![
        Operand::input("labels", draw.pick(&INTEGERS), outer, labels),
        Operand::output("loss", draw.pick(&[F32, F32, F32, BF16]), loss),
    ];
    if draw.once_in(2) {
        operands.push(Operand::new("gradient", Role::Updated(logits), dtype, &shape));
    } else {
        operands.push(Operand::input("logits", dtype, &shape, logits));
        let gradient = Operand::output("gradient", draw.pick(&[dtype, dtype, F32, BF16]), &shape);
        operands.extend(draw.once_in(2).then_some(gradient));
    }
    let upstream = Operand::input("upstream", draw.pick(&FLOATS), loss, Values::UNIT);
    operands.extend(draw.once_in(4).then_some(upstream));
    Some(Case::new(
        Loss { reduction, exact, scale: draw.pick(&[1.0, 1.0, 0.125, 1024.0]) },
        operands,
    ))
}

impl Operation for Loss {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let loss = match self.reduction {
            Reduction::None => CrossEntropy::per_row(),
            Reduction::Sum => CrossEntropy::sum(),
            Reduction::Mean => CrossEntropy::mean(),
        };
        let loss = loss.ignore_index(self.exact.ignored).label_smoothing(self.exact.smoothing);
        let loss = inputs
            .get("upstream")
            .into_iter()
            .fold(loss.gradient_scale(self.scale), CrossEntropy::loss_gradient);
        let (labels, (result, gradient)) = (&inputs["labels"], outputs.split_at_mut(1));
        match (inputs.get("logits"), gradient) {
            (Some(logits), [gradient]) => {
                loss.run_with_gradient(stream, logits, labels, &mut result[0], gradient)
            }
            (Some(logits), _) => loss.run(stream, logits, labels, &mut result[0]),
            (None, logits) => {
                loss.run_with_gradient_in_place(stream, labels, &mut logits[0], &mut result[0])
            }
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let (logits, labels) =
            (hosts.get("logits").unwrap_or_else(|| &hosts["gradient"]), &hosts["labels"]);
        let counted =
            || indices(labels.shape()).filter(|row| self.exact.counts(labels.at(row))).count();
        let share = if self.reduction == Reduction::Mean { 1.0 / counted() as f64 } else { 1.0 };
        let solve = move |row: &[usize]| {
            let upstream = hosts.get("upstream").map_or(1.0, |upstream| upstream.at(row));
            self.exact.row(
                &row_of(logits, row),
                labels.at(row),
                f64::from(self.scale) * share * upstream,
            )
        };
        let mut rows = HashMap::new();
        Box::new(move |name, index| match (name, self.reduction) {
            ("loss", Reduction::None) => solve(index).0,
            ("loss", _) => {
                indices(labels.shape()).map(|row| solve(&row).0).sum::<Expected>().times(share)
            }
            _ => {
                let (row, class) = index.split_at(index.len() - 1);
                rows.entry(row.to_vec()).or_insert_with(|| solve(row).1)[class[0]]
            }
        })
    }
}
