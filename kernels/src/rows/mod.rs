//! Softmax and the norms, which each need a statistic of a whole row, and what all kernels that
//! work on rows share.

mod launch;
mod norm;
pub(crate) mod operands;
pub(crate) mod plan;
pub(crate) mod samples;
mod softmax;
mod softmax_gradient;

pub(crate) use launch::{Statistic, check_statistics};
pub use norm::Norm;
pub use softmax::{
    eval_log_softmax, eval_softmax, log_softmax, log_softmax_in_place, softmax, softmax_in_place,
};
pub use softmax_gradient::{
    eval_log_softmax_gradient, eval_softmax_gradient, log_softmax_gradient, softmax_gradient,
};
