//! From a kernel's source to a loaded module.
#![allow(unsafe_code)]

use cutwater_core::{Device, Module, Result};
use cutwater_loader::Library;
use cutwater_nvrtc::Program;

/// A `.cu` file, and the PTX that `cargo xtask ptx` made of it.
pub(crate) struct Source {
    pub(crate) name: &'static str,
    pub(crate) code: &'static str,
    pub(crate) ptx: &'static str,
}

impl Source {
    pub(crate) fn load(&self, device: &Device) -> Result<Module> {
        if cutwater_loader::load(Library::Nvrtc).is_ok() {
            return Program::new(self.code).name(self.name).load(device);
        }
        // SAFETY: PTX is text, which the driver parses.
        unsafe { Module::load(device, self.ptx.as_bytes()) }
    }
}
