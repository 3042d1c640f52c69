//! What cutwater's other crates build on. Not public API: it changes without notice, and those
//! crates depend on this one's exact version.

use std::{
    any::Any,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    Access, Device, Result, Slice, Stream,
    locals::Locals,
    order::{Mode, recording, run_between_captures},
};
pub use crate::{
    driver::{check as check_driver, in_relaxed_mode},
    error::{caused_by, make as error},
    event::record_raw,
    handle::Handle,
    layout::dense_like,
    operation::in_operation,
    order::{
        Escort, InTurn, Launch, Resident, check_device, recording::expect_undeclared_writes,
        refuse_inside_submit,
    },
    peers::allow_peer_access,
    plan_options::Settings,
    tensor::{Region, is_nested, new_output, tensor_at, tensor_mut_at},
};

/// The user's cache folder, and private files in it.
pub mod user_files {
    pub use crate::user_files::{folder, private};
}

/// Locks a mutex whose data is consistent between any two statements, so a panic cannot harm it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The one value of type `T` that is kept for this device. It is made at first use.
pub fn device_local<T: Any + Default + Send + Sync>(device: &Device) -> &'static T {
    device.0.locals.get()
}

/// The one value of type `T` that is kept for this stream, or inside a capture for the capture's
/// hidden stream. A stream made after this one is dropped may inherit the value. Call this outside
/// `submit`.
pub fn stream_local<T: Any + Default + Send + Sync>(stream: &Stream) -> Result<&'static T> {
    match Mode::current() {
        Mode::Capturing => recording::locals(stream).map(Locals::get),
        Mode::Eager | Mode::InSubmit => Ok(stream.0.lane.locals.get()),
    }
}

/// Whether every write to `memory` is known to have finished before the next kernel can start on
/// `stream`, even as a dependent launch.
///
/// Only a capture knows: it lists what its work writes, and a replay starts after all earlier work
/// has ended. Other work is not listed, since that would slow every launch.
pub fn is_settled(stream: &Stream, memory: &Slice<u8>) -> bool {
    recording::has_not_written(stream, memory.usage(false).resource)
}

/// Whether another thread could write `memory` between two of this thread's launches, although it is
/// borrowed: a replay needs no borrow. Nothing comes between the launches of a graph.
pub fn may_change_between_launches(memory: &Slice<u8>) -> bool {
    memory.has_other_holders() && Mode::current() != Mode::Capturing
}

/// Runs `work`, which queues nothing, with the device's context current.
pub fn in_context<R>(device: &Device, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let _current = device.0.enter()?;
    work()
}

/// Runs `work`, which may synchronise the whole context, while no capture of ours is open on the
/// device. It waits some seconds for other threads' captures, and is refused inside this thread's.
pub fn between_captures<R>(
    device: &Device,
    what: &str,
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    refuse_inside_submit()?;
    if Mode::current() == Mode::Capturing {
        return Err(crate::error!(
            NotCapturable,
            "{what} cannot be part of a graph; make the same call once before the capture"
        ));
    }
    run_between_captures(device.0, what, work)
}

/// Checks that `what` could be submitted now with these accesses, and would not be captured.
pub fn check_eager<'a>(
    stream: &Stream,
    what: &str,
    accesses: impl Iterator<Item = &'a Access<'a>>,
) -> Result<()> {
    stream.require_eager(what)?;
    check_devices(stream, accesses)
}

/// Checks that these accesses are all to the device of `stream`.
pub fn check_devices<'a>(
    stream: &Stream,
    accesses: impl Iterator<Item = &'a Access<'a>>,
) -> Result<()> {
    accesses
        .map(|access| access.usage.resource.device())
        .try_for_each(|owner| check_device(stream, owner))
}

/// Whether `access` is to an ordinary buffer: not a growable, shared, managed or foreign one.
pub fn is_from_allocator(access: &Access<'_>) -> bool {
    access.usage.resource.is_block()
}

/// The escort of the graph that work on `stream` would go into, or `None` if the work would run. It
/// fails if the work would be refused.
pub fn escort<T: Escort + Default>(stream: &Stream) -> Result<Option<Arc<T>>> {
    match Mode::current() {
        Mode::Capturing => recording::escort(stream).map(Some),
        Mode::Eager | Mode::InSubmit => refuse_inside_submit().map(|()| None),
    }
}

/// Runs `work` as if this thread were not capturing, so that what it queues runs. It must not begin
/// or end a capture.
pub fn outside_capture<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    refuse_inside_submit()?;
    Mode::Eager.during(work)
}
