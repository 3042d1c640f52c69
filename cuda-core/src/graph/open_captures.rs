//! Holds back the release of modules and the like while a capture is open.
//!
//! Unloading a module can synchronise the whole context, as it does under compute-sanitizer, and
//! that spoils every thread's capture.

use std::sync::Mutex;

use crate::{context::Context, internal::lock};

#[derive(Default)]
struct State {
    open: usize,
    held_back: Vec<Box<dyn Send + Sync>>,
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
