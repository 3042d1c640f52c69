//! What becomes of the work that the calling thread queues.

use std::cell::Cell;

use crate::{Error, Result, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It is queued to run, as usual.
    Eager,
    /// It goes into the graph that this thread is capturing.
    Capturing,
    /// It is refused. The thread is inside a `submit` closure, which holds a turn and perhaps
    /// gates, so asking for those locks again could deadlock.
    InSubmit,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    static MODE: Cell<Mode> = const { Cell::new(Mode::Eager) };
}

impl Mode {
    #[inline]
    pub(crate) fn current() -> Self {
        MODE.get()
    }

    /// Makes this the thread's mode until further notice.
    pub(super) fn set(self) {
        MODE.set(self);
    }

    /// Runs `work` in this mode. The earlier one returns even after a panic.
    #[inline]
    pub(crate) fn during<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Mode);
        impl Drop for Restore {
            fn drop(&mut self) {
                MODE.set(self.0);
            }
        }
        let _earlier = Restore(MODE.replace(self));
        work()
    }
}

/// Fails inside the closure of `Stream::submit`, where nothing may wait or queue work.
///
/// Call it first in work that takes a lock of its own before it uses the stream. The stream makes
/// the same check, but by then that lock has been taken.
pub fn refuse_inside_submit() -> Result<()> {
    if Mode::current() == Mode::InSubmit { Err(inside_submit()) } else { Ok(()) }
}

#[cold]
pub(super) fn inside_submit() -> Error {
    error!(
        InvalidArgument,
        "a stream was used inside a `submit` closure; do that before or after `submit`"
    )
}
