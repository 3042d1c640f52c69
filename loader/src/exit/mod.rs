//! Lets a process exit while its other threads are calling the libraries.
//!
//! `exit` runs the libraries' exit handlers, which destroy what those threads are using. So each
//! call passes a `gate`, which announces it in its thread's record (`callers`). The exiting thread
//! first pauses new calls and waits for those in progress (`pause`). `hooks` learns that the process
//! is exiting.
//!
//! Windows needs none of this: it ends the other threads before any library is torn down.

#[cfg(target_os = "linux")]
mod callers;
#[cfg(target_os = "linux")]
mod gate;
#[cfg(target_os = "linux")]
mod hooks;
#[cfg(target_os = "linux")]
mod pause;

#[cfg(target_os = "linux")]
pub(crate) use gate::{Call, PlainCall};

#[cfg(not(target_os = "linux"))]
/// A call in progress.
pub(crate) struct Call;

#[cfg(not(target_os = "linux"))]
pub(crate) type PlainCall = Call;

#[cfg(not(target_os = "linux"))]
impl Call {
    #[inline]
    pub(crate) fn try_begin(_: u8) -> Option<Self> {
        Some(Self)
    }

    pub(crate) fn begin(_: crate::Library, _: Purpose, _: u8) -> Result<Self, crate::Error> {
        Ok(Self)
    }
}

/// What a call is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Searching for the library, opening it or starting it.
    Loading,
    /// The first call of one of its functions.
    FirstCall,
    LaterCall,
}
