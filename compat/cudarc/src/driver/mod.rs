//! Contexts, streams, memory, modules and launches.

mod constants;
mod context;
mod copies;
mod event;
mod graph;
mod interop;
mod launch;
mod module;
mod origin;
mod pointer;
mod repr;
pub mod result;
mod slice;
mod stream;
pub mod sys;
mod view;
mod wrapping;

pub(crate) use origin::Use;
pub use safe::*;

/// The same items under cudarc's longer path.
pub mod safe {
    pub use super::{
        context::CudaContext,
        event::CudaEvent,
        graph::CudaGraph,
        launch::{LaunchArgs, LaunchConfig, PushKernelArg},
        module::{CudaFunction, CudaModule},
        pointer::{DevicePtr, DevicePtrMut, DeviceSlice, HostSlice, SyncOnDrop},
        repr::{DeviceRepr, ValidAsZeroBits},
        result::DriverError,
        slice::CudaSlice,
        stream::CudaStream,
        view::{CudaView, CudaViewMut},
    };
}
