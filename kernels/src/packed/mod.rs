//! Quantized weights, in the order in which a product reads them.

mod format;
mod pack;
pub(crate) mod samples;
mod unpack;

use cutwater_core::{
    AsTensor, Buffer, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, internal,
};
pub use format::GgufType;
pub(crate) use format::{Format, STEP, TILE};
pub(crate) use pack::LARGEST;
pub use unpack::dequantize_rows;

use crate::tensor::check_shape;

/// A quantized matrix of shape `[rows, width]` on the GPU: the weight of a linear layer, or an
/// embedding table. `cublas::Linear` multiplies by it.
///
/// ```no_run
/// # use {cutwater_core::{DType, Result, Stream, TensorBuf}, cutwater_kernels::{GgufType, PackedWeights}};
/// # fn f(stream: &Stream, bytes: &[u8], tokens: TensorBuf) -> Result<TensorBuf> {
/// let table = PackedWeights::from_gguf(stream, GgufType::Q6_K, bytes, [128_256, 2048])?;
/// table.eval_gather(stream, &tokens, DType::BF16)
/// # }
/// ```
///
/// It keeps every integer and scale exactly, in an order of its own, and never changes. Making one
/// waits for the stream, and so cannot be captured. It may have up to 2³⁰ rows and 2²⁴ columns.
#[derive(Debug)]
#[doc(alias = "QTensor", alias = "quantized")]
pub struct PackedWeights {
    /// Nothing writes it after `pack`, which products rely on when they read it early.
    memory: Buffer<u8>,
    format: Format,
    shape: [usize; 2],
}

impl PackedWeights {
    /// Uploads the `bytes` of a tensor as they lie in a GGUF file, which lists its shape in the
    /// opposite order. The bytes of several tensors of one type and width may be joined.
    pub fn from_gguf(
        stream: &Stream,
        kind: GgufType,
        bytes: &[u8],
        shape: [usize; 2],
    ) -> Result<Self> {
        pack::blocks(stream, kind, bytes, shape)
    }

    /// Packs the weights `scale × (integer − zero point)`, with 4 bits for each.
    ///
    /// - `integers` is `[rows, width]` of i8 or u8, of which only the low 4 bits count.
    /// - `scales` is `[rows, groups]` of f32, f16 or bf16. Each is for `width / groups` neighbours,
    ///   which must be a multiple of 32.
    /// - `zero_points` has the scales' shape and the integers' type. Without it they are the middle
    ///   of the range: 0 for i8, and 8 for u8.
    #[doc(alias = "GPTQ", alias = "AWQ")]
    pub fn from_int4(
        stream: &Stream,
        integers: &dyn AsTensor,
        scales: &dyn AsTensor,
        zero_points: Option<&dyn AsTensor>,
    ) -> Result<Self> {
        pack::groups(stream, 4, integers, scales, zero_points)
    }

    /// As [`from_int4`](Self::from_int4), with 8 bits. The middle of u8 is then 128.
    pub fn from_int8(
        stream: &Stream,
        integers: &dyn AsTensor,
        scales: &dyn AsTensor,
        zero_points: Option<&dyn AsTensor>,
    ) -> Result<Self> {
        pack::groups(stream, 8, integers, scales, zero_points)
    }

    /// `[rows, width]`.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The memory that it takes on the GPU.
    pub fn byte_len(&self) -> usize {
        self.memory.len()
    }

    /// Queues the weights into an `output` of their shape, and of f32, f16 or bf16.
    pub fn dequantize(&self, stream: &Stream, output: &mut TensorMut<'_>) -> Result<()> {
        check_shape("the output", output.layout(), &self.shape)?;
        dequantize_rows(stream, self, 0, output)
    }

    /// [`dequantize`](Self::dequantize) into a new, contiguous tensor.
    pub fn eval_dequantize(&self, stream: &Stream, dtype: DType) -> Result<TensorBuf> {
        let layout = Layout::contiguous(dtype, &self.shape)?;
        internal::new_output(stream, layout, |output| self.dequantize(stream, output))
    }

    /// Queues `output[i, ..] = weights[indices[i], ..]`, for indices of any shape and integer type.
    /// The output is f32, f16 or bf16, and has the indices' shape followed by the width.
    ///
    /// An index that is negative or past the last row reads nothing, and gives a row of zeroes.
    #[doc(alias = "embedding")]
    pub fn gather(
        &self,
        stream: &Stream,
        indices: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        check_shape("the output", output.layout(), &self.gathered_shape(indices))?;
        unpack::gather(stream, self, indices, output)
    }

    /// [`gather`](Self::gather) into a new, contiguous tensor.
    pub fn eval_gather(
        &self,
        stream: &Stream,
        indices: &dyn AsTensor,
        dtype: DType,
    ) -> Result<TensorBuf> {
        let indices = indices.as_input();
        let layout = Layout::contiguous(dtype, &self.gathered_shape(&indices))?;
        internal::new_output(stream, layout, |output| self.gather(stream, &indices, output))
    }

    fn gathered_shape(&self, indices: &Tensor<'_>) -> Vec<usize> {
        [indices.layout().shape(), &self.shape[1..]].concat()
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn memory(&self) -> &Buffer<u8> {
        &self.memory
    }
}
