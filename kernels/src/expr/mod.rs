//! Expressions over the elements of tensors, which maps and reductions compile into their kernels.
//!
//! `typed` and `functions` are what users build one with, out of the nodes of `node`. `formula`
//! flattens those into steps, `applied` binds the steps to tensors, and `operand` says how a kernel
//! reads each tensor.

mod applied;
mod formula;
mod functions;
mod node;
mod operand;
mod typed;

pub(crate) use applied::Applied;
pub(crate) use formula::Formula;
pub(crate) use functions::gradient_function;
pub(crate) use operand::{Member, Operand, Reach, Role};
pub use typed::{AnyExpr, Expr, Float, Integer, Number, Value};
