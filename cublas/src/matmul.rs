//! One product in cuBLASLt's terms: its descriptors, its algorithms and its launch.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    ptr,
    sync::{Mutex, OnceLock},
};

use cutwater_core::{
    DType, Device, Result, error,
    internal::{self, Handle, lock},
    sys::{CUdeviceptr, CUstream},
};

use crate::{
    problem::{Product, Stored},
    status::call,
    sys::{
        self, cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulHeuristicResult_t,
        cublasLtMatmulPreferenceAttributes_t as Preference, cublasOperation_t, cudaDataType,
    },
};

/// cuBLASLt tells no alignments apart beyond this.
const FULL_ALIGNMENT: u64 = 256;

/// A descriptor and the function that destroys it.
#[derive(Debug)]
struct Owned<T>(
    Handle<T>,
    unsafe fn(*mut T) -> Result<sys::cublasStatus_t, cutwater_loader::Error>,
);

impl<T> Owned<T> {
    fn raw(&self) -> *mut T {
        self.0.0
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours. It is host memory, which queued work does not refer to.
        let _ = unsafe { self.1(self.raw()) };
    }
}

/// The handle of a device. It is thread-safe, holds no stream, and is never destroyed.
#[derive(Default)]
struct DeviceHandle(Mutex<Option<Handle<sys::cublasLtContext>>>);

fn handle(device: &Device) -> Result<Handle<sys::cublasLtContext>> {
    let mut slot = lock(&internal::device_local::<DeviceHandle>(device).0);
    if let Some(handle) = *slot {
        return Ok(handle);
    }
    let mut raw = ptr::null_mut();
    // SAFETY: the pointer is valid for one handle.
    internal::in_context(device, || unsafe { call!(cublasLtCreate(&mut raw)) })?;
    Ok(*slot.insert(Handle(raw)))
}

/// The descriptors are only read once they are made, so threads may share them.
#[derive(Debug)]
pub(crate) struct Matmul {
    device: Device,
    handle: Handle<sys::cublasLtContext>,
    swapped: bool,
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// Left, right and output.
    matrices: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    /// By the logarithm of the operands' common alignment.
    algorithms: [OnceLock<Algorithm>; FULL_ALIGNMENT.ilog2() as usize + 1],
}

#[derive(Debug)]
pub(crate) struct Algorithm(cublasLtMatmulHeuristicResult_t);

impl Algorithm {
    pub(crate) fn workspace_bytes(&self) -> usize {
        self.0.workspaceSize
    }
}

impl Matmul {
    pub(crate) fn new(device: &Device, product: &Product) -> Result<Self> {
        let dtype = match product.dtype {
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            _ => cudaDataType::CUDA_R_32F,
        };
        let matrix = |Stored { rows, columns, leading }| {
            let mut raw = ptr::null_mut();
            // SAFETY: the pointer is valid for one descriptor.
            unsafe {
                call!(cublasLtMatrixLayoutCreate(
                    &mut raw,
                    dtype,
                    rows as u64,
                    columns as u64,
                    leading as i64
                ))
            }
            .map(|()| Owned(Handle(raw), sys::cublasLtMatrixLayoutDestroy))
        };
        let matmul = Self {
            device: *device,
            handle: handle(device)?,
            swapped: product.swapped,
            operation: operation(product)?,
            matrices: [
                matrix(product.left.stored)?,
                matrix(product.right.stored)?,
                matrix(product.output)?,
            ],
            algorithms: Default::default(),
        };
        // Whole buffers are the usual case, so what they cannot do fails here and not in a run.
        matmul.algorithm([0; 3])?;
        Ok(matmul)
    }

    /// The best algorithm that can work at these addresses.
    pub(crate) fn algorithm(&self, addresses: [CUdeviceptr; 3]) -> Result<&Algorithm> {
        let exponent = addresses
            .into_iter()
            .fold(FULL_ALIGNMENT, |bits, address| bits | address)
            .trailing_zeros();
        let slot = &self.algorithms[exponent as usize];
        if let Some(algorithm) = slot.get() {
            return Ok(algorithm);
        }
        let algorithm = internal::in_context(&self.device, || self.search(1 << exponent))?;
        Ok(slot.get_or_init(|| algorithm))
    }

    fn search(&self, alignment: u32) -> Result<Algorithm> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for one descriptor.
        unsafe { call!(cublasLtMatmulPreferenceCreate(&mut raw)) }?;
        let preference = Owned(Handle(raw), sys::cublasLtMatmulPreferenceDestroy);

        // The sizes that NVIDIA recommends for Hopper and later, and for earlier GPUs.
        let hopper = self.device.properties().compute_capability.major >= 9;
        let workspace: u64 = if hopper { 32 << 20 } else { 4 << 20 };
        prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace)?;
        // The other schemes round partial sums to the output's type.
        let in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE.0;
        prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_f32)?;
        for operand in [
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ] {
            prefer(&preference, operand, alignment)?;
        }

        let [left, right, output] = self.matrices.each_ref().map(Owned::raw);
        let (mut best, mut found) = (cublasLtMatmulHeuristicResult_t::default(), 0);
        // SAFETY: the descriptors are live, and there is room for the one result asked for.
        unsafe {
            call!(cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                self.operation.raw(),
                left,
                right,
                output,
                output,
                preference.raw(),
                1,
                &mut best,
                &mut found,
            ))
        }?;
        if found == 0 {
            return Err(error!(
                Unsupported,
                "cuBLASLt has no kernel for it at an alignment of {alignment} bytes"
            ));
        }
        Ok(Algorithm(best))
    }

    /// # Safety
    ///
    /// The device's context is current and `stream` is of it. The addresses are the caller's A, B
    /// and C, each holding its matrix, and a workspace of the algorithm's size aligned to 256
    /// bytes; C and the workspace overlap nothing. `algorithm` was chosen for these addresses.
    pub(crate) unsafe fn launch(
        &self,
        algorithm: &Algorithm,
        stream: CUstream,
        addresses: [CUdeviceptr; 4],
    ) -> Result<()> {
        let [a, b, c, workspace] =
            addresses.map(|address| ptr::without_provenance_mut::<c_void>(address as usize));
        let (first, second) = if self.swapped { (b, a) } else { (a, b) };
        let [left, right, output] = self.matrices.each_ref().map(Owned::raw);
        // With a beta of 0 the output is not read, so it may hold anything.
        let (alpha, beta) = (1f32, 0f32);
        // SAFETY: the descriptors are live, the scales are read before the call returns, and the
        // caller vouches for the memory.
        unsafe {
            call!(cublasLtMatmul(
                self.handle.0,
                self.operation.raw(),
                (&raw const alpha).cast(),
                first,
                left,
                second,
                right,
                (&raw const beta).cast(),
                c,
                output,
                c,
                output,
                &algorithm.0.algo,
                workspace,
                algorithm.workspace_bytes(),
                stream,
            ))
        }
    }
}

fn operation(product: &Product) -> Result<Owned<sys::cublasLtMatmulDescOpaque_t>> {
    // Unlike its `FAST` variants, this never rounds f32 inputs to TF32.
    let compute = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
    let mut raw = ptr::null_mut();
    // SAFETY: the pointer is valid for one descriptor.
    unsafe { call!(cublasLtMatmulDescCreate(&mut raw, compute, cudaDataType::CUDA_R_32F)) }?;
    let operation = Owned(Handle(raw), sys::cublasLtMatmulDescDestroy);
    for (attribute, operand) in [
        (Attribute::CUBLASLT_MATMUL_DESC_TRANSA, product.left),
        (Attribute::CUBLASLT_MATMUL_DESC_TRANSB, product.right),
    ] {
        let value = if operand.transposed {
            cublasOperation_t::CUBLAS_OP_T
        } else {
            cublasOperation_t::CUBLAS_OP_N
        };
        // SAFETY: the descriptor is live, and the size is that of the value.
        unsafe {
            call!(cublasLtMatmulDescSetAttribute(
                raw,
                attribute,
                (&raw const value).cast(),
                size_of_val(&value)
            ))
        }?;
    }
    Ok(operation)
}

fn prefer<T: Into<u64>>(
    preference: &Owned<sys::cublasLtMatmulPreferenceOpaque_t>,
    which: Preference,
    value: T,
) -> Result<()> {
    // SAFETY: the descriptor is live, and cuBLASLt checks the size against the attribute's.
    unsafe {
        call!(cublasLtMatmulPreferenceSetAttribute(
            preference.raw(),
            which,
            (&raw const value).cast(),
            size_of::<T>()
        ))
    }
}
