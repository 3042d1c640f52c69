//! Calling cuDNN, and turning its statuses into errors.
#![allow(unsafe_code)]

use std::ffi::CStr;

use cutwater_core::{ErrorKind, Result, internal};
use cutwater_loader::Library;

use crate::sys::{self, cudnnStatus_t};

/// Calls a cuDNN function and checks its status. The call still needs an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::status::check(stringify!($function), $crate::sys::$function($($argument),*))
    };
}
pub(crate) use call;

pub(crate) fn check(
    function: &str,
    outcome: Result<cudnnStatus_t, cutwater_loader::Error>,
) -> Result<()> {
    let status = outcome?;
    if status == cudnnStatus_t::CUDNN_STATUS_SUCCESS {
        return Ok(());
    }
    // SAFETY: cuDNN returns a static C string for any code, known or not.
    let name = unsafe { CStr::from_ptr(sys::cudnnGetErrorString(status)?) }.to_string_lossy();
    let mut reason = [0u8; 1024];
    // cuDNN 8 lacks this function, which leaves the reason empty.
    // SAFETY: it writes at most the given size, which leaves the last NUL alone.
    let _ = unsafe { sys::cudnnGetLastErrorString(reason.as_mut_ptr().cast(), reason.len() - 1) };
    let reason = CStr::from_bytes_until_nul(&reason).unwrap_or_default().to_string_lossy();
    let reason = if reason.is_empty() {
        "set CUDNN_LOGERR_DBG=1 and CUDNN_LOGDEST_DBG=stderr to see why"
    } else {
        reason.trim()
    };
    let message = format!("{function} failed with {name}: {reason}");
    Err(internal::error(kind(status), Some((Library::Cudnn, status.0)), message))
}

/// cuDNN 8 numbers its failures up to 14 and cuDNN 9 from 1000, so one table serves both.
fn kind(status: cudnnStatus_t) -> ErrorKind {
    match status.0 {
        2 | 4003 | 4004 => ErrorKind::OutOfMemory,
        3 | 5 | 2000..3000 => ErrorKind::InvalidArgument,
        6 | 9 | 11 | 3000..4000 => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use std::{
        ffi::{c_char, c_void},
        ptr::NonNull,
    };

    use cutwater_loader::Version;
    use cutwater_testing::assert_refused;

    use super::*;

    #[test]
    fn cudnn_8_gives_no_reason_so_the_error_says_how_to_get_one() {
        extern "C" fn name(_: cudnnStatus_t) -> *const c_char {
            c"CUDNN_STATUS_BAD_PARAM".as_ptr()
        }
        let resolve = |symbol: &CStr| {
            NonNull::new(name as *mut c_void).filter(|_| symbol == c"cudnnGetErrorString")
        };
        // SAFETY: the one function has cuDNN's signature, and returns a static C string.
        unsafe { cutwater_loader::supply(Library::Cudnn, Version::new(8, 9, 6), resolve) }.unwrap();
        assert_refused(
            check("cudnnBackendFinalize", Ok(cudnnStatus_t(3))),
            ErrorKind::InvalidArgument,
            &["cudnnBackendFinalize", "CUDNN_STATUS_BAD_PARAM", "CUDNN_LOGERR_DBG=1"],
        );
    }

    #[test]
    fn both_numberings_decode_alike() {
        for (eight, nine, expected) in [
            (
                2,
                cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
                ErrorKind::OutOfMemory,
            ),
            (3, cudnnStatus_t::CUDNN_STATUS_BAD_PARAM, ErrorKind::InvalidArgument),
            (6, cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, ErrorKind::Unsupported),
            (8, cudnnStatus_t::CUDNN_STATUS_EXECUTION_FAILED, ErrorKind::Other),
            (9, cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED, ErrorKind::Unsupported),
        ] {
            assert_eq!([kind(cudnnStatus_t(eight)), kind(nine)], [expected; 2]);
        }
    }
}
