//! The one copy of each library that this process uses.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_void},
    path::Path,
    ptr::NonNull,
    sync::OnceLock,
};

use crate::{Error, ErrorKind, Library, Version};

static LOADED: [OnceLock<Loaded>; 5] = [const { OnceLock::new() }; 5];

/// A library that stays open until the process ends.
#[derive(Debug)]
pub struct Loaded {
    version: Version,
    resolve: fn(&CStr) -> Option<NonNull<c_void>>,
}

impl Loaded {
    /// The file that was opened, or `None` for a library given to [`supply`].
    pub fn path(&self) -> Option<&Path> {
        None
    }

    /// The version that the library reports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The address of the export with exactly this name.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        (self.resolve)(name)
    }
}

/// Returns this process's copy of `library`.
pub fn load(library: Library) -> Result<&'static Loaded, Error> {
    LOADED[library as usize].get().ok_or_else(|| {
        Error::new(ErrorKind::LibraryMissing, library, format!("{library} was not supplied"))
    })
}

/// Takes the functions of `library` from `resolve` instead of from a file: for a statically
/// linked library, an interposer or a test double. Call it before the library's first use.
///
/// # Safety
///
/// Each address that `resolve` returns must be a function with the signature and the behaviour
/// that NVIDIA documents for that name, and must stay valid until the process ends.
pub unsafe fn supply(
    library: Library,
    version: Version,
    resolve: fn(&CStr) -> Option<NonNull<c_void>>,
) -> Result<(), Error> {
    LOADED[library as usize].set(Loaded { version, resolve }).map_err(|_| {
        let message = format!("{library} is already loaded; supply it before its first use");
        Error::new(ErrorKind::AlreadyLoaded, library, message)
    })
}
