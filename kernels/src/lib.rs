//! Tuned kernels behind safe functions.
//!
//! A kernel is compiled for the GPU at its first use there, and needs no CUDA headers.

mod add;
mod source;

pub use add::add;
