//! Keeps calls apart from the libraries' exit handlers.
//!
//! A caller announces its call and then looks for an exit; the exiting thread announces the exit
//! and then looks for calls. So at least one sees the other, provided that both have a memory fence
//! between the two steps. To keep calls cheap, the exiting thread forces that fence on all threads.

use std::sync::atomic::{Ordering, compiler_fence};

use super::{
    Purpose,
    callers::Caller,
    hooks,
    pause::{IS_EXITING, IS_EXITING_THREAD, sit_out_pause},
};
use crate::{Error, Library};

/// The common case of a [`Call`], kept apart because every launch pays for it twice: the function
/// has been called before, the thread has its record and is in no other call, and nobody is exiting.
pub(crate) struct PlainCall(&'static Caller);

impl PlainCall {
    #[inline]
    pub(crate) fn try_begin(patience: u8) -> Option<Self> {
        let caller = Caller::own().filter(|own| own.patience.load(Ordering::Relaxed) == 0)?;
        if !announce(caller, patience) {
            caller.patience.store(0, Ordering::Release);
            return None;
        }
        Some(Self(caller))
    }
}

impl Drop for PlainCall {
    #[inline]
    fn drop(&mut self) {
        self.0.patience.store(0, Ordering::Release);
        if self.0.is_abandoned.load(Ordering::Relaxed) {
            end_slowly(self.0, false);
        }
    }
}

/// A call in progress, which an exit waits for.
pub(crate) struct Call {
    caller: &'static Caller,
    /// The `patience` that the thread's record held before this call. It is not 0 if this call is
    /// made inside another, from a library's callback.
    outer: u8,
    library: Library,
    /// Whether the library is likely to register exit handlers during the call.
    is_first: bool,
    /// Whether the record is held for this call only.
    is_borrowed: bool,
}

impl Call {
    /// Waits while an exit has paused calls, and fails if it has closed the library. A later exit
    /// waits up to `patience` seconds for this call.
    #[cold]
    pub(crate) fn begin(library: Library, purpose: Purpose, patience: u8) -> Result<Self, Error> {
        hooks::install();
        let caller = Caller::own().unwrap_or_else(Caller::claim);
        let outer = caller.patience.load(Ordering::Relaxed);
        let is_borrowed = Caller::own().is_none();
        let mut call = Self { caller, outer, library, is_first: false, is_borrowed };
        let patience = patience.max(outer);
        // The exit is waiting for the outer call, so an inner one must not wait for the exit.
        if !announce(caller, patience) && outer == 0 {
            caller.patience.store(0, Ordering::Release);
            let exit = sit_out_pause();
            // The driver refuses calls by itself once it has shut down, if none overlaps that.
            let is_exempt = library == Library::Driver && IS_EXITING_THREAD.get();
            if exit.is_closed[library as usize] && !is_exempt {
                let cause = format!("{library} has shut down, because the process is exiting.");
                let remedy = "finish GPU work before the exit, or register the exit handler that \
                              does it after the library's first use.";
                drop(exit);
                return Err(Error::missing(library, cause, remedy.into()));
            }
            caller.patience.store(patience, Ordering::Relaxed);
        }
        call.is_first = purpose != Purpose::LaterCall;
        Ok(call)
    }
}

/// Returns whether the call may go ahead.
#[inline]
fn announce(caller: &Caller, patience: u8) -> bool {
    caller.patience.store(patience, Ordering::Relaxed);
    compiler_fence(Ordering::SeqCst);
    !IS_EXITING.load(Ordering::Relaxed)
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.is_first {
            hooks::close_before_handlers(self.library);
        }
        self.caller.patience.store(self.outer, Ordering::Release);
        if self.is_borrowed || self.caller.is_abandoned.load(Ordering::Relaxed) {
            end_slowly(self.caller, self.is_borrowed);
        }
    }
}

#[cold]
fn end_slowly(caller: &Caller, is_borrowed: bool) {
    // The teardown may have made the call fail, and the caller might answer that with an abort.
    if caller.is_abandoned.swap(false, Ordering::Relaxed) {
        drop(sit_out_pause());
    }
    if is_borrowed {
        caller.release();
    }
}
