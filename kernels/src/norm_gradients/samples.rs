//! Problems that between them reach every form of these kernels.

use cutwater_core::{DType::*, Result};

use super::{
    finish::FinishKernel,
    plan::{ROLES, Room, Wanted, plan},
};
use crate::{
    rows::operands::Problem,
    sample::{HUGE, Sample, dense},
};

pub(crate) fn all() -> Result<Vec<Sample>> {
    // A kernel that fetches ahead compiles for any GPU, though only later ones are given it.
    let room = Room { multiprocessors: 132, shared_bytes: 227 << 10, copies_async: true };
    let mut programs =
        vec![Sample::of(&FinishKernel { dtypes: [F32, BF16, F16], accumulates: true })];
    for (dtype, shape, is_centred, is_in_place, sums) in [
        (BF16, [9, 768], true, true, [true; 3]),
        (F32, [9, 4096], true, true, [true; 3]),
        (F16, [9, 77], false, false, [false; 3]),
        (BF16, [HUGE, HUGE], false, false, [true, false, false]),
    ] {
        let (own, narrow) = (Some(dense(dtype, &shape)?), Some(dense(BF16, &shape)?));
        let (residual, copy) = (own.filter(|_| dtype == F16), narrow.filter(|_| dtype == F32));
        let weight = sums[0].then_some(dense(dtype, &shape[1..])?);
        let placements =
            [own, own, narrow, residual, copy, weight, Some(dense(F32, &[shape[0], 2])?)];
        let wanted = Wanted { is_centred, is_in_place, sums };
        let kernel = plan(&Problem::new(ROLES, placements), wanted, room).kernel;
        programs.push(Sample::of(&kernel));
        programs.extend(kernel.gathering().as_ref().map(Sample::of));
    }
    Ok(programs)
}
