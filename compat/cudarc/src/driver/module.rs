//! Loaded device code.
#![allow(unsafe_code)]

use std::{
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use cutwater::{Buffer, Kernel, Module};
// Using that crate also links it, with the host functions that candle-kernels declares.
use cutwater_candle_jit::Source;
use rustc_hash::FxHashMap;

use super::{CudaContext, DriverError, result::call, sys};
use crate::nvrtc::Ptx;

/// Device code on one GPU.
pub struct CudaModule {
    code: Code,
    context: Arc<CudaContext>,
    /// candle looks a function up at every operation, and the driver is slow to.
    functions: RwLock<FxHashMap<Box<str>, CudaFunction>>,
}

enum Code {
    Loaded(Module),
    /// A file of candle's, whose kernels are compiled when they are asked for.
    Candle(Source),
}

impl CudaContext {
    /// Loads PTX or a binary image.
    pub fn load_module(self: &Arc<Self>, ptx: Ptx) -> Result<Arc<CudaModule>, DriverError> {
        let code = match ptx.text().and_then(Source::recognise) {
            Some(source) => Code::Candle(source),
            None => Code::Loaded(ptx.load(&self.device)?),
        };
        Ok(Arc::new(CudaModule { code, context: self.clone(), functions: RwLock::default() }))
    }
}

impl CudaModule {
    /// The `__global__` function with this linker name.
    pub fn load_function(self: &Arc<Self>, name: &str) -> Result<CudaFunction, DriverError> {
        let known =
            self.functions.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        known.map_or_else(|| self.load_new_function(name), Ok)
    }

    #[cold]
    fn load_new_function(&self, name: &str) -> Result<CudaFunction, DriverError> {
        // No lock is held, since this may compile for seconds.
        let (kernel, is_candles) = match &self.code {
            Code::Loaded(module) => (module.kernel(name)?, false),
            Code::Candle(source) => (source.kernel(&self.context.device, name)?, true),
        };
        let function = CudaFunction::new(&self.context, kernel, name, is_candles)?;
        let mut functions = self.functions.write().unwrap_or_else(PoisonError::into_inner);
        Ok(functions.entry(name.into()).or_insert_with(|| function.clone()).clone())
    }
}

impl fmt::Debug for CudaModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaModule").field("device", &self.context.device).finish_non_exhaustive()
    }
}

/// A kernel. Its code stays loaded until its launches have finished.
#[derive(Clone, Debug)]
pub struct CudaFunction(pub(super) Arc<Function>);

#[derive(Debug)]
pub(super) struct Function {
    pub(super) kernel: Kernel,
    /// As it was asked for. The linker's name of one of candle's is mangled.
    pub(super) name: Box<str>,
    /// An empty buffer that owns the kernel. Each launch declares a read of it, so that cutwater
    /// keeps the code loaded for as long as it would keep memory.
    pub(super) keeper: Buffer<u8>,
    /// Zero where the driver cannot tell, which is before CUDA 12.4.
    pub(super) parameters: usize,
    pub(super) is_candles: bool,
    context: Arc<CudaContext>,
}

macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident => $attribute:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<i32, DriverError> {
            self.get_attribute(sys::CUfunction_attribute::$attribute)
        }
    )*};
}

impl CudaFunction {
    fn new(
        context: &Arc<CudaContext>,
        kernel: Kernel,
        name: &str,
        is_candles: bool,
    ) -> Result<Self, DriverError> {
        // The stream of an import counts as its writer, which each other stream waits for once.
        let stream = context.idle_stream();
        // SAFETY: the buffer has no elements.
        let keeper = unsafe { Buffer::from_raw_with_owner(stream, 0, 0, kernel.clone()) }
            .map_err(cutwater::Error::from)?;
        context.bind_to_thread()?;
        let exists = |&index: &usize| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is live, and each pointer is valid for one size.
            let status = unsafe {
                cutwater::sys::cuFuncGetParamInfo(kernel.as_raw(), index, &mut offset, &mut size)
            };
            matches!(status, Ok(sys::CUresult::CUDA_SUCCESS))
        };
        let parameters = (0..).take_while(exists).count();
        let (name, context) = (name.into(), context.clone());
        Ok(Self(Arc::new(Function { kernel, name, keeper, parameters, is_candles, context })))
    }

    /// The driver's handle, valid while this function lives.
    pub fn cu_function(&self) -> sys::CUfunction {
        self.0.kernel.as_raw()
    }

    /// Any attribute that the driver reports.
    pub fn get_attribute(&self, attribute: sys::CUfunction_attribute) -> Result<i32, DriverError> {
        Ok(self.0.kernel.attribute(attribute)?)
    }

    attributes! {
        /// The registers of each thread.
        num_regs => CU_FUNC_ATTRIBUTE_NUM_REGS,
        /// The static shared memory of each block.
        shared_size_bytes => CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        /// The constant memory that it declares.
        const_size_bytes => CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
        /// The local memory of each thread.
        local_size_bytes => CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        /// The most threads that a block can have.
        max_threads_per_block => CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    }

    /// Sets an attribute. Dynamic shared memory needs none: it starts at all that the GPU has.
    pub fn set_attribute(
        &self,
        attribute: sys::CUfunction_attribute,
        value: i32,
    ) -> Result<(), DriverError> {
        self.0.context.bind_to_thread()?;
        // SAFETY: the function is live, and the driver checks the rest.
        unsafe { call!(cuFuncSetAttribute(self.cu_function(), attribute, value)) }
    }

    /// Says whether the kernel would rather have shared memory or L1 cache.
    pub fn set_function_cache_config(&self, config: sys::CUfunc_cache) -> Result<(), DriverError> {
        self.0.context.bind_to_thread()?;
        // SAFETY: the function is live, and the driver checks the rest.
        unsafe { call!(cuFuncSetCacheConfig(self.cu_function(), config)) }
    }

    /// How many such blocks fit on one multiprocessor at once.
    pub fn occupancy_max_active_blocks_per_multiprocessor(
        &self,
        threads: u32,
        shared_memory: usize,
        flags: Option<sys::CUoccupancy_flags_enum>,
    ) -> Result<u32, DriverError> {
        self.0.context.bind_to_thread()?;
        let (threads, mut blocks) = (i32::try_from(threads).unwrap_or(i32::MAX), 0);
        // SAFETY: the function is live, and the pointer is valid for one `int`.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
                &mut blocks,
                self.cu_function(),
                threads,
                shared_memory,
                flags.map_or(0, |flags| flags.0)
            ))
        }?;
        Ok(blocks as u32)
    }
}
