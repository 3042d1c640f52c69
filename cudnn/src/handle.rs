//! cuDNN's handles: one for each stream, and a pool for each device to plan with.
#![allow(unsafe_code)]

use std::{ptr, sync::Mutex};

use cutwater_core::{
    Result,
    internal::{Handle, lock},
};

use crate::{
    status::call,
    sys::{cudnnContext, cudnnHandle_t},
};

/// A handle that is made at its first use and never destroyed, since plans refer to it.
#[derive(Default)]
pub(crate) struct SharedHandle(Mutex<Option<Handle<cudnnContext>>>);

impl SharedHandle {
    /// Runs `work` as the handle's only user, which cuDNN requires. The owner's context must be
    /// current.
    pub(crate) fn with<R>(&self, work: impl FnOnce(cudnnHandle_t) -> Result<R>) -> Result<R> {
        let mut slot = lock(&self.0);
        let handle = match *slot {
            Some(handle) => handle,
            None => *slot.insert(create()?),
        };
        work(handle.0)
    }
}

/// Idle handles to plan with. Building an engine can take seconds, so threads do not share one.
#[derive(Default)]
pub(crate) struct Planners(Mutex<Vec<Handle<cudnnContext>>>);

impl Planners {
    /// Runs `work` as a handle's only user. The owner's context must be current.
    pub(crate) fn with(&self, work: impl FnOnce(cudnnHandle_t)) -> Result<()> {
        let idle = lock(&self.0).pop();
        let handle = idle.map_or_else(create, Ok)?;
        work(handle.0);
        lock(&self.0).push(handle);
        Ok(())
    }
}

fn create() -> Result<Handle<cudnnContext>> {
    // NVIDIA asks that the first handle of a process be made alone.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CREATING);
    let mut raw = ptr::null_mut();
    // SAFETY: the pointer is valid for one handle.
    unsafe { call!(cudnnCreate(&mut raw)) }?;
    Ok(Handle(raw))
}
