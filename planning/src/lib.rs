//! What cutwater's cuBLAS and cuDNN crates share: finding, tuning and caching the plan for a call,
//! and rearranging work that a library cannot take as it is.
//!
//! A *plan* is all that is decided once for a call with given layouts and options. [`run`]
//! describes a call as a [`Request`], and looks for its plan in a cache. If there is none, the
//! [`Operation`] offers plans to a [`Search`]. The first is taken or, with autotuning, they are
//! timed against each other in a *race*. The *place* of a tensor is its index among a call's inputs
//! or outputs.
//!
//! This is not public API. It changes without notice, and those crates depend on its exact version.
#![allow(missing_docs, reason = "for cutwater's own crates")]

mod cache;
mod defect;
mod epilogue;
mod full_gpu;
mod halves;
mod operation;
mod plans;
mod request;
mod search;
mod staging;
mod tuning;

pub use cutwater_core::internal::Settings;
pub use defect::{Defect, Platform};
pub use epilogue::{Epilogue, Sums, activated, broadcast_term};
pub use full_gpu::blame_full_gpu;
pub use halves::{Halves, Part, Region};
pub use operation::{Call, Operation};
pub use plans::{run, run_part};
pub use request::{Operand, Request};
pub use search::{LEAST_PART_BYTES, Search};
pub use staging::{Input, Staging};
