//! Problems that between them reach every form of this kernel.

use cutwater_core::{DType::*, Result};

use super::kernel::{CrossEntropyKernel, ROLES, plan};
use crate::{
    rows::{operands::Problem, plan::Room},
    sample::{HUGE, Sample, dense},
};

pub(crate) fn all(has_clusters: bool) -> Result<Vec<Sample>> {
    let room = Room { has_clusters, shared_bytes: 48 << 10 };
    let sample = |(gradient, logit, label, shape, smooths): (_, _, _, [usize; 2], bool)| {
        let rows = |dtype: Option<_>| dtype.map(|dtype| dense(dtype, &shape)).transpose();
        let each = |dtype| dense(dtype, &[shape[0], 1]).map(Some);
        let upstream = each(F16)?.filter(|_| smooths);
        let placements = [rows(gradient)?, rows(logit)?, each(label)?, each(F32)?, upstream];
        let passes = plan(&Problem::new(ROLES, placements), room).passes;
        Ok(Sample::of(&CrossEntropyKernel { smooths, passes }))
    };
    [
        (Some(BF16), None, U32, [9, 50_257], false),
        (Some(F16), Some(F32), I64, [HUGE, HUGE], true),
        (None, Some(F16), U8, [9, 10], false),
    ]
    .into_iter()
    .map(sample)
    .collect()
}
