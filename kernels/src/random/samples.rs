//! Problems that between them reach every form of these kernels.

use cutwater_core::DType::*;

use super::{RandomKernel, draw::DrawKernel, dropout::DropoutKernel};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let forms = [(F32, true, 4), (F16, false, 1), (BF16, false, 8)];
    let draws = forms
        .map(|(dtype, is_normal, align)| Sample::of(&RandomKernel { dtype, is_normal, align }));
    let dropouts = [(Some(BF16), None, BF16, 8, 8), (None, Some(F32), F16, 4, 1)].map(
        |(input, residual, output, len, align)| {
            Sample::of(&DropoutKernel { input, residual, output, len, align })
        },
    );
    draws.into_iter().chain(dropouts).chain([Sample::of(&DrawKernel)]).collect()
}
