//! Describes operations to cuDNN.

use std::sync::Arc;

use cutwater_core::{DType, Layout, Result};

use crate::{
    descriptor::Descriptor,
    geometry::Geometry,
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnConvolutionMode_t, cudnnDataType_t,
    },
};

/// What every tensor's address is promised to be a multiple of. The tensor cores need it.
pub(crate) const ALIGNMENT: u64 = 16;

fn integers(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// `id` is the tensor's place among the addresses that the plan is run with.
fn tensor(id: i64, layout: &Layout) -> Result<Arc<Descriptor>> {
    let dtype = match layout.dtype() {
        DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
        DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
        _ => cudnnDataType_t::CUDNN_DATA_FLOAT,
    };
    Descriptor::new(Kind::CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .set(Name::CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
        .set(Name::CUDNN_ATTR_TENSOR_DATA_TYPE, &[dtype])?
        .set(Name::CUDNN_ATTR_TENSOR_DIMENSIONS, &integers(layout.shape()))?
        .set(Name::CUDNN_ATTR_TENSOR_STRIDES, &integers(layout.strides()))?
        .set(Name::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[ALIGNMENT as i64])?
        .into_part()
}

/// The operation on the tensors input, filter and output, in that order.
pub(crate) fn forward_convolution(geometry: &Geometry) -> Result<Arc<Descriptor>> {
    let window = Descriptor::new(Kind::CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
        .set(Name::CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[cudnnDataType_t::CUDNN_DATA_FLOAT])?
        .set(
            Name::CUDNN_ATTR_CONVOLUTION_CONV_MODE,
            &[cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION],
        )?
        .set(Name::CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[geometry.stride.len() as i64])?
        .set(Name::CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &integers(&geometry.stride))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &integers(&geometry.padding))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &integers(&geometry.padding))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_DILATIONS, &integers(&geometry.dilation))?
        .into_part()?;
    Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)?
        .set_part(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &tensor(0, &geometry.input)?)?
        .set_part(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &tensor(1, &geometry.filter)?)?
        .set_part(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &tensor(2, &geometry.output)?)?
        .set_part(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &window)?
        .set(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, &[1f32])?
        .set(Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, &[0f32])?
        .into_part()
}
