//! A GPT-2, its gradients, and what it takes to train it on a file.
#![allow(missing_docs, missing_debug_implementations, reason = "an example, not a library")]

pub mod checkpoint;
pub mod corpus;
pub mod model;
pub mod program;
pub mod ranks;
pub mod shape;
pub mod state;
pub mod trainer;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
