//! Kernels that run at the speed of the GPU's memory, behind safe functions.
//!
//! ```no_run
//! use cutwater_kernels::{Expr, eval_map, eval_softmax};
//!
//! let stream = cutwater_core::Device::new(0)?.stream()?;
//! let logits = stream.upload_tensor(&[1.0f32, 2.0, 3.0, 0.0, 0.0, 0.0], &[2, 3])?;
//! let scaled = eval_map(&stream, Expr::<f32>::from(&logits) / 0.7)?;
//! let chances = eval_softmax(&stream, &scaled)?;
//! println!("{}", stream.format_tensor(&chances)?);
//! # Ok::<(), cutwater_core::Error>(())
//! ```
//!
//! A name with `eval` returns a new tensor. The same name without it, or with `run` in its place,
//! writes into one of yours.
//!
//! Any size, strides and alignment work, on any stream and inside a graph capture. A kernel is
//! compiled at its first use, or read from the disk cache, and stays loaded. It needs NVRTC, but no
//! CUDA headers. Sizes are arguments, so one kernel serves many.

mod activation;
mod add;
mod attention;
mod catalogue;
mod concat;
mod cross_entropy;
mod expr;
mod fallback;
mod few_rows;
mod gather;
mod hardware;
mod index_add;
#[doc(hidden)]
pub mod internal;
mod lines;
mod map;
mod norm_gradients;
mod optimizer;
mod packed;
mod pad;
mod pool;
mod random;
mod recent;
mod reduce;
mod rotary;
mod rows;
mod sample;
mod sampling;
mod scan;
mod sequences;
mod sort;
mod temporary;
mod tensor;
mod variant;
mod walk;
mod window;

pub use add::add;
pub use attention::CachedAttention;
pub use concat::{concat, eval_concat};
pub use cross_entropy::CrossEntropy;
pub use expr::{AnyExpr, Expr, Float, Integer, Number, Value};
pub use few_rows::Weights;
pub use gather::{
    eval_gather, eval_index_copy, eval_index_select, eval_scatter, eval_take_along_axis, gather,
    index_copy, index_select, scatter, take_along_axis,
};
pub use index_add::{IndexAdd, eval_index_add, index_add};
pub use map::{copy, eval_copy, eval_map, eval_map_many, map, map_many};
pub use norm_gradients::NormGradients;
pub use optimizer::{AdamW, Parameter, Sgd};
pub use packed::{GgufType, PackedWeights};
pub use pool::Pooling;
pub use random::{Generator, draw::Draw, dropout::Dropout};
pub use reduce::{Reduction, eval_map_reduce, eval_reduce, map_reduce, reduce};
pub use rotary::Rotary;
pub use rows::{
    Norm, eval_log_softmax, eval_log_softmax_gradient, eval_softmax, eval_softmax_gradient,
    log_softmax, log_softmax_gradient, log_softmax_in_place, softmax, softmax_gradient,
    softmax_in_place,
};
pub use sampling::Sampler;
pub use scan::{cumsum, eval_cumsum};
pub use sort::Sort;
