//! Names the operation in the error of one of its steps.

use std::fmt;

use crate::{Device, Error, ErrorKind, error::caused_by};

/// Puts what was being done in front of an error's message. The libraries report a lost context
/// as some failure of their own, so the driver's word on that comes first.
#[cold]
pub fn in_operation(device: &Device, operation: fmt::Arguments<'_>, error: &Error) -> Error {
    let lost = device.memory_stats().err().filter(|error| error.kind() == ErrorKind::ContextLost);
    let error = lost.as_ref().unwrap_or(error);
    caused_by(error.clone(), error.kind(), format!("{operation}: {error}"))
}
