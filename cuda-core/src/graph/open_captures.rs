//! Holds back the release of modules and the like while a capture is open.
//!
//! Unloading a module can synchronise the whole context, as it does under compute-sanitizer, and
//! that spoils every thread's capture.
#![allow(unsafe_code)]

use std::{mem, sync::Mutex};

use crate::{
    context::Context,
    driver::{call_relaxed, log_failure},
    internal::lock,
};

#[derive(Default)]
struct State {
    open: usize,
    held_back: Vec<Box<dyn Send + Sync>>,
    /// What unknown streams may still be using.
    in_foreign_use: Vec<Box<dyn Send + Sync>>,
}

impl State {
    /// Waits for the context, which must be current, and returns what that frees. Dropping it can
    /// lead back here, so that is left until the lock is given up.
    fn take_unused(&mut self) -> Vec<Box<dyn Send + Sync>> {
        if self.open > 0 || self.in_foreign_use.is_empty() {
            return Vec::new();
        }
        // SAFETY: the call takes nothing.
        let waited = unsafe { call_relaxed!(cuCtxSynchronize()) };
        let unused = waited.as_ref().map_or(Vec::new(), |()| mem::take(&mut self.in_foreign_use));
        log_failure("keeping memory that the GPU may still use", waited);
        unused
    }
}

fn state(context: &Context) -> &'static Mutex<State> {
    context.locals.get()
}

/// Counts one capture as open while it lives.
pub(super) struct OpenCapture(&'static Context);

impl OpenCapture {
    pub(super) fn new(context: &'static Context) -> Self {
        lock(state(context)).open += 1;
        Self(context)
    }
}

impl Drop for OpenCapture {
    fn drop(&mut self) {
        let mut state = lock(state(self.0));
        state.open -= 1;
        if let (0, Ok(_current)) = (state.open, self.0.enter()) {
            state.held_back.clear();
            let unused = state.take_unused();
            drop((state, unused));
        }
    }
}

/// Drops `value` now, or when the last capture ends. `context` must be current. The drop runs
/// under a lock, so it must not release another such value.
pub(crate) fn drop_between_captures(context: &Context, value: Box<dyn Send + Sync>) {
    let mut state = lock(state(context));
    match state.open {
        0 => drop(value),
        _ => state.held_back.push(value),
    }
}

/// Drops `value` once all the work that is queued in the context has finished, whoever queued it.
/// While a capture is open, that is put off until it ends.
pub(crate) fn drop_after_all_work(context: &Context, value: Box<dyn Send + Sync>) {
    let current = context.enter();
    let mut state = lock(state(context));
    state.in_foreign_use.push(value);
    let unused = current.as_ref().map(|_| state.take_unused());
    drop((state, unused));
}
