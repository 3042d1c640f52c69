//! Keeps conflicting work in order across streams. Two accesses *conflict* if they use the same
//! resource and at least one of them writes it.
//!
//! The words used here:
//!
//! - A *resource* is anything that queued work depends on: an allocation, a module, a plan.
//! - A *lane* is our record of one CUDA stream. It outlives the `Stream` handles to it.
//! - A *fence* makes one stream wait for another on the GPU: an event is recorded on the earlier
//!   stream, and the later one is told to wait for it.
//! - A *gate* is a resource's lock, for accesses that no Rust borrow keeps in order.
//! - A *turn* is a hold on a lane's lock, which keeps a graph's replay apart from other work.
//!
//! A write needs `&mut`, so the borrow checker lets the second of two conflicting calls start only
//! after the first has queued its work. The second call can therefore make the fence itself, when
//! it finds the conflict: an event recorded at that moment comes after the earlier work. While one
//! stream does all the work, no event is recorded.
//!
//! During a capture only its own `branches` are ordered. `recording` lists the resources that the
//! work uses, and each replay makes the fences for that whole list.

mod access;
mod arena;
mod branches;
mod enqueue;
mod escort;
mod lane;
mod mode;
mod open_captures;
pub(crate) mod recording;
mod resident;
mod resource;
mod submit;
mod temporary;
mod tracker;
mod usage;

pub use access::{Access, Accesses};
pub use enqueue::check_device;
pub use escort::{Escort, InTurn, Launch};
pub(crate) use lane::{Lane, Lanes, Lease, Queue};
pub(crate) use mode::Mode;
pub use mode::refuse_inside_submit;
pub(crate) use open_captures::{drop_after_all_work, run_between_captures};
pub use resident::Resident;
pub(crate) use resource::{Release, Resource};
pub(crate) use tracker::{Fences, Tracker};
pub(crate) use usage::Usage;
