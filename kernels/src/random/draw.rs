//! A draw that is set aside, so that several calls can use the same numbers.
#![allow(unsafe_code)]

use cutwater_core::{Buffer, DType, Layout, Result, Stream, Tensor, internal};

use super::Generator;
use crate::variant::{Files, Variant, files, grid};

/// The words of a [`Draw`] that a library reads. Each is aligned to 16 bytes.
const LIBRARY_SEED: usize = 2;
const LIBRARY_OFFSET: usize = 4;

/// One draw of a [`Generator`], set aside in a few bytes of device memory by
/// [`next_draw`](Generator::next_draw).
///
/// Every call that is given it sees the same random numbers. So a dropout's backward pass finds the
/// mask of its forward pass again, and no mask is stored.
#[derive(Debug)]
#[doc(alias = "rng_state", alias = "philox_seed", alias = "philox_offset")]
pub struct Draw {
    /// Words of 64 bits: the generator's seed, the draw's number, and then those for a library.
    words: Buffer<u8>,
}

impl Draw {
    pub(super) fn words(&self) -> &Buffer<u8> {
        &self.words
    }
}

impl Generator {
    /// Queues the setting aside of the next draw, which counts as any other does. In a capture, each
    /// replay puts a fresh draw into the result.
    pub fn next_draw(&mut self, stream: &Stream) -> Result<Draw> {
        let mut words = stream.alloc((LIBRARY_OFFSET + 1) * size_of::<u64>())?;
        let kernel = DrawKernel.kernel(&stream.device())?;
        // SAFETY: one thread writes the five words, and the second of the generator's two.
        unsafe { stream.launch(kernel, grid(1, [1, 1]), (&mut words, &mut self.state)) }?;
        Ok(Draw { words })
    }
}

/// The seed and the offset for a library's own Philox, as i64 tensors of shape `[1]`.
///
/// Each draw has a seed of its own and an offset of 0. So no two draws share numbers, however many
/// the library takes and however it counts them.
pub fn seed_and_offset(draw: &Draw) -> Result<[Tensor<'_>; 2]> {
    let word = |at| internal::tensor_at(&draw.words, at, Layout::contiguous(DType::I64, &[1])?);
    Ok([word(LIBRARY_SEED)?, word(LIBRARY_OFFSET)?])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct DrawKernel;

impl Variant for DrawKernel {
    const FILES: Files = files!["random" / "draw.cu", "random" / "philox.cuh"];

    fn source(&self) -> String {
        "#include \"draw.cu\"\n".into()
    }
}
