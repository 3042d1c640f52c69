//! One form of a kernel, made without a GPU so that tests can compile it.

use cutwater_core::{DType, Layout, Result};
use cutwater_nvrtc::{Program, Target};

use crate::{
    tensor::Placement,
    variant::{Files, Variant},
};

/// A size that, with another, takes a tensor past 32-bit indices.
pub(crate) const HUGE: usize = 1 << 20;

/// A kernel as it is compiled for some problem.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The text that picks this form, and includes the kernel's file.
    pub source: String,
    /// The files that it may include, besides those that all kernels share.
    pub files: Files,
    /// All of it, ready to compile.
    pub program: Program,
    /// Set if it compiles for only one target.
    pub target: Option<Target>,
}

impl Sample {
    pub(crate) fn of<V: Variant>(variant: &V) -> Self {
        Self {
            source: variant.source(),
            files: V::FILES,
            program: variant.program(),
            target: V::TARGET,
        }
    }
}

pub(crate) fn dense(dtype: DType, shape: &[usize]) -> Result<Placement> {
    Ok(Placement { layout: Layout::contiguous(dtype, shape)?, start: 0 })
}

pub(crate) fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Placement> {
    Ok(Placement { layout: Layout::strided(dtype, shape, strides)?, start: 0 })
}
