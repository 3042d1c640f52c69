//! Lets another crate take part in each replay of a graph that holds its work.

use std::any::Any;

use crate::{Result, Stream, sys::CUstream};

/// Launches the graph when called. It comes with the raw stream.
pub type Launch<'a> = (&'a dyn Fn() -> Result<()>, CUstream);

/// What a replay runs in its turn, under its locks and after its fences. It is to launch the graph,
/// and may record events on the raw stream, but must not use a [`Stream`] or wait for the GPU.
pub type InTurn<'a> = &'a dyn Fn(Launch<'_>) -> Result<()>;

/// A value that a graph keeps, and that its replays go through. It is dropped after the driver's
/// graph has been destroyed.
pub trait Escort: Any + Send + Sync {
    /// Called in place of a replay, with no lock held, once `stream` is known to accept one. `queue`
    /// takes the replay's turn.
    fn replay(&self, stream: &Stream, queue: &dyn Fn(InTurn<'_>) -> Result<()>) -> Result<()>;
}
