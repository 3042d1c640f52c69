//! What the crates for planning, cuBLAS and cuDNN build on, and the kernels for tests to compile.
//! Not public API: it changes without notice, and those crates depend on this one's exact version.
#![allow(missing_docs, reason = "hidden, and for cutwater's own crates")]

use cutwater_core::Result;
use cutwater_loader::Library;

pub use crate::{
    activation::{ActivatedProduct, apply_activation_gradient},
    add::sample as add_sample,
    attention::{
        batch::check_scores,
        whole::{Bound, WholeAttention},
    },
    catalogue::samples,
    fallback::{FallbackAttention, FallbackConvolution, Unknown, fallback_product},
    few_rows::{Addend, Factor, FewRows, FewRowsProblem},
    map::samples::long_maps,
    packed::dequantize_rows,
    pad::pad,
    random::draw::seed_and_offset,
    sample::Sample,
    sequences::{BoundedSequences, Packing},
    tensor::{MOST_ELEMENTS, byte_len, check_dtype, check_float, check_shape, count, is_dense},
    window::{Slide, Window},
};

/// Fails where kernels cannot be compiled, so that a plan which needs them is passed over.
pub fn require_kernels() -> Result<()> {
    Ok(cutwater_loader::load(Library::Nvrtc).map(drop)?)
}
