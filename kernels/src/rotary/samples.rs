//! The forms of this kernel that differ in their code.

use cutwater_core::DType::*;

use super::{Pass, RotaryKernel};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let sample = |(pass, element, position, frequency, len)| {
        Sample::of(&RotaryKernel { pass, element, position, frequency, len })
    };
    [(Pass::Forward, BF16, I32, F32, 8), (Pass::Backward, F32, U64, F64, 1)].map(sample).into()
}
