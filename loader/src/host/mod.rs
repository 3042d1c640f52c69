//! The machine that this process runs on.

#[cfg(any(target_os = "linux", windows))]
mod child;
#[cfg(any(target_os = "linux", windows))]
mod header;
#[cfg(any(target_os = "linux", windows))]
mod real;
#[cfg(any(target_os = "linux", windows))]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(windows), path = "linux.rs")]
mod system;

use std::env::consts::{ARCH, OS};

use crate::{Error, Library, machine::Machine};

/// `None` on a system for which NVIDIA makes no CUDA 11 or later.
pub(crate) fn machine() -> Option<&'static dyn Machine> {
    #[cfg(any(target_os = "linux", windows))]
    if matches!(ARCH, "x86_64" | "aarch64") {
        return Some(&real::Host);
    }
    None
}

pub(crate) fn unsupported(library: Library) -> Error {
    let cause = format!("{library} is not available for {OS} on {ARCH}.");
    let remedy = "run a 64-bit build on Linux or Windows, on a machine with an NVIDIA GPU.";
    Error::missing(library, cause, remedy.into())
}
