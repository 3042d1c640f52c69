//! A module's entry points.
#![allow(unsafe_code)]

use std::{fmt, ptr, sync::Arc};

use crate::{
    ErrorKind, Grid, Module, Result,
    driver::{call, has_status},
    error,
    handle::Handle,
    module::look_up,
    order::Usage,
    sys::{CUfunc_st, CUfunction, CUfunction_attribute, CUresult},
};

/// A function that [`Stream::launch`](crate::Stream::launch) can run. It keeps its module loaded.
#[derive(Clone)]
#[doc(alias = "CUfunction")]
pub struct Kernel(Arc<Entry>);

struct Entry {
    module: Module,
    raw: Handle<CUfunc_st>,
    name: Box<str>,
    /// `None` on drivers before CUDA 12.4, which cannot tell.
    parameter_sizes: Option<Box<[usize]>>,
}

impl Module {
    /// The `__global__` function with this linker name.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let device = self.device();
        let _current = device.0.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the module is live, the name is a C string, and the pointer is valid.
        look_up("kernel", name, |name| unsafe {
            call!(cuModuleGetFunction(&mut raw, self.as_raw(), name))
        })?;
        // SAFETY: the function is of this module, whose context is current.
        let parameter_sizes = unsafe { parameter_sizes(raw) }?;
        let kernel = Kernel(Arc::new(Entry {
            module: self.clone(),
            raw: Handle(raw),
            name: name.into(),
            parameter_sizes,
        }));

        // Without this a launch gets 48 KiB at most. It reserves nothing.
        let fixed = kernel.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let dynamic = device.properties().max_shared_memory_per_block as i32 - fixed;
        let ceiling = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        unsafe { call!(cuFuncSetAttribute(raw, ceiling, dynamic)) }?;
        Ok(kernel)
    }
}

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

    /// Any attribute that the driver reports, such as the registers per thread.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attribute(&self, which: CUfunction_attribute) -> Result<i32> {
        let _current = self.0.module.device().0.enter()?;
        let mut value = 0;
        // SAFETY: the function is live, and the pointer is valid for one `int`.
        unsafe { call!(cuFuncGetAttribute(&mut value, which, self.as_raw())) }?;
        Ok(value)
    }

    /// How many blocks with the threads and shared memory of `grid` fit on one multiprocessor at
    /// once. Times the number of multiprocessors, it is the largest cooperative launch.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn occupancy(&self, grid: Grid) -> Result<u32> {
        let threads = grid.threads.iter().fold(1, |all: u32, &side| all.saturating_mul(side));
        let (threads, shared_memory) =
            (threads.min(i32::MAX as u32) as i32, grid.shared_memory as usize);
        let _current = self.0.module.device().0.enter()?;
        let mut blocks = 0;
        // SAFETY: the function is live, and the pointer is valid for one `int`.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.as_raw(),
                threads,
                shared_memory
            ))
        }?;
        Ok(blocks as u32)
    }

    #[inline]
    pub(super) fn usage(&self) -> Usage<'_> {
        Usage::new(self.0.module.resource(), false)
    }

    #[inline]
    pub(super) fn check_arguments(&self, sizes: &[usize]) -> Result<()> {
        match &self.0.parameter_sizes {
            Some(expected) if sizes != &**expected => Err(error!(
                InvalidArgument,
                "kernel `{}` takes {} arguments of {expected:?} bytes, but was given {} of {sizes:?}; \
                 match its declaration, where a buffer is a pointer of 8 bytes",
                self.name(),
                expected.len(),
                sizes.len()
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
