//! What the cuBLAS and cuDNN crates build on. Not public API: it changes without notice, and those
//! crates depend on this one's exact version.
#![allow(missing_docs, reason = "hidden, and for cutwater's own crates")]

mod epilogue;
mod staging;

use cutwater_core::Result;
use cutwater_loader::Library;
pub use epilogue::{Epilogue, Sums, broadcast_term};
pub use staging::{Input, Staging};

pub use crate::{
    tensor::{check_dtype, check_float, check_shape},
    window::{Slide, Window},
};

/// Fails where kernels cannot be compiled, so that a plan which needs them is passed over.
pub fn require_kernels() -> Result<()> {
    Ok(cutwater_loader::load(Library::Nvrtc).map(drop)?)
}
