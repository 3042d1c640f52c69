//! Calling NCCL, and turning its statuses into errors.
#![allow(unsafe_code)]

use std::{ffi::CStr, ptr};

use cutwater_core::{ErrorKind, Result, internal};
use cutwater_loader::Library;

use crate::sys::{self, ncclResult_t as Status};

/// Calls an NCCL function and checks its status, of which "in progress" is no failure. The call
/// still needs an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::status::check(stringify!($function), $crate::sys::$function($($argument),*))
    };
}
pub(crate) use call;

pub(crate) fn check(what: &str, outcome: Result<Status, cutwater_loader::Error>) -> Result<()> {
    let status = outcome?;
    let kind = match status {
        Status::ncclSuccess | Status::ncclInProgress => return Ok(()),
        Status::ncclInvalidArgument | Status::ncclInvalidUsage => ErrorKind::InvalidArgument,
        // A broken connection is reported as either.
        Status::ncclRemoteError | Status::ncclSystemError => ErrorKind::CommunicatorLost,
        _ => ErrorKind::Other,
    };
    // SAFETY: both return a C string that is never freed, and the second ignores its argument.
    let [name, reason] = unsafe {
        [sys::ncclGetErrorString(status)?, sys::ncclGetLastError(ptr::null_mut())?]
            .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    let message =
        format!("{what} failed with {name}: {}; NCCL_DEBUG=WARN shows more", reason.trim());
    Err(internal::error(kind, Some((Library::Nccl, status.0)), message))
}
