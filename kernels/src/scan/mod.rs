//! Cumulative sums.
#![allow(unsafe_code)]

mod plan;
pub(crate) mod samples;

use cutwater_core::{
    AsTensor, DType::*, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, internal,
};
use plan::{Form, Plan};

use crate::{
    copy,
    lines::{check_holds_sums, dense_lines, is_integer, len_of_axis},
    temporary::rearranged,
    tensor::{Placed, check_shape, count},
    variant::Variant,
    walk::Index,
};

/// Lines that are not dense are summed as they lie if they are this many, which keeps the GPU busy,
const MANY_LINES: usize = 1 << 11;
/// or this short.
const SHORT_LINE: usize = 256;

/// Queues the running sums along `axis`: each element of `output` is the sum of the input's up to and
/// including its own. The two have one shape.
///
/// Floats are added in f32, or in f64 if either tensor is, and need an output of f16, bf16, f32 or
/// f64. Integers are added in 64 bits, wrap, and may also go to any integer type.
///
/// The terms are added in a fixed tree, so a call gives the same bits each time. But sums of positive
/// floats can fall by a rounding error from one element to the next.
#[doc(alias = "scan", alias = "prefix_sum", alias = "inclusive_scan")]
pub fn cumsum(
    stream: &Stream,
    input: &Tensor<'_>,
    axis: usize,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let len = check(input.layout(), axis, output.layout())?;
    internal::check_device(stream, output.memory().device())?;
    if output.layout().extent() == 0 {
        return Ok(());
    }
    let [input_is_dense, output_is_dense] =
        [input.layout(), output.layout()].map(|layout| len == 1 || layout.strides()[axis] == 1);
    let needs_no_copy = len <= SHORT_LINE || count(input.layout()) / len >= MANY_LINES;
    if !input_is_dense && !output_is_dense && needs_no_copy {
        return launch(stream, input, axis, output);
    } else if !input_is_dense {
        let dense = rearranged(stream, input, dense_lines(input.layout(), axis)?)?;
        return cumsum(stream, &dense.as_tensor(), axis, output);
    } else if !output_is_dense {
        let layout = dense_lines(output.layout(), axis)?;
        let sums = internal::new_output(stream, layout, |sums| launch(stream, input, axis, sums))?;
        return copy(stream, &sums.as_tensor(), output);
    }
    launch(stream, input, axis, output)
}

/// [`cumsum`] into a new, contiguous tensor. Its type is that of a [sum](crate::Reduction::Sum): the
/// input's, but i64 for the other integers than u64, and f32 for the 8-bit floats.
pub fn eval_cumsum(stream: &Stream, input: &dyn AsTensor, axis: usize) -> Result<TensorBuf> {
    let input = input.as_input();
    let dtype = match input.layout().dtype() {
        dtype @ (F16 | BF16 | F64 | U64) => dtype,
        _ if is_integer(input.layout().dtype()) => I64,
        _ => F32,
    };
    let layout = Layout::contiguous(dtype, input.layout().shape())?;
    internal::new_output(stream, layout, |output| cumsum(stream, &input, axis, output))
}

/// Gives the length of a line.
fn check(input: &Layout, axis: usize, output: &Layout) -> Result<usize> {
    let len = len_of_axis("the input", input, axis)?;
    check_shape("the output", output, input.shape())?;
    check_holds_sums("the output", input, output)?;
    Ok(len)
}

fn launch(
    stream: &Stream,
    input: &Tensor<'_>,
    axis: usize,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let shared_bytes = stream.device().properties().max_shared_memory_per_block;
    let Plan { kernel, grid, lines: [to, from], tiles, words_per_line } =
        plan::plan(&input.placement(), axis, &output.placement(), shared_bytes);
    let (form, kernel) = (kernel.form, kernel.kernel(&stream.device())?);
    let [to_output, to_input] = [&to, &from].map(|lines| lines.starts.encode(Index::Wide));
    let (len, lines) = (to.len, to.starts.count());
    let (output, input) = (output.memory_mut(), input.memory());
    let Form::Along { chains, .. } = form else {
        let arguments = (output, input, to_output, to_input, lines, len, to.stride, from.stride);
        // SAFETY: each element of a line is read by one thread, which writes the same one of the output.
        return unsafe { stream.launch(kernel, grid, arguments) };
    };
    // The first word counts the blocks that have started.
    let mut board = chains.then(|| stream.zeros::<u64>(1 + lines * words_per_line)).transpose()?;
    let board = board.as_mut();
    let arguments =
        (output, input, board, to_output, to_input, lines, len, tiles as u32, words_per_line);
    // SAFETY: both tensors' lines are dense, and the kernel reaches only their elements. The plan's
    // packs are aligned in both, and its grid has the shared memory for those that are staged. With
    // `chains` there is a block for each tile, and the board is zeroed before each run, replays
    // included, so the tickets name each tile once. Blocks share only the board, in volatile words.
    unsafe { stream.launch(kernel, grid, arguments) }
}
