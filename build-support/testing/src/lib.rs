//! Support for cutwater's own tests and benchmarks.

mod harness;
mod numbers;
mod on_gpu;
pub mod reference;

pub use cutwater_loader::Library;
pub use harness::{Need, Outcome, Suite, assert_refused};
pub use numbers::{Expected, Float, random, random_indices};
pub use on_gpu::check_on_gpu;
