//! Problems that between them reach every form of these kernels.

use cutwater_core::DType::*;

use super::{
    Unknown,
    attention::{self, AttentionKernel},
    convolution::ConvolutionKernel,
    product::ProductKernel,
};
use crate::sample::Sample;

pub(crate) fn all() -> Vec<Sample> {
    vec![
        Sample::of(&ProductKernel { factors: [F8E4M3, F8E5M2], sum: F32 }),
        Sample::of(&ProductKernel { factors: [I8; 2], sum: I32 }),
        Sample::of(&ConvolutionKernel { element: BF16, unknown: Unknown::X }),
        Sample::of(&ConvolutionKernel { element: F16, unknown: Unknown::Filter }),
        Sample::of(&AttentionKernel {
            element: F16,
            result: attention::OUTPUT,
            slabs: 1,
            has_dropout: false,
        }),
        Sample::of(&AttentionKernel {
            element: BF16,
            result: attention::KEYS,
            slabs: 1,
            has_dropout: true,
        }),
    ]
}
