//! Problems that between them reach every form of these kernels.

use cutwater_core::{DType::*, Result};

use super::{
    launch::{self, RowKernel, Statistic::*},
    operands::Problem,
    plan::Room,
    softmax_gradient::{self, SoftmaxGradientKernel},
};
use crate::sample::{HUGE, Sample, dense};

pub(crate) fn all(has_clusters: bool) -> Result<Vec<Sample>> {
    let room = Room { has_clusters, shared_bytes: 48 << 10 };
    let mut programs = Vec::new();
    for (statistic, dtype, shape, residual, is_training) in [
        (Softmax, BF16, [9, 256], None, false),
        (Softmax, F32, [HUGE, 131_072], None, false),
        (LogSoftmax, F16, [9, 50_257], None, false),
        (LayerNorm, F16, [9, 77], Some(F16), false),
        (LayerNorm, BF16, [9, 4096], None, false),
        (LayerNorm, BF16, [9, 768], Some(F32), true),
        (RmsNorm, F32, [9, HUGE + 1], Some(F32), true),
    ] {
        let (tensor, vector) = (dense(dtype, &shape)?, dense(BF16, &shape[1..])?);
        let residual = residual.map(|dtype| dense(dtype, &shape)).transpose()?;
        let updates_residual = statistic == RmsNorm;
        let placements = [
            Some(tensor),
            (statistic != LogSoftmax).then_some(tensor),
            residual,
            matches!(statistic, LayerNorm | RmsNorm).then_some(vector),
            (statistic == LayerNorm).then_some(vector),
            residual.filter(|_| is_training && !updates_residual),
            is_training.then_some(dense(F32, &[shape[0], 2])?),
        ];
        let passes = launch::plan(&Problem::new(launch::ROLES, placements), room).passes;
        programs.push(Sample::of(&RowKernel { statistic, updates_residual, passes }));
    }
    for (is_log, dtype, shape) in [(false, BF16, [9, 256]), (true, F32, [HUGE, HUGE + 1])] {
        let [own, upstream] = [Some(dense(dtype, &shape)?), Some(dense(BF16, &shape)?)];
        let problem = Problem::new(softmax_gradient::ROLES, [own, own, upstream]);
        let passes = softmax_gradient::plan(&problem, room).passes;
        programs.push(Sample::of(&SoftmaxGradientKernel { is_log, passes }));
    }
    Ok(programs)
}
