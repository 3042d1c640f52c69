//! Problems that between them reach every form of these kernels.

use cutwater_core::DType::{self, *};

use super::kernels::{FactorsKernel, SquaresKernel, UpdateKernel};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    let update = |gradients: &[DType], moments, nesterov| {
        Sample::of(&UpdateKernel { gradients: gradients.into(), moments, nesterov })
    };
    vec![
        Sample::of(&SquaresKernel([F32][..].into())),
        Sample::of(&SquaresKernel([F16, BF16, F64, F8E4M3][..].into())),
        Sample::of(&FactorsKernel),
        update(&[F32], 2, false),
        update(&[BF16, F64], 1, true),
        update(&[F16, F8E5M2], 0, false),
    ]
}
