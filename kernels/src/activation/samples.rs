//! Problems that between them reach every form of these kernels.

use cutwater_core::DType::*;

use super::{GradientKernel, product::ProductKernel};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let product = |element, function: &str, is_backward| {
        let (function, is_right_by_rows) = (function.into(), is_backward);
        Sample::of(&ProductKernel { element, function, is_backward, is_right_by_rows })
    };
    vec![
        Sample::of(&GradientKernel { element: BF16, function: "gelu_tanh_gradient" }),
        Sample::of(&GradientKernel { element: F32, function: "gelu_gradient" }),
        product(F16, "silu", false),
        product(BF16, "gelu_tanh_gradient", true),
    ]
}
