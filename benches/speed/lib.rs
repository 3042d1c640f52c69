//! The work that `cargo bench` times, and that `benches/peers` times beside cudarc and PyTorch.
#![allow(missing_docs, missing_debug_implementations, reason = "only for those two programs")]

pub mod cases;
pub mod decode;
mod few_rows;
pub mod gradients;
pub mod order;
pub mod resnet;
pub mod serving;
pub mod streaming;
pub mod timing;
pub mod train;
pub mod updates;
pub mod work;
