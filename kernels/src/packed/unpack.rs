//! Turns rows of packed weights back into numbers.
#![allow(unsafe_code)]

use cutwater_core::{DType, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal};

use super::{Format, PackedWeights, STEP};
use crate::{
    lines::check_indices,
    temporary::{rearranged, write_through},
    tensor::{check_float, contiguous, count},
    variant::{Files, Variant, files, grid},
    walk::PACK_BYTES,
};

const THREADS: usize = 256;

/// Queues the rows from `first_row` on, as many as `output` has. Those past the last are zeroes.
pub fn dequantize_rows(
    stream: &Stream,
    weights: &PackedWeights,
    first_row: usize,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    unpack(stream, weights, None, first_row, output)
}

/// `output` has the indices' shape, followed by the width.
pub(super) fn gather(
    stream: &Stream,
    weights: &PackedWeights,
    indices: &Tensor<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let layout = indices.layout();
    check_indices(layout)?;
    let in_order = contiguous(layout)?;
    let copy = (*layout != in_order).then(|| rearranged(stream, indices, in_order)).transpose()?;
    let copy = copy.as_ref().map(TensorBuf::as_tensor);
    unpack(stream, weights, Some(copy.as_ref().unwrap_or(indices)), 0, output)
}

/// `indices` are contiguous, and one for each row of `output`.
fn unpack(
    stream: &Stream,
    weights: &PackedWeights,
    indices: Option<&Tensor<'_>>,
    first_row: usize,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let (layout, [rows, width]) = (*output.layout(), weights.shape);
    check_float("the output", &layout)?;
    internal::check_device(stream, output.memory().device())?;
    if layout.shape().last() != Some(&width) {
        return Err(error!(InvalidArgument, "the output is {layout}; give it rows of {width}"));
    } else if layout.extent() == 0 {
        return Ok(());
    }
    let key = indices.map_or(DType::U32, |indices| indices.layout().dtype());
    let kernel = UnpackKernel { format: weights.format, element: layout.dtype(), key };
    let places = count(&layout) / width;
    let grid = grid((places * width.div_ceil(STEP)).div_ceil(THREADS / 4), [THREADS, 1]);
    let suits = layout == contiguous(&layout)? && output.memory().as_raw() % PACK_BYTES as u64 == 0;
    write_through(stream, output, suits, |output| {
        let (output, indices) = (output.memory_mut(), indices.map(Tensor::memory));
        let arguments =
            (output, &weights.memory, indices, first_row, places, rows as u32, width as u32);
        // SAFETY: the kernel compares each row with `rows`, and reads one index for each of the output's
        // rows. Those are aligned, since a width is a multiple of 32, and one thread writes each element.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct UnpackKernel {
    pub(super) format: Format,
    pub(super) element: DType,
    pub(super) key: DType,
}

impl Variant for UnpackKernel {
    const FILES: Files = files!["packed" / "unpack.cu", "packed" / "records.cuh"];

    fn source(&self) -> String {
        let Self { format, element, key } = self;
        format!(
            "{}\
             using Element = {element};\n\
             using Key = {key};\n\
             constexpr int THREADS = {THREADS};\n\
             #include \"unpack.cu\"\n",
            format.source(),
        )
    }
}
