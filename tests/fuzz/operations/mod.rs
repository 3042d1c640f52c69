//! The operations under test. Each file draws its cases, runs them and knows their results.

pub(crate) mod attention;
pub(crate) mod convolution;
mod cross_entropy;
mod fft;
mod gather;
pub(crate) mod gemm;
mod gemm_gradients;
mod index_add;
mod indexing;
mod linear;
mod map;
mod optimizers;
mod order;
mod packed;
mod pooling;
mod random;
mod reduce;
mod row_gradients;
mod rows;
mod serving;

use cutwater_testing::Library;

use crate::{case::Case, draw::Draw};

pub(crate) const KINDS: &[&[Kind]] = &[
    gemm::KINDS,
    gemm_gradients::KINDS,
    linear::KINDS,
    packed::KINDS,
    convolution::KINDS,
    attention::KINDS,
    serving::KINDS,
    fft::KINDS,
    map::KINDS,
    reduce::KINDS,
    rows::KINDS,
    row_gradients::KINDS,
    cross_entropy::KINDS,
    pooling::KINDS,
    gather::KINDS,
    indexing::KINDS,
    index_add::KINDS,
    optimizers::KINDS,
    order::KINDS,
    random::KINDS,
];

/// What has a row of its own in the report.
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    /// Its share of the time.
    pub(crate) weight: f64,
    /// Whether it takes `PlanOptions`.
    pub(crate) has_plans: bool,
    /// One that it needs and the others do not. It is left out where that is missing.
    pub(crate) optional_library: Option<Library>,
    /// A valid case in the operation's usual layouts, or `None` to be asked again.
    pub(crate) draw: fn(&mut Draw) -> Option<Case>,
}

impl Kind {
    const fn kernel(name: &'static str, weight: f64, draw: fn(&mut Draw) -> Option<Case>) -> Self {
        Self { name, weight, has_plans: false, optional_library: None, draw }
    }

    const fn planned(name: &'static str, weight: f64, draw: fn(&mut Draw) -> Option<Case>) -> Self {
        Self { has_plans: true, ..Self::kernel(name, weight, draw) }
    }
}
