//! Safe collective communication between GPUs, on NCCL.
//!
//! Each rank is a thread or a process with a GPU of its own. One of them makes an [`Id`] and sends
//! its bytes to the others, by any means.
//!
//! ```no_run
//! use std::time::Duration;
//! use cutwater_core::Device;
//! use cutwater_nccl::{Communicator, Id, Operation, Reduction};
//!
//! # let (bytes, rank, ranks) = (Id::new()?.to_bytes(), 0, 1);
//! let gpu = Device::new(rank)?;
//! let world = Communicator::new(&gpu, &Id::from_bytes(bytes), rank, ranks, Duration::from_secs(60))?;
//! let stream = gpu.stream()?;
//! let mut gradients = stream.upload(&[1.0f32, 2.0, 3.0])?;
//! world.run(&stream, [Operation::all_reduce(&mut gradients, Reduction::Mean)])?;
//! world.synchronize()?;
//! # Ok::<(), cutwater_core::Error>(())
//! ```

mod agreement;
mod communicator;
mod connection;
mod graph;
mod host_nodes;
mod id;
mod member;
mod operation;
mod peer_access;
mod status;
mod watchdog;

pub use communicator::Communicator;
pub use cutwater_nccl_sys as sys;
pub use id::Id;
pub use operation::{Operation, Reduction};
