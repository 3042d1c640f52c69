//! The gradients of softmax and of its logarithm.
#![allow(unsafe_code)]

use cutwater_core::{AsTensor, Result, Stream, Tensor, TensorBuf, TensorMut, internal};

use super::{
    operands::{Operand, Problem, Role, Roles, row_len, with_dense_rows},
    plan::{self, Needs, Passes, Plan, Room},
};
use crate::{
    temporary::eval_like,
    tensor::{check_float, check_shape},
    variant::{Files, Variant, files},
};

/// Queues the gradient of a [`softmax`](crate::softmax)'s input, from its output and that output's
/// gradient. The three have one shape, and each is f32, f16 or bf16.
#[doc(alias = "softmax_backward")]
pub fn softmax_gradient(
    stream: &Stream,
    output: &Tensor<'_>,
    output_gradient: &Tensor<'_>,
    input_gradient: &mut TensorMut<'_>,
) -> Result<()> {
    run(stream, false, output, output_gradient, input_gradient)
}

/// [`softmax_gradient`] into a new, contiguous tensor of the output's type.
pub fn eval_softmax_gradient(
    stream: &Stream,
    output: &dyn AsTensor,
    output_gradient: &dyn AsTensor,
) -> Result<TensorBuf> {
    eval_like(stream, output, |output, gradient| {
        softmax_gradient(stream, output, &output_gradient.as_input(), gradient)
    })
}

/// As [`softmax_gradient`], from the output of [`log_softmax`](crate::log_softmax).
#[doc(alias = "log_softmax_backward")]
pub fn log_softmax_gradient(
    stream: &Stream,
    output: &Tensor<'_>,
    output_gradient: &Tensor<'_>,
    input_gradient: &mut TensorMut<'_>,
) -> Result<()> {
    run(stream, true, output, output_gradient, input_gradient)
}

/// [`log_softmax_gradient`] into a new, contiguous tensor of the output's type.
pub fn eval_log_softmax_gradient(
    stream: &Stream,
    output: &dyn AsTensor,
    output_gradient: &dyn AsTensor,
) -> Result<TensorBuf> {
    eval_like(stream, output, |output, gradient| {
        log_softmax_gradient(stream, output, &output_gradient.as_input(), gradient)
    })
}

pub(super) const ROLES: &Roles<3> =
    &[("Gradient", Role::Rows), ("Output", Role::Rows), ("Upstream", Role::Rows)];

fn run(
    stream: &Stream,
    is_log: bool,
    output: &Tensor<'_>,
    upstream: &Tensor<'_>,
    gradient: &mut TensorMut<'_>,
) -> Result<()> {
    row_len("the output", output.layout())?;
    for (role, layout) in
        [("the output's gradient", upstream.layout()), ("the input's gradient", gradient.layout())]
    {
        check_float(role, layout)?;
        check_shape(role, layout, output.layout().shape())?;
    }
    internal::check_device(stream, gradient.memory().device())?;
    if gradient.layout().extent() == 0 {
        return Ok(());
    }
    let operands = [
        Operand::written(gradient),
        Operand::Read(output.clone()),
        Operand::Read(upstream.clone()),
    ];
    with_dense_rows(stream, ROLES, operands, |problem, operands| {
        let device = stream.device();
        let Plan { passes, grid, staged } = plan(problem, Room::of(&device)?);
        let kernel = SoftmaxGradientKernel { is_log, passes }.kernel(&device)?;
        let mut arguments = problem.arguments(operands);
        arguments.push(staged);
        // SAFETY: the kernel reaches the elements of each dense row, which all three tensors were
        // checked to hold, and one thread writes each.
        unsafe { stream.launch(kernel, grid, arguments) }
    })
}

/// An element of both inputs waits between the passes.
pub(super) fn plan(problem: &Problem<3>, room: Room) -> Plan<3> {
    let [_, output, upstream] = problem.sizes();
    let kept_bytes = 2 * output.max(upstream);
    plan::plan(problem, Needs { kept_bytes, widens_full_blocks: true }, room)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SoftmaxGradientKernel {
    pub(super) is_log: bool,
    pub(super) passes: Passes<3>,
}

impl Variant for SoftmaxGradientKernel {
    const FILES: Files = files![
        "rows" / "operands.cuh",
        "rows" / "passes.cuh",
        "rows" / "softmax_gradient.cu",
        "rows" / "statistics.cuh",
        "rows" / "team.cuh"
    ];

    fn source(&self) -> String {
        format!(
            "constexpr bool IS_LOG = {};\n{}#include \"softmax_gradient.cu\"\n",
            self.is_log,
            self.passes.source(ROLES),
        )
    }
}
