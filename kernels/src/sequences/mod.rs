//! Packed sequences, whose starts are on the device. The host cannot check those, so a kernel makes
//! a valid copy for others to use.
#![allow(unsafe_code)]
#![allow(missing_docs, reason = "hidden, and for cutwater's own crates")]

pub(crate) mod samples;

use cutwater_core::{Buffer, ByValue, DType, Layout, Result, Stream, Tensor, View, error};

use crate::{
    tensor::check_index,
    variant::{Files, Variant, files, grid},
};

/// One warp goes through them all.
const MOST_SEQUENCES: usize = 1 << 20;
const MOST_LENGTH: usize = 1 << 30;
/// The tensors of attention's gradients.
const MOST_STRIDES: usize = 9;

/// What the host knows of some packed sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub sequences: usize,
    pub tokens: usize,
    /// A longer sequence is cut to this many tokens.
    pub longest: usize,
}

/// Sequences that lie in order within their tokens, and do not overlap.
#[derive(Debug)]
pub struct BoundedSequences {
    pub lengths: Buffer<i32>,
    offsets: Buffer<i64>,
    /// Even, so that each row of `offsets` is aligned to 16 bytes.
    pitch: usize,
}

impl Packing {
    pub fn new(starts: &Layout, tokens: usize, longest: usize) -> Result<Self> {
        let longest = longest.min(tokens);
        check_index("the tensor of starts", starts)?;
        match *starts.shape() {
            [len @ (1..)] if len - 1 <= MOST_SEQUENCES && longest <= MOST_LENGTH => {
                Ok(Self { sequences: len - 1, tokens, longest })
            }
            [len @ (1..)] => Err(error!(
                Unsupported,
                "there are {} sequences of up to {longest} tokens, but may be at most 2²⁰ of up to \
                 2³⁰; split the call",
                len - 1
            )),
            _ => Err(error!(
                InvalidArgument,
                "the starts are {starts}; give a vector with one for each sequence, and then the \
                 end of the last"
            )),
        }
    }

    /// Queues the bounding of `starts`, and their multiplication by each of up to 9 `strides`.
    pub fn bound(
        &self,
        stream: &Stream,
        starts: &Tensor<'_>,
        strides: &[usize],
    ) -> Result<BoundedSequences> {
        let Self { sequences, tokens, longest } =
            Self::new(starts.layout(), self.tokens, self.longest)?;
        if sequences != self.sequences || strides.len() > MOST_STRIDES {
            return Err(error!(Other, "{} does not fit {self:?}", starts.layout()));
        }
        let (pitch, rows) = ((sequences + 1).next_multiple_of(2), strides.len());
        let (mut offsets, mut lengths) = (stream.alloc(rows * pitch)?, stream.alloc(sequences)?);
        let factors: [u64; MOST_STRIDES] =
            std::array::from_fn(|row| strides.get(row).map_or(0, |&stride| stride as u64));
        let kernel = BoundKernel { start: starts.layout().dtype() }.kernel(&stream.device())?;
        let arguments = (
            &mut offsets,
            &mut lengths,
            starts.memory(),
            starts.layout().strides()[0],
            sequences,
            tokens,
            longest,
            pitch,
            rows,
            ByValue(factors),
        );
        // SAFETY: the kernel reads `sequences + 1` starts, and writes as many offsets to each row and
        // one length fewer.
        unsafe { stream.launch(kernel, grid(1, [32, 1]), arguments) }?;
        Ok(BoundedSequences { lengths, offsets, pitch })
    }
}

impl BoundedSequences {
    /// Each start, and then the last end, times the stride of this number.
    pub fn offsets(&self, stride: usize) -> Result<View<'_, i64>> {
        self.offsets.slice(stride * self.pitch..(stride + 1) * self.pitch)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct BoundKernel {
    start: DType,
}

impl Variant for BoundKernel {
    const FILES: Files = files!["sequences" / "bound_sequences.cu"];

    fn source(&self) -> String {
        format!(
            "using Start = {};\n\
             constexpr int MOST_STRIDES = {MOST_STRIDES};\n\
             #include \"bound_sequences.cu\"\n",
            self.start
        )
    }
}
