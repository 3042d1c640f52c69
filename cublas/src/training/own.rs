//! Which products for training our own kernel takes.

use cutwater_core::Device;
use cutwater_kernels::internal::ActivatedProduct;
use cutwater_planning::{Operand, Request};

use super::operation::{Extra, PRE_ACTIVATION, Training};
use crate::{
    problem::{A, B, BIAS, Problem, SCALES},
    route::WIDE,
};

pub(super) fn product(
    request: &Request<Training>,
    problem: &Problem,
    device: &Device,
) -> Option<ActivatedProduct> {
    let Request { operation: Training { product, extra }, inputs, outputs, .. } = request;
    let (activation, is_backward, kept) = match *extra {
        Extra::PreActivation => (product.activation?, false, outputs[1]),
        Extra::ActivationGradient(activation) => (activation, true, inputs[PRE_ACTIVATION]?),
        Extra::BiasGradient => return None,
    };
    let (output, [left, right]) = (problem.output, problem.factors);
    let is_row = |Operand { layout, .. }: Operand| {
        layout.dtype() == problem.dtype() && layout.strides() == [0, 1]
    };
    let operands = [left, right, output, kept].into_iter().chain(problem.inputs[BIAS]);
    // The bias's gradient is summed along the caller's last axis, so that must be all of n.
    let suits = problem.order == [A, B]
        && outputs[0].layout.shape().last() == Some(&problem.sizes()[1])
        && !product.adds
        && kept.layout == outputs[0].layout
        && problem.inputs[BIAS].is_none_or(is_row)
        && problem.inputs[SCALES[0]..].iter().all(Option::is_none)
        && operands.map(|operand| operand.alignment).min() >= Some(WIDE);
    let layouts = [left, right, output].map(|operand| operand.layout);
    suits.then(|| ActivatedProduct::new(device, activation, is_backward, layouts))?
}
