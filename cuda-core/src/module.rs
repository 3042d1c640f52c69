//! Loaded device code.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_void},
    fmt, ptr,
    sync::Arc,
};

use crate::{
    Device, Error, ErrorKind, Result,
    driver::{call, has_status, log_failure},
    error,
    internal::{Handle, Resident},
    sys::{self, CUfunction, CUjit_option, CUmodule, CUresult},
};

/// Device code loaded on one GPU.
///
/// It is unloaded when it and all its [`Kernel`]s have been dropped. That last drop waits for
/// the streams that launched them.
#[derive(Clone)]
#[doc(alias = "CUmodule")]
pub struct Module(pub(crate) Resident<Loaded>);

/// Dropped with its context current.
pub(crate) struct Loaded(Handle<sys::CUmod_st>);

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: we own the module, and a `Resident` is dropped after the work that uses it.
        log_failure("unloading a module", unsafe { call!(cuModuleUnload(self.0.0)) });
    }
}

impl Module {
    /// Loads a CUBIN, a fat binary or PTX text. PTX needs no NUL at its end.
    ///
    /// # Safety
    ///
    /// A binary image must be whole, as NVIDIA's tools wrote it: the driver is not told its
    /// length, and trusts the offsets inside it.
    #[doc(alias = "cuModuleLoadDataEx")]
    pub unsafe fn load(device: &Device, image: &[u8]) -> Result<Self> {
        let image = image.strip_prefix("\u{feff}".as_bytes()).unwrap_or(image);
        // Words align the headers of a binary, and the spare one ends text.
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);

        let mut log = vec![0u8; 16 << 10];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        let mut raw = ptr::null_mut();
        let _current = device.0.enter()?;
        // SAFETY: the caller vouches for the image, and the log is longer than the driver is told.
        let loaded = unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            call!(cuModuleLoadDataEx(&mut raw, words.as_ptr().cast(), 2, options, values))
        };
        loaded.map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let message = format!("cannot load the module on {device}: {error}\n{log}");
            Error::new(error.kind(), error.status(), message.trim_end().into())
        })?;
        // SAFETY: the module was just loaded in this context.
        Ok(unsafe { Self::from_raw(device, raw) })
    }

    /// Takes over a module that other code loaded, and unloads it when dropped.
    ///
    /// # Safety
    ///
    /// `module` must be loaded in `device`'s context, and nothing else may unload it or still
    /// run its kernels when it is unloaded.
    pub unsafe fn from_raw(device: &Device, module: CUmodule) -> Self {
        Self(Resident::new(device, Loaded(Handle(module))))
    }

    /// The driver's handle, valid while this module lives.
    pub fn as_raw(&self) -> CUmodule {
        self.0.0.0
    }

    /// The GPU that this module is loaded on.
    pub fn device(&self) -> Device {
        self.0.device()
    }

    /// The `__global__` function with this linker name.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let not_found = |status| {
            let message = format!(
                "the module has no kernel {name:?}; check the spelling, and declare it \
                 `extern \"C\" __global__` so that its name is not mangled"
            );
            Error::new(ErrorKind::InvalidArgument, status, message)
        };
        let c_name = CString::new(name).map_err(|_| not_found(None))?;
        let _current = self.device().0.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the module is live, the name is a C string, and the pointer is valid.
        match unsafe { call!(cuModuleGetFunction(&mut raw, self.as_raw(), c_name.as_ptr())) } {
            Err(error) if has_status(&error, CUresult::CUDA_ERROR_NOT_FOUND) => {
                return Err(not_found(error.status()));
            }
            outcome => outcome?,
        }
        // SAFETY: the function is of this module, whose context is current.
        let parameter_sizes = unsafe { parameter_sizes(raw) }?;
        let entry =
            Entry { module: self.clone(), raw: Handle(raw), name: name.into(), parameter_sizes };
        Ok(Kernel(Arc::new(entry)))
    }
}

/// `None` on drivers before CUDA 12.4, which cannot tell.
///
/// # Safety
///
/// `function` is live, and its context is current.
unsafe fn parameter_sizes(function: CUfunction) -> Result<Option<Box<[usize]>>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller vouches for the function, and each pointer is valid for one size.
        match unsafe { call!(cuFuncGetParamInfo(function, sizes.len(), &mut offset, &mut size)) } {
            Ok(()) => sizes.push(size),
            // The only way to learn the count is to ask past the end.
            Err(error) if has_status(&error, CUresult::CUDA_ERROR_INVALID_VALUE) => {
                return Ok(Some(sizes.into()));
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
            Err(error) => return Err(error),
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("device", &self.device())
            .field("raw", &self.as_raw())
            .finish()
    }
}

/// A function that [`Stream::launch`](crate::Stream::launch) can run. It keeps its module loaded.
#[derive(Clone)]
#[doc(alias = "CUfunction")]
pub struct Kernel(pub(crate) Arc<Entry>);

pub(crate) struct Entry {
    pub(crate) module: Module,
    raw: Handle<sys::CUfunc_st>,
    name: Box<str>,
    parameter_sizes: Option<Box<[usize]>>,
}

impl Kernel {
    /// The name that it was looked up by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The driver's handle, valid while this kernel lives.
    #[inline]
    pub fn as_raw(&self) -> CUfunction {
        self.0.raw.0
    }

    #[inline]
    pub(crate) fn check_arguments(&self, sizes: impl Iterator<Item = usize> + Clone) -> Result<()> {
        match &self.0.parameter_sizes {
            Some(expected) if !sizes.clone().eq(expected.iter().copied()) => Err(error!(
                InvalidArgument,
                "kernel `{}` takes {} arguments of {expected:?} bytes, but was given {} of {:?}; \
                 match its declaration, where a buffer is a pointer of 8 bytes",
                self.name(),
                expected.len(),
                sizes.clone().count(),
                sizes.collect::<Vec<_>>()
            )),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name())
            .field("module", &self.0.module)
            .finish()
    }
}
