//! Checks the tensors of a softmax or a norm, and launches the kernel.
#![allow(unsafe_code)]

use cutwater_core::{DType, Layout, Result, Stream, Tensor, TensorMut, error, internal};

use super::{
    operands::{Operand, Problem, Role, Roles, row_len, with_dense_rows},
    plan::{self, Needs, Passes, Plan, Room},
};
use crate::{
    Expr, map,
    tensor::{check_dtype, check_float, check_shape},
    variant::{Files, Variant, files},
};

/// The structs of `statistics.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statistic {
    Softmax,
    LogSoftmax,
    LayerNorm,
    RmsNorm,
}

/// What is done to each row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowOperation<'a> {
    pub(crate) statistic: Statistic,
    pub(super) epsilon: f32,
    pub(crate) weight: Option<&'a Tensor<'a>>,
    pub(crate) bias: Option<&'a Tensor<'a>>,
}

/// The tensors that a call of a norm may have, besides its input and its output.
pub(super) struct Extras<'a> {
    pub(super) residual: Operand<'a>,
    pub(super) sum: Operand<'a>,
    pub(super) statistics: Operand<'a>,
}

impl<'a> Extras<'a> {
    pub(super) const NONE: Self =
        Self { residual: Operand::Absent, sum: Operand::Absent, statistics: Operand::Absent };

    pub(super) fn adding(residual: Operand<'a>) -> Self {
        Self { residual, ..Self::NONE }
    }

    fn check(&self, input: &Layout) -> Result<()> {
        if let Some(residual) = self.residual.layout() {
            if ![input.dtype(), DType::F32].contains(&residual.dtype()) {
                return Err(error!(
                    Unsupported,
                    "the residual is {residual}, but must be f32 or have the input's type, {}; \
                     `copy` converts",
                    input.dtype()
                ));
            }
            check_shape("the residual", residual, input.shape())?;
            if let Some(sum) = self.sum.layout() {
                check_dtype("the sum", sum, residual.dtype())?;
                check_shape("the sum", sum, input.shape())?;
            }
        }
        self.statistics.layout().map_or(Ok(()), |statistics| check_statistics(statistics, input))
    }
}

/// The layout of new statistics.
pub(super) fn statistics_of(input: &Layout) -> Result<Layout> {
    row_len("the input", input)?;
    Layout::contiguous(DType::F32, &[&input.shape()[..input.shape().len() - 1], &[2]].concat())
}

pub(crate) fn check_statistics(statistics: &Layout, input: &Layout) -> Result<()> {
    check_dtype("the statistics' tensor", statistics, DType::F32)?;
    check_shape("the statistics' tensor", statistics, statistics_of(input)?.shape())
}

pub(super) const ROLES: &Roles<7> = &[
    ("Output", Role::Rows),
    ("Input", Role::Rows),
    ("Residual", Role::Rows),
    ("Weight", Role::Vector),
    ("Bias", Role::Vector),
    ("Sum", Role::Rows),
    ("Saved", Role::PerRow),
];

impl RowOperation<'_> {
    pub(super) fn new(statistic: Statistic, epsilon: f32) -> Self {
        Self { statistic, epsilon, weight: None, bias: None }
    }

    /// With no `input`, the output's previous contents are the input.
    pub(super) fn run(
        &self,
        stream: &Stream,
        input: Option<&Tensor<'_>>,
        output: &mut TensorMut<'_>,
        extras: Extras<'_>,
    ) -> Result<()> {
        let input_layout = input.map_or(output.layout(), Tensor::layout);
        self.check(input_layout)?;
        check_float("the output", output.layout())?;
        check_shape("the output", output.layout(), input_layout.shape())?;
        extras.check(input_layout)?;
        internal::check_device(stream, output.memory().device())?;
        let Extras { residual, sum, mut statistics } = extras;
        if output.layout().extent() == 0 {
            return match &mut statistics {
                Operand::Written(statistics) => map(stream, Expr::from(f32::NAN), statistics),
                _ => Ok(()),
            };
        }

        let updates_residual = matches!(residual, Operand::Updated(_));
        let output =
            if input.is_some() { Operand::written(output) } else { Operand::updated(output) };
        let [input, weight, bias] = [input, self.weight, self.bias].map(Operand::read);
        let operands = [output, input, residual, weight, bias, sum, statistics];
        with_dense_rows(stream, ROLES, operands, |problem, operands| {
            let device = stream.device();
            let Plan { passes, grid, staged } = plan(problem, Room::of(&device)?);
            let kernel = RowKernel { statistic: self.statistic, updates_residual, passes };
            let mut arguments = problem.arguments(operands);
            arguments.push(staged).push(1.0 / problem.row_len() as f32).push(self.epsilon);
            // SAFETY: the kernel reaches the elements of each dense row, which the tensors were
            // checked to hold. One thread reads and writes each, and no two of a written tensor
            // share memory.
            unsafe { stream.launch(kernel.kernel(&device)?, grid, arguments) }
        })
    }

    /// Refuses an input that the weight or the bias does not suit, and returns its rows' length.
    pub(crate) fn check(&self, input: &Layout) -> Result<usize> {
        let len = row_len("the input", input)?;
        for (role, vector) in [("the weight", self.weight), ("the bias", self.bias)] {
            if let Some(vector) = vector {
                check_float(role, vector.layout())?;
                check_shape(role, vector.layout(), &[len])?;
            }
        }
        Ok(len)
    }
}

/// Between the passes a row waits in its residual's type, or else in its own.
pub(super) fn plan(problem: &Problem<7>, room: Room) -> Plan<7> {
    let [output, input, residual, ..] = problem.sizes();
    let kept_bytes = residual.max(if input > 0 { input } else { output });
    plan::plan(problem, Needs { kept_bytes, widens_full_blocks: true }, room)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RowKernel {
    pub(super) statistic: Statistic,
    pub(super) updates_residual: bool,
    pub(super) passes: Passes<7>,
}

impl Variant for RowKernel {
    const FILES: Files = files![
        "rows" / "operands.cuh",
        "rows" / "passes.cuh",
        "rows" / "rows.cu",
        "rows" / "statistics.cuh",
        "rows" / "team.cuh"
    ];

    fn source(&self) -> String {
        let Self { statistic, updates_residual, passes } = self;
        format!(
            "#include \"statistics.cuh\"\n\
             using Statistic = {statistic:?};\n\
             constexpr bool UPDATES_RESIDUAL = {updates_residual};\n\
             {}\
             #include \"rows.cu\"\n",
            passes.source(ROLES),
        )
    }
}
