//! Attention and its gradients.
#![allow(unsafe_code)]

use cutwater_core::{ByValue, DType, Layout, Result, Slice, Stream, Tensor, TensorMut, error};

use super::{THREADS, TILE, grid};
use crate::{
    sequences::{BoundedSequences, Packing},
    tensor::{check_dtype, check_float, check_shape},
    variant::{Files, Variant, files},
};

// `enum Role` of `attention.cu`.
const QUERIES: usize = 0;
pub(crate) const KEYS: usize = 1;
const VALUES: usize = 2;
pub(crate) const OUTPUT: usize = 3;
const LOG_SUMS: usize = 4;
const OUTPUT_GRADIENT: usize = 5;
const WRITTEN: usize = 6;
const SEEDS: usize = 7;
const ROLES: usize = 8;

/// Every tensor has the axes `[batch, heads, length, width]`, but the log sums, which are f32, have
/// no width. There is at least one score.
#[derive(Clone, Copy, Debug)]
pub struct FallbackAttention<'a> {
    pub is_causal: bool,
    pub scale: f32,
    /// The share of the weights to drop, and i64 seeds of the shape `[batch, heads, 1 or more]`.
    pub dropout: Option<(f32, &'a Tensor<'a>)>,
    /// The starts of packed sequences. The results of tokens that are in none are left alone.
    pub packed: Option<(Packing, &'a Tensor<'a>)>,
}

impl FallbackAttention<'_> {
    pub fn forward(
        &self,
        stream: &Stream,
        queries_keys_values: &[&Tensor<'_>; 3],
        output: &mut TensorMut<'_>,
        log_sums: Option<&mut TensorMut<'_>>,
    ) -> Result<()> {
        self.launch(
            stream,
            self.bound(stream)?.as_ref(),
            OUTPUT,
            queries_keys_values,
            output,
            log_sums,
        )
    }

    /// `inputs` are the queries, keys, values, output, log sums and the output's gradient, and
    /// `gradients` those of the first three.
    pub fn gradients(
        &self,
        stream: &Stream,
        inputs: &[&Tensor<'_>; 6],
        gradients: &mut [&mut TensorMut<'_>],
    ) -> Result<()> {
        let sequences = self.bound(stream)?;
        let mut each = [QUERIES, KEYS, VALUES].into_iter().zip(gradients);
        each.try_for_each(|(role, gradient)| {
            self.launch(stream, sequences.as_ref(), role, inputs, gradient, None)
        })
    }

    fn bound(&self, stream: &Stream) -> Result<Option<BoundedSequences>> {
        self.packed.map(|(packing, starts)| packing.bound(stream, starts, &[1])).transpose()
    }

    /// `written` has the shape of the tensor with the role `result`.
    fn launch(
        &self,
        stream: &Stream,
        sequences: Option<&BoundedSequences>,
        result: usize,
        inputs: &[&Tensor<'_>],
        written: &mut TensorMut<'_>,
        new_log_sums: Option<&mut TensorMut<'_>>,
    ) -> Result<()> {
        let mut layouts: [_; ROLES] =
            std::array::from_fn(|role| inputs.get(role).map(|input| *input.layout()));
        layouts[WRITTEN] = Some(*written.layout());
        layouts[LOG_SUMS] = layouts[LOG_SUMS].or(new_log_sums.as_ref().map(|sums| *sums.layout()));
        let sizes = self.check(
            [QUERIES, KEYS, VALUES].map(|role| inputs[role].layout()),
            result,
            &layouts,
        )?;
        layouts[SEEDS] = self.dropout.map(|(_, seeds)| *seeds.layout());

        let [batch, heads, rows, width] = [0, 1, 2, 3].map(|axis| written.layout().shape()[axis]);
        let slabs = width.div_ceil(TILE).clamp(1, 2);
        let sequence_count = self.packed.map_or(0, |(packing, _)| packing.sequences);
        let row_tiles = rows.div_ceil(TILE) + sequence_count;
        let jobs = batch * heads * row_tiles * width.div_ceil(slabs * TILE).max(1);
        // `struct Problem` of `attention.cu`.
        let mut problem = [0u64; 4 * ROLES + 10];
        for (words, layout) in problem.chunks_mut(4).zip(&layouts) {
            let strides = layout.as_ref().map_or(&[][..], Layout::strides);
            words.iter_mut().zip(strides).for_each(|(word, &stride)| *word = stride as u64);
        }
        let rest =
            sizes.into_iter().chain([self.is_causal.into(), row_tiles, sequence_count, jobs]);
        problem[4 * ROLES..].iter_mut().zip(rest).for_each(|(word, value)| *word = value as u64);

        let (element, has_dropout) = (written.layout().dtype(), self.dropout.is_some());
        let kernel = AttentionKernel { element, result, slabs, has_dropout };
        let starts = sequences.map(|sequences| sequences.offsets(0)).transpose()?;
        let read =
            |role: usize| -> Option<&Slice<u8>> { inputs.get(role).map(|input| input.memory()) };
        let arguments = (
            written.memory_mut(),
            new_log_sums.map(|sums| sums.memory_mut()),
            read(QUERIES),
            read(KEYS),
            read(VALUES),
            read(OUTPUT),
            read(LOG_SUMS),
            read(OUTPUT_GRADIENT),
            self.dropout.map(|(_, seeds)| seeds.memory()),
            starts.as_deref(),
            sequences.map(|sequences| &*sequences.lengths),
            ByValue(problem),
            self.scale,
            self.dropout.map_or(0.0, |(share, _)| share),
        );
        // SAFETY: the pass has all the tensors that it reads. The kernel compares each row and column
        // with the sizes that every layout was checked against, and so reaches only their elements.
        // Bounded sequences lie within those rows and do not overlap, so one thread writes each
        // element of an output.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid(jobs), arguments) }
    }

    /// Returns the heads, the key heads, both lengths and both widths.
    fn check(
        &self,
        [q, k, v]: [&Layout; 3],
        result: usize,
        layouts: &[Option<Layout>; ROLES],
    ) -> Result<[usize; 6]> {
        let misfit = || error!(InvalidArgument, "{q}, {k} and {v} do not fit {self:?}");
        let (&[batch, heads, queries, width], &[_, key_heads, keys, value_width]) =
            (q.shape(), v.shape())
        else {
            return Err(misfit());
        };
        let has_seeds = |(_, seeds): (f32, &Tensor<'_>)| {
            let own = seeds.layout();
            own.dtype() == DType::I64
                && matches!(*own.shape(), [ref outer @ .., (1..)] if outer == [batch, heads])
        };
        let holds = |(Packing { sequences, tokens, .. }, _)| {
            sequences > 0 && [batch, queries, keys] == [1, tokens, tokens]
        };
        if [batch, heads, queries, keys].contains(&0)
            || !(self.dropout.is_none_or(has_seeds) && self.packed.is_none_or(holds))
            || !heads.is_multiple_of(key_heads)
            || self.is_causal && queries > keys
        {
            return Err(misfit());
        }
        check_float("the queries' tensor", q)?;
        let output = &[batch, heads, queries, value_width][..];
        let inputs =
            [q.shape(), &[batch, key_heads, keys, width], &[batch, key_heads, keys, value_width]];
        let written = *inputs.get(result).unwrap_or(&output);
        let shapes = inputs.into_iter().chain([output, &output[..3], output, written]);
        for (role, (layout, shape)) in layouts.iter().zip(shapes).enumerate() {
            let Some(layout) = layout else { continue };
            check_dtype("a tensor", layout, if role == LOG_SUMS { DType::F32 } else { q.dtype() })?;
            check_shape("a tensor", layout, shape)?;
        }
        Ok([heads, key_heads, queries, keys, width, value_width])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionKernel {
    pub(crate) element: DType,
    /// The role of the tensor whose gradient is computed, or that of the output.
    pub(crate) result: usize,
    /// How many tiles of the result's columns a block holds.
    pub(crate) slabs: usize,
    pub(crate) has_dropout: bool,
}

impl Variant for AttentionKernel {
    const FILES: Files =
        files!["random" / "philox.cuh", "fallback" / "tile.cuh", "fallback" / "attention.cu"];

    fn source(&self) -> String {
        let Self { element, result, slabs, has_dropout } = self;
        format!(
            "using Element = {element};\n\
             constexpr int THREADS = {THREADS}, TILE = {TILE}, SLABS = {slabs}, RESULT = {result};\n\
             constexpr bool HAS_DROPOUT = {has_dropout};\n\
             #include \"attention.cu\"\n"
        )
    }
}
