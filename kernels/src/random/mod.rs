//! Random numbers from Philox4x32-10.
#![allow(unsafe_code)]

pub(crate) mod draw;
pub(crate) mod dropout;
pub(crate) mod samples;

use cutwater_core::{Buffer, DType, Layout, Result, Stream, TensorBuf, TensorMut, internal};

use crate::{
    Expr, map,
    temporary::write_through,
    tensor::{Placed, Placement, check_float, count},
    variant::{Files, Variant, files, grid},
    walk::{PACK_BYTES, Walk, alignment},
};

const THREADS: usize = 256;
const UNROLL: usize = 4;

/// A seeded source of random tensors of f32, f16 or bf16.
///
/// A number depends only on the seed, on how many draws came before, and on its element's place in
/// row-major order. Element `i` of draw `d` comes from word `i % 4` of Philox4x32-10, with the seed as
/// its key and `i / 4` and `d` as the low and high halves of its counter.
///
/// The draws are counted in device memory, so each replay of a graph has fresh numbers. Make the
/// generator before the capture, or each replay seeds it again.
#[derive(Debug)]
#[doc(alias = "Philox", alias = "rand")]
pub struct Generator {
    /// The seed, and the number of the next draw.
    state: Buffer<u64>,
}

impl Generator {
    /// A generator for any stream of this stream's device.
    pub fn new(stream: &Stream, seed: u64) -> Result<Self> {
        Ok(Self { state: stream.upload(&[seed, 0])? })
    }

    /// Waits for the queued draws, and returns the seed and the number of draws so far.
    #[doc(alias = "get_state", alias = "save")]
    pub fn state(&self, stream: &Stream) -> Result<[u64; 2]> {
        let mut state = [0; 2];
        stream.download_into(&self.state, &mut state)?;
        Ok(state)
    }

    /// Makes later draws go on from a saved [`state`](Self::state), also those of a graph that was
    /// captured with this generator.
    #[doc(alias = "restore", alias = "manual_seed")]
    pub fn set_state(&mut self, stream: &Stream, state: [u64; 2]) -> Result<()> {
        stream.upload_into(&state, &mut self.state)
    }

    /// Queues a draw that is uniform from 0 up to 1, which it never reaches. It has 24 bits, rounded
    /// down to the output's type.
    pub fn uniform(&mut self, stream: &Stream, output: &mut TensorMut<'_>) -> Result<()> {
        self.draw(stream, false, output)
    }

    /// [`uniform`](Self::uniform) into a new tensor of `layout`.
    pub fn eval_uniform(&mut self, stream: &Stream, layout: Layout) -> Result<TensorBuf> {
        internal::new_output(stream, layout, |output| self.uniform(stream, output))
    }

    /// Queues a draw that is normal, with a mean of 0 and a variance of 1.
    #[doc(alias = "randn")]
    pub fn normal(&mut self, stream: &Stream, output: &mut TensorMut<'_>) -> Result<()> {
        self.draw(stream, true, output)
    }

    /// [`normal`](Self::normal) into a new tensor of `layout`.
    pub fn eval_normal(&mut self, stream: &Stream, layout: Layout) -> Result<TensorBuf> {
        internal::new_output(stream, layout, |output| self.normal(stream, output))
    }

    fn draw(&mut self, stream: &Stream, is_normal: bool, output: &mut TensorMut<'_>) -> Result<()> {
        check_float("the output", output.layout())?;
        internal::check_device(stream, output.memory().device())?;
        let len = count(output.layout());
        if len > 0 {
            write_through(stream, output, is_row_major(&output.placement()), |output| {
                let dtype = output.layout().dtype();
                let pack = PACK_BYTES / dtype.size();
                let kernel = RandomKernel {
                    dtype,
                    is_normal,
                    align: alignment([output.placement().start], pack),
                };
                let grid = grid(len.div_ceil(THREADS * UNROLL * pack), [THREADS, 1]);
                let kernel = kernel.kernel(&stream.device())?;
                // SAFETY: the output is `len` dense elements, and one thread writes each.
                unsafe { stream.launch(kernel, grid, (output.memory_mut(), &self.state, len)) }
            })?;
        }
        // A launch of its own, since no block of the draw knows that it is the last to read.
        self.count_draw(stream)
    }

    /// For a kernel that takes a draw, and counts it itself.
    pub(crate) fn state_mut(&mut self) -> &mut Buffer<u64> {
        &mut self.state
    }

    pub(crate) fn count_draw(&mut self, stream: &Stream) -> Result<()> {
        let mut draws = self.state.slice_mut(1..)?;
        let draws = &mut TensorMut::new(&mut draws, Layout::contiguous(DType::U64, &[])?)?;
        map(stream, Expr::<u64>::previous() + 1, draws)
    }
}

/// Whether a tensor that is not empty lies in the order in which a draw numbers its elements.
fn is_row_major(tensor: &Placement) -> bool {
    let walk = Walk::of(tensor, (0..tensor.layout.shape().len()).rev());
    walk == Walk::new([(count(&tensor.layout), 1)])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RandomKernel {
    pub(crate) dtype: DType,
    pub(crate) is_normal: bool,
    pub(crate) align: usize,
}

impl Variant for RandomKernel {
    const FILES: Files =
        files!["random" / "random.cu", "random" / "partial_packs.cuh", "random" / "philox.cuh"];

    fn source(&self) -> String {
        let Self { dtype, is_normal, align } = self;
        format!(
            "using Output = {dtype};\n\
             constexpr bool NORMAL = {is_normal};\n\
             constexpr int THREADS = {THREADS}, LEN = {len}, UNROLL = {UNROLL}, ALIGN = {align};\n\
             #include \"random.cu\"\n",
            len = PACK_BYTES / dtype.size(),
        )
    }
}
