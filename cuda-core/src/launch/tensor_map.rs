//! Descriptors for the tensor memory accelerator of Hopper and later GPUs.
#![allow(unsafe_code)]

use std::{fmt, ptr, sync::Arc};

use crate::{
    ComputeCapability, DType, Result, Tensor, TensorMut,
    driver::call,
    error,
    operation::in_operation,
    order::{Resource, Usage},
    sys::{self, CUtensorMapDataType as Type, CUtensorMapSwizzle},
};

/// How a tile's rows are shuffled in shared memory, to avoid bank conflicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Not at all.
    None,
    /// Within spans of 32 bytes.
    Bytes32,
    /// Within spans of 64 bytes.
    Bytes64,
    /// Within spans of 128 bytes.
    Bytes128,
}

/// Describes a tensor's tiles to a kernel's bulk copies. Pass `&map` for a parameter declared
/// `const __grid_constant__ CUtensorMap`.
///
/// It keeps the tensor's memory alive, and launches that take it are ordered like those that take
/// the slice. The layout has 1 to 5 axes, a last stride of 1, and other strides and an address that
/// are multiples of 16 bytes. The tile's shape is in the layout's order, while a kernel gives
/// coordinates last axis first. Elements outside the tensor read as zero and are not written.
#[doc(alias = "CUtensorMap", alias = "cuTensorMapEncodeTiled", alias = "TMA")]
pub struct TensorMap {
    encoded: Encoded,
    resource: Arc<Resource>,
    writes: bool,
}

#[repr(C, align(128))]
struct Encoded([u8; size_of::<sys::CUtensorMap>()]);

impl TensorMap {
    /// A map that kernels only load through.
    pub fn reading(tensor: &Tensor<'_>, tile: &[u32], swizzle: Swizzle) -> Result<Self> {
        Self::new(tensor, false, tile, swizzle)
    }

    /// A map that kernels may also store through.
    pub fn writing(tensor: &mut TensorMut<'_>, tile: &[u32], swizzle: Swizzle) -> Result<Self> {
        Self::new(&tensor.as_tensor(), true, tile, swizzle)
    }

    fn new(tensor: &Tensor<'_>, writes: bool, tile: &[u32], swizzle: Swizzle) -> Result<Self> {
        let (memory, layout) = (tensor.memory(), tensor.layout());
        let (device, rank, size) = (memory.device(), layout.shape().len(), layout.dtype().size());
        if tile.len() != rank || layout.strides().last() != Some(&1) {
            return Err(error!(
                InvalidArgument,
                "cannot map {layout} in tiles of {tile:?}; give one tile size per axis, and a last stride of 1"
            ));
        }
        if device.properties().compute_capability < ComputeCapability::new(9, 0) {
            return Err(error!(
                Unsupported,
                "tensor maps need compute capability 9.0, which {device} lacks; use plain loads"
            ));
        }
        // The driver lists axes fastest first, and leaves out the first stride.
        let shape: Vec<_> = layout.shape().iter().rev().map(|&len| len as u64).collect();
        let strides: Vec<_> = layout
            .strides()
            .iter()
            .rev()
            .map(|&stride| stride.saturating_mul(size) as u64)
            .collect();
        let (reversed_tile, steps) =
            (tile.iter().rev().copied().collect::<Vec<_>>(), vec![1; rank]);
        let mut encoded = Encoded([0; size_of::<sys::CUtensorMap>()]);
        let _current = device.0.enter()?;
        // SAFETY: `encoded` has the size and alignment of a map, and each list has one entry per
        // axis that the driver reads.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                (&raw mut encoded).cast(), element_type(layout.dtype()), rank as u32,
                ptr::without_provenance_mut(memory.as_raw() as usize), shape.as_ptr(), strides[1..].as_ptr(),
                reversed_tile.as_ptr(), steps.as_ptr(), sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle.raw(), sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))
        }
        .map_err(|error| {
            let operation = format!(
                "cannot map {layout} at {:#x} in tiles of {tile:?}; it needs 1 to 5 axes that are not \
                 empty, tile sizes up to 256, a tile row within the swizzle's span, and an address, \
                 strides and a tile row that are multiples of 16 bytes",
                memory.as_raw()
            );
            in_operation(&device, format_args!("{operation}"), &error)
        })?;
        let Usage { resource, writes, .. } = memory.usage(writes);
        // The map reaches the memory after this borrow has ended, so a gate has to order its
        // accesses.
        resource.tracker.require_gate();
        Ok(Self { encoded, resource: resource.clone(), writes })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.encoded.0
    }

    pub(super) fn usage(&self) -> Usage<'_> {
        Usage::new(&self.resource, self.writes)
    }
}

impl Swizzle {
    fn raw(self) -> CUtensorMapSwizzle {
        match self {
            Self::None => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            Self::Bytes32 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            Self::Bytes64 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            Self::Bytes128 => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        }
    }
}

fn element_type(dtype: DType) -> Type {
    match dtype {
        DType::F16 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        DType::BF16 => Type::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        DType::F32 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        DType::F64 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        DType::I8 | DType::U8 | DType::F8E4M3 | DType::F8E5M2 => {
            Type::CU_TENSOR_MAP_DATA_TYPE_UINT8
        }
        DType::I16 | DType::U16 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        DType::I32 => Type::CU_TENSOR_MAP_DATA_TYPE_INT32,
        DType::U32 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        DType::I64 => Type::CU_TENSOR_MAP_DATA_TYPE_INT64,
        DType::U64 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT64,
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").field("writes", &self.writes).finish_non_exhaustive()
    }
}
