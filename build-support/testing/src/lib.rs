//! Support for cutwater's own tests and benchmarks.

mod executor;
mod expected;
mod harness;
mod host;
mod mask;
mod numbers;
pub mod reference;
pub mod sample;

pub use cutwater_core as core;
pub use cutwater_loader::{Library, Version};
pub use executor::block_on;
pub use expected::{Expected, activation_slope};
pub use harness::{Need, Outcome, Suite, assert_refused};
pub use host::{HostTensor, decode, index_of, indices, round_to, some_indices};
pub use mask::observe_dropout;
pub use numbers::{Float, random, random_indices};
