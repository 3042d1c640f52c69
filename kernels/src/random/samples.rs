//! Problems that between them reach every form of these kernels.

use cutwater_core::DType::*;

use super::{RandomKernel, draw::DrawKernel};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let forms = [(F32, true, 4), (F16, false, 1), (BF16, false, 8)];
    let draws = forms
        .map(|(dtype, is_normal, align)| Sample::of(&RandomKernel { dtype, is_normal, align }));
    draws.into_iter().chain([Sample::of(&DrawKernel)]).collect()
}
