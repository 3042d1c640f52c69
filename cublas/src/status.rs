//! Calling cuBLASLt, and turning its statuses into errors.

use cutwater_core::{ErrorKind, Result, internal};
use cutwater_loader::Library;

use crate::sys::cublasStatus_t as Status;

/// Calls a cuBLASLt function and checks its status. The call still needs an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::status::check(stringify!($function), $crate::sys::$function($($argument),*))
    };
}
pub(crate) use call;

pub(crate) fn check(function: &str, outcome: Result<Status, cutwater_loader::Error>) -> Result<()> {
    let status = outcome?;
    // Our own words, since cuBLASLt describes its statuses only from 11.4.2 on.
    let (kind, meaning) = match status {
        Status::CUBLAS_STATUS_SUCCESS => return Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => (ErrorKind::OutOfMemory, "out of memory; free some"),
        Status::CUBLAS_STATUS_INVALID_VALUE => (ErrorKind::InvalidArgument, "an invalid value"),
        Status::CUBLAS_STATUS_NOT_SUPPORTED | Status::CUBLAS_STATUS_ARCH_MISMATCH => {
            (ErrorKind::Unsupported, "not supported by this GPU and this version of cuBLAS")
        }
        Status::CUBLAS_STATUS_NOT_INITIALIZED => {
            (ErrorKind::Other, "it could not start; check that the GPU has free memory")
        }
        _ => (ErrorKind::Other, "set CUBLASLT_LOG_LEVEL=1 to see why"),
    };
    let message = format!("{function} failed with status {}: {meaning}", status.0);
    Err(internal::error(kind, Some((Library::CublasLt, status.0)), message))
}
