//! Problems that between them reach every form of this kernel.

use cutwater_core::DType::*;

use super::GradientKernel;
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let forms = [(BF16, "gelu_tanh_gradient"), (F32, "gelu_gradient")];
    forms.map(|(element, function)| Sample::of(&GradientKernel { element, function })).into()
}
