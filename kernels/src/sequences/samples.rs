//! Problems that between them reach every form of this kernel.

use cutwater_core::DType::*;

use super::BoundKernel;
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    [I32, U64].map(|start| Sample::of(&BoundKernel { start })).into()
}
