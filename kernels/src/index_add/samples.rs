//! Problems that between them reach every form of these kernels.

use cutwater_core::{DType::*, Result};

use super::{plan::Level, sorting::RanksKernel};
use crate::sample::{HUGE, Sample, dense};

pub(crate) fn all() -> Result<Vec<Sample>> {
    let embedding = Level::first(&dense(BF16, &[4, 99, 64])?, 0, &dense(F32, &[500, 64])?);
    let levels = [
        embedding.next(),
        Some(embedding),
        Some(Level::first(&dense(F64, &[3, 9, 5])?, 1, &dense(F16, &[3, HUGE, 5])?)),
        Some(Level::first(&dense(I8, &[9, 16])?, 0, &dense(U16, &[HUGE * HUGE, 16])?)),
    ];
    let ranks = [(I8, U16, 1), (I64, U64, 3)]
        .map(|(integer, key, rank)| Sample::of(&RanksKernel { integer, key, rank }));
    Ok(levels.iter().flatten().map(|level| Sample::of(&level.kernel)).chain(ranks).collect())
}
