//! What a program compiles to.
#![allow(unsafe_code)]

use std::{collections::BTreeMap, fmt};

use cutwater_core::{Device, Module, Result, error};

use crate::Target;

/// Device code that NVRTC made.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) target: Target,
    /// NVRTC's whole output. `load` is sound only for that.
    pub(crate) image: Vec<u8>,
    pub(crate) log: String,
    /// By name expression.
    pub(crate) linker_names: BTreeMap<String, String>,
}

impl Compiled {
    /// What it was compiled for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The contents of a `.cubin` or a `.ptx` file, for [`Module::load`] in another program.
    #[doc(alias = "nvrtcGetCUBIN", alias = "nvrtcGetPTX")]
    pub fn as_bytes(&self) -> &[u8] {
        &self.image
    }

    /// The compiler's warnings and remarks, also when the code came from the cache.
    #[doc(alias = "nvrtcGetProgramLog")]
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The name by which a [`Module`] knows an expression that was given, in the same spelling, to
    /// [`Program::instantiate`](crate::Program::instantiate).
    #[doc(alias = "nvrtcGetLoweredName")]
    pub fn linker_name(&self, expression: &str) -> Result<&str> {
        self.linker_names.get(expression.trim()).map(String::as_str).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{expression:?} is not among the program's name expressions {:?}; pass it to \
                 `Program::instantiate`, in the same spelling",
                self.linker_names.keys()
            )
        })
    }

    /// Loads the code on `device`.
    pub fn load(&self, device: &Device) -> Result<Module> {
        // SAFETY: the image is NVRTC's output, whole and unchanged. One from the cache was in a file
        // that only this user can write, under a checksum made when NVRTC returned it. On Windows
        // that rests on the folder's access list, which is trusted as the program's own is.
        unsafe { Module::load(device, &self.image) }
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} bytes for {})", self.image.len(), self.target)
    }
}
