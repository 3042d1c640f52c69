//! One route in cuBLASLt's terms: its descriptors, its algorithms and its launch.
//!
//! cuBLAS is column-major, so it is asked for outputᵀ = rightᵀ × leftᵀ.
#![allow(unsafe_code)]

use std::{ffi::c_void, ptr};

use cutwater_core::{
    Activation, DType, Device, Result, error,
    internal::{self, Handle},
    sys::{CUdeviceptr, CUstream},
};
use cutwater_planning::Operand;

use crate::{
    batch::offsets,
    descriptor::{Matrix, Operation, Preference},
    problem::{Problem, is_fp8},
    route::{Addend, Route},
    status::call,
    sys::{
        self, cublasLtEpilogue_t as Epilogue, cublasLtMatmulDescAttributes_t as Attribute,
        cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreferenceAttributes_t as Preferred,
        cublasLtMatrixLayoutAttribute_t as Shape, cublasOperation_t,
    },
};

/// How many algorithms cuBLAS is asked for when some of them must be skipped.
const MOST_RANKED: usize = 128;

#[derive(Debug)]
pub(crate) struct Matmul {
    pub(crate) route: Route,
    handle: Handle<sys::cublasLtContext>,
    accumulator: DType,
    tf32: bool,
    /// Left, right, C and output.
    matrices: [Matrix; 4],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Algorithm(cublasLtMatmulHeuristicResult_t);

impl Algorithm {
    pub(crate) fn workspace_bytes(&self) -> usize {
        self.0.workspaceSize
    }

    fn number(&self) -> Result<i32> {
        let attribute = sys::cublasLtMatmulAlgoConfigAttributes_t::CUBLASLT_ALGO_CONFIG_ID;
        let (mut number, mut written) = (0i32, 0);
        // SAFETY: cuBLASLt filled the algorithm in, and writes at most the size that it is given.
        unsafe {
            call!(cublasLtMatmulAlgoConfigGetAttribute(
                &self.0.algo,
                attribute,
                (&raw mut number).cast(),
                size_of::<i32>(),
                &mut written
            ))
        }?;
        Ok(number)
    }

    /// NVIDIA allows these bytes to be stored for the same version of the library.
    fn name(&self) -> String {
        self.0.algo.data.map(|word| format!("{word:x}")).join("-")
    }
}

/// The device addresses of one launch. Those that the route has no use for are ignored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Addresses {
    /// Left, right and output.
    pub(crate) tensors: [CUdeviceptr; 3],
    pub(crate) residual: CUdeviceptr,
    pub(crate) vectors: [CUdeviceptr; 4],
    pub(crate) workspace: CUdeviceptr,
}

impl Matmul {
    pub(crate) fn new(
        handle: Handle<sys::cublasLtContext>,
        problem: &Problem,
        route: Route,
        tf32: bool,
    ) -> Result<Self> {
        let matrix = |tensor: usize, dtype| {
            Matrix::new(dtype, route.matrices[tensor])?
                .set(Shape::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, route.batch.size as i32)?
                .set(
                    Shape::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                    route.batch.strides[tensor] as i64,
                )
        };
        let [left, right, output] = route.tensors.map(|staging| staging.layout().dtype());
        // cuBLAS has no fp8 type for C. With an fp8 output C is never read, so it is described as
        // bf16.
        let addend = if is_fp8(output) { DType::BF16 } else { output };
        let matrices =
            [matrix(0, left)?, matrix(1, right)?, matrix(2, addend)?, matrix(2, output)?];
        let (accumulator, tf32) = (problem.accumulator(), tf32 && left == DType::F32);
        Ok(Self { route, handle, accumulator, tf32, matrices })
    }

    /// Makes the descriptor of the product. It holds the addresses of the bias and the scales, so
    /// each launch makes its own.
    fn operation(&self, mut vectors: [CUdeviceptr; 4]) -> Result<Operation> {
        let [left, right, _] = self.route.matrices.map(|matrix| match matrix.dense_axis {
            1 => cublasOperation_t::CUBLAS_OP_N,
            _ => cublasOperation_t::CUBLAS_OP_T,
        });
        let mut operation = Operation::new(self.accumulator, self.tf32)?
            .set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, right)?
            .set(Attribute::CUBLASLT_MATMUL_DESC_TRANSB, left)?;
        let Some(fusion) = &self.route.fusion else { return Ok(operation) };
        let attributes = [
            Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
            Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
            Attribute::CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
        ];
        if let Some([of_columns, of_rows]) = fusion.outer_scales {
            // cuBLAS's A is the right factor.
            [vectors[1], vectors[2]] = [vectors[of_columns], vectors[of_rows]];
            let mode = sys::cublasLtMatmulMatrixScale_t::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            operation = operation
                .set(Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode)?
                .set(Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode)?;
        }
        for vector in (0..4).filter(|&vector| fusion.vectors[vector].is_some()) {
            operation = operation.set(attributes[vector], vectors[vector])?;
        }
        let epilogue = match (fusion.activation, fusion.vectors[0].is_some()) {
            (None, false) => return Ok(operation),
            (None, true) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
            (Some(Activation::Relu), false) => Epilogue::CUBLASLT_EPILOGUE_RELU,
            (Some(Activation::Relu), true) => Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS,
            (Some(Activation::GeluTanh), false) => Epilogue::CUBLASLT_EPILOGUE_GELU,
            (Some(Activation::GeluTanh), true) => Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS,
            (Some(other), _) => return Err(error!(Unsupported, "cuBLAS cannot apply {other}")),
        };
        operation.set(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)
    }

    /// Up to `count` algorithms with their names, the most promising first, but none whose number is
    /// `skipped`.
    pub(crate) fn algorithms(
        &self,
        device: &Device,
        most_bytes: usize,
        count: usize,
        skipped: &[i32],
    ) -> Result<Vec<(String, Algorithm)>> {
        // Ask for many if some are skipped: one algorithm number covers a whole family of kernels,
        // which may fill the top of the ranking.
        let asked = if skipped.is_empty() { count } else { MOST_RANKED };
        // The sizes that NVIDIA recommends for Hopper and later, and for earlier GPUs.
        let hopper = device.properties().compute_capability.major >= 9;
        let workspace = most_bytes.min(if hopper { 32 << 20 } else { 4 << 20 });
        // Where a kernel splits k, its partial sums must stay in the accumulator's type. The other
        // reduction schemes round them to the output's type.
        let whole_sums = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        let [left, right, output] = self.route.alignments().map(|bytes| bytes as u32);
        let is_apart =
            self.route.fusion.as_ref().is_some_and(|fusion| fusion.addend == Addend::Residual);
        let wide = Operand::WIDE_ALIGNMENT as u32;
        let preference = Preference::new()?
            .set(Preferred::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace as u64)?
            .set(Preferred::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, whole_sums)?
            .set(Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, right)?
            .set(Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, left)?
            .set(
                Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                if is_apart { output.min(wide) } else { output },
            )?
            .set(Preferred::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output)?;
        // These addresses are made up, since cuBLAS's search looks only at their alignment.
        let operation = self.operation([wide.into(); 4])?;

        let [left, right, addend, output] = self.matrices.each_ref().map(Matrix::raw);
        let (mut results, mut found) = (vec![cublasLtMatmulHeuristicResult_t::default(); asked], 0);
        // SAFETY: the descriptors are live, and there is room for the results asked for.
        internal::in_context(device, || unsafe {
            call!(cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                operation.raw(),
                right,
                left,
                addend,
                output,
                preference.raw(),
                asked as i32,
                results.as_mut_ptr(),
                &mut found,
            ))
        })?;
        let is_usable = |result: &cublasLtMatmulHeuristicResult_t| {
            result.state == sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS
        };
        let usable = results.into_iter().take(found as usize).filter(is_usable).map(Algorithm);
        let is_wanted = |algorithm: &Algorithm| {
            skipped.is_empty() || algorithm.number().is_ok_and(|number| !skipped.contains(&number))
        };
        Ok(usable
            .filter(is_wanted)
            .take(count)
            .map(|algorithm| (algorithm.name(), algorithm))
            .collect())
    }

    /// # Safety
    ///
    /// The device's context is current and `stream` is of it. Each address holds what the route
    /// says, at the alignment that it says, and the workspace has the algorithm's size and is
    /// aligned to 256 bytes. The output and the workspace overlap nothing.
    pub(crate) unsafe fn launch(
        &self,
        algorithm: &Algorithm,
        stream: CUstream,
        addresses: Addresses,
        [alpha, beta]: [f64; 2],
    ) -> Result<()> {
        let operation = self.operation(addresses.vectors)?;
        let addend = self.route.fusion.as_ref().map_or(Addend::None, |fusion| fusion.addend);
        // With a beta of 0, C is not read.
        let [alpha, beta] = [alpha, if addend == Addend::None { 0.0 } else { beta }].map(|value| {
            match self.accumulator {
                DType::F64 => Scalar { f64: value },
                DType::I32 => Scalar { i32: value as i32 },
                _ => Scalar { f32: value as f32 },
            }
        });
        let pointer =
            |address: CUdeviceptr| ptr::without_provenance_mut::<c_void>(address as usize);
        let [left, right, c, output] = self.matrices.each_ref().map(Matrix::raw);
        offsets(&self.route.loops).try_for_each(|offsets| {
            let at = |start: CUdeviceptr, tensor: usize| {
                pointer(
                    start
                        + (offsets[tensor] * self.route.tensors[tensor].layout().dtype().size())
                            as u64,
                )
            };
            let [first, second, written] =
                [0, 1, 2].map(|tensor| at(addresses.tensors[tensor], tensor));
            let added = match addend {
                Addend::Residual => at(addresses.residual, 2),
                // cuBLAS takes one address for both only if their types are the same.
                _ if is_fp8(self.route.tensors[2].layout().dtype()) => ptr::null_mut(),
                _ => written,
            };
            // SAFETY: the descriptors are live, the coefficients are read before the call returns, and
            // the caller vouches for the memory.
            unsafe {
                call!(cublasLtMatmul(
                    self.handle.0,
                    operation.raw(),
                    (&raw const alpha).cast(),
                    second,
                    right,
                    first,
                    left,
                    (&raw const beta).cast(),
                    added,
                    c,
                    written,
                    output,
                    &algorithm.0.algo,
                    pointer(addresses.workspace),
                    algorithm.workspace_bytes(),
                    stream,
                ))
            }
        })
    }
}

/// Alpha or beta, in the accumulator's type.
#[repr(C)]
union Scalar {
    f64: f64,
    f32: f32,
    i32: i32,
}
