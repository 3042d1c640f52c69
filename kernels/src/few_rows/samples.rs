//! Between them these reach every form of these kernels.

use cutwater_core::{Activation, DType::*};

use super::code::{NormKernel, ProductKernel, Tiling};
use crate::{GgufType::*, packed::samples::INT8, sample::Sample};

/// Only GPUs with clusters are sure to have the tensor cores' instruction.
pub(crate) fn all(has_clusters: bool) -> Vec<Sample> {
    let band = if has_clusters { 8 } else { 1 };
    let tiling =
        Tiling { tiles: 1, span: 1, band, bands: 1, staged: 1, is_spread: false, most_warps: 8 };
    let plain = ProductKernel {
        element: BF16,
        format: None,
        gain: None,
        bias: BF16,
        residual: BF16,
        output: BF16,
        is_gated: false,
        activation: None,
        tiling,
        is_bulk: false,
    };
    let gated = ProductKernel {
        gain: Some(BF16),
        is_gated: true,
        activation: Some(Activation::Silu),
        tiling: Tiling { tiles: 2, ..tiling },
        ..plain
    };
    let mut all = vec![
        Sample::of(&NormKernel { element: F16, gain: F32 }),
        Sample::of(&gated),
        Sample::of(&ProductKernel {
            element: F16,
            format: Some(Q4_K.format()),
            output: F32,
            ..plain
        }),
        Sample::of(&ProductKernel {
            format: Some(INT8),
            tiling: Tiling { staged: 0, ..tiling },
            ..plain
        }),
    ];
    if has_clusters {
        let tiling = Tiling { bands: 2, staged: 0, ..gated.tiling };
        all.push(Sample::of(&ProductKernel { gain: None, tiling, is_bulk: true, ..gated }));
        for (kind, tiles) in [(Q4_K, 2), (Q6_K, 1)] {
            let tiling = Tiling { tiles, span: 4 / tiles, is_spread: true, ..plain.tiling };
            all.push(Sample::of(&ProductKernel { format: Some(kind.format()), tiling, ..plain }));
        }
    }
    all
}
