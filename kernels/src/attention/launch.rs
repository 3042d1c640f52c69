//! Checks a call of attention, and launches its kernels.
#![allow(unsafe_code)]

use cutwater_core::{
    ArgumentList, DType, Device, Layout, Result, Slice, Stream, Tensor, TensorMut, error, internal,
};

use super::{
    CachedAttention, append,
    batch::{Batch, MOST, check_scores},
    kernel::{FlashKernel, MERGE_THREADS, MergeKernel},
    plan::{Blocks, Load, MERGED_AT_ONCE, MOST_WIDTH, PARTIAL_BYTES, Tiling},
};
use crate::{
    hardware::Hardware,
    rotary::pack_len,
    tensor::{Placed, Placement, broadcast, check_dtype, check_shape},
    variant::{Variant, grid, words},
    walk::PACK_BYTES,
};

/// The keys, and then the values.
pub(super) enum Cache<'a, 'b> {
    Read([&'a Tensor<'a>; 2]),
    /// The new ones, and the caches that get them.
    Appended([&'a Tensor<'a>; 2], [&'a mut TensorMut<'b>; 2]),
}

impl Cache<'_, '_> {
    fn placements(&self) -> [Placement; 2] {
        match self {
            Self::Read(caches) => caches.map(Tensor::placement),
            Self::Appended(_, caches) => caches.each_ref().map(|cache| cache.placement()),
        }
    }

    fn new_tokens(&self) -> Option<[&Tensor<'_>; 2]> {
        match self {
            Self::Read(_) => None,
            Self::Appended(new, _) => Some(*new),
        }
    }
}

/// A call whose shapes fit each other.
pub(super) struct Checked {
    batch: Batch,
    /// The heads of queries for each head of keys.
    group: usize,
    /// With its four axes.
    mask: Option<Layout>,
    load: Load,
    tiling: Tiling,
    hardware: Hardware,
}

impl Checked {
    /// Whether a sequence's rows for one head of keys are so few that one warp holds them all.
    pub(super) fn reads_keys_once(&self) -> bool {
        self.load != Load::ManyRows && self.batch.tokens * self.group <= self.tiling.rows()
    }
}

impl CachedAttention<'_> {
    pub(super) fn attend(
        &self,
        stream: &Stream,
        queries: &Tensor<'_>,
        cache: Cache<'_, '_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let checked = self.check(&stream.device(), queries.layout(), &cache, output.layout())?;
        self.attend_checked(stream, checked, queries, cache, output)
    }

    /// `checked` is what [`check`](Self::check) gave for these tensors.
    pub(super) fn attend_checked(
        &self,
        stream: &Stream,
        checked: Checked,
        queries: &Tensor<'_>,
        cache: Cache<'_, '_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        internal::check_device(stream, output.memory().device())?;
        let Checked { batch, load, .. } = checked;
        let is_empty = output.layout().extent() == 0;
        let appends_itself =
            load != Load::ManyRows && batch.tokens == 1 && self.starts.is_none() && !is_empty;
        let mut launch = |cache: Cache<'_, '_>| match is_empty {
            true => Ok(()),
            false => self.launch(stream, &checked, queries, cache, output),
        };
        match cache {
            Cache::Appended(new, [keys, values]) if !appends_itself => {
                append::run(self, stream, new, [keys, values])?;
                launch(Cache::Read([&keys.as_tensor(), &values.as_tensor()]))
            }
            cache => launch(cache),
        }
    }

    pub(super) fn check(
        &self,
        device: &Device,
        queries: &Layout,
        cache: &Cache<'_, '_>,
        output: &Layout,
    ) -> Result<Checked> {
        let [keys, values] = cache.placements().map(|cache| cache.layout);
        let batch = Batch::new(self, ("the queries' tensor", queries), [&keys, &values])?;
        cache.new_tokens().map_or(Ok(()), |new| batch.check_new(new, queries.dtype()))?;
        let Batch { outer, tokens, key_heads, widths, capacity, .. } = batch;
        let heads = queries.shape()[1];
        if !heads.is_multiple_of(key_heads) {
            return Err(error!(
                InvalidArgument,
                "the queries have {heads} heads and the keys {key_heads}; give the keys a number \
                 that divides the queries'"
            ));
        }
        if widths.iter().any(|width| !(1..=MOST_WIDTH).contains(width)) {
            return Err(error!(
                Unsupported,
                "the keys and the values have the widths {widths:?}; give each one from 1 to {MOST_WIDTH}"
            ));
        }
        check_scores([
            outer,
            heads,
            tokens,
            self.window.map_or(capacity, |own| own.min(capacity)),
        ])?;
        check_dtype("the output", output, queries.dtype())?;
        check_shape("the output", output, &[outer, heads, tokens, widths[1]])?;
        for (what, number) in [("scale", self.scale), ("soft cap", self.soft_cap)] {
            if let Some(number) = number.filter(|number| !(number.is_finite() && *number > 0.0)) {
                return Err(error!(
                    InvalidArgument,
                    "the {what} of attention is {number}; give a positive, finite one"
                ));
            }
        }
        if self.window == Some(0) {
            return Err(error!(InvalidArgument, "a window of 0 keys hides all; give it 1 or more"));
        }
        let mask = self.mask.map(|mask| match mask.layout().dtype() {
            DType::U8 | DType::F32 | DType::F16 | DType::BF16 => {
                broadcast("the mask", mask.layout(), &[outer, heads, tokens, capacity])
            }
            _ => Err(error!(
                Unsupported,
                "the mask is {}, but must be u8, f32, f16 or bf16; `copy` converts",
                mask.layout()
            )),
        });
        let (mask, group, hardware) =
            (mask.transpose()?, heads / key_heads.max(1), Hardware::of(device)?);
        let load = Load::of(&batch, group);
        let tiling = Tiling::new(load, queries.dtype(), widths, &hardware)?;
        Ok(Checked { batch, group, mask, load, tiling, hardware })
    }

    /// The output is not empty. If there are new keys, each sequence has one, and few rows.
    fn launch(
        &self,
        stream: &Stream,
        &Checked { ref batch, group, mask, tiling, ref hardware, .. }: &Checked,
        queries: &Tensor<'_>,
        cache: Cache<'_, '_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (device, element) = (stream.device(), queries.layout().dtype());
        let (to, from, caches) = (output.placement(), queries.placement(), cache.placements());
        let new = cache.new_tokens().map_or([from; 2], |new| new.map(Tensor::placement));
        let len = pack_len(self.rotary.map_or(0, |rotary| rotary.pairs()), &[from, new[0], new[1]]);
        let merge =
            MergeKernel { element, width: batch.widths[1], stores_pairs: pack_len(0, &[to]) > 1 };
        let kernel = FlashKernel {
            output: merge.clone(),
            key_width: batch.widths[0],
            group,
            tiling,
            indices: batch.indices,
            mask: mask.map(|mask| mask.dtype()),
            has_cap: self.soft_cap.is_some(),
            appends: cache.new_tokens().is_some(),
            // Short packs spread a few rows over more threads.
            len: match tiling.row_warps {
                1 => len.min((4 * batch.widths[0] / tiling.threads()).max(2).next_power_of_two()),
                _ => len,
            },
            has_runs: self.page_table.is_none() || batch.page_size.is_multiple_of(16),
            is_aligned: pack_len(0, &caches) * element.size() == PACK_BYTES,
        };

        let behind = self.window.map_or(MOST, |keys| (keys - 1).min(MOST));
        let ahead = if self.is_causal { 0 } else { behind };
        let reach = batch.capacity.min(behind + ahead + 1);
        let heads = batch.key_heads * group;
        let pairs = batch.outer * batch.tokens * heads * batch.widths[1].div_ceil(2);
        let most_splits = self.workspace_limit / (pairs * PARTIAL_BYTES);
        let Blocks {
            row_tiles,
            splits,
            eager_splits,
            long_span,
            is_clustered,
            resident,
            shared_bytes,
        } = Blocks::new(batch, group, [reach, most_splits], (&tiling, element), hardware);
        let blocks = grid(row_tiles * batch.key_heads * splits, [tiling.threads(), 1])
            .shared_memory(shared_bytes)
            .dependent(hardware.overlaps_launches);
        let blocks = if is_clustered { blocks.cluster([splits as u32, 1, 1]) } else { blocks };

        let scale = self.scale.unwrap_or((batch.widths[0] as f32).sqrt().recip());
        let cap = self.soft_cap.unwrap_or(1.0);
        let early_blocks = if hardware.overlaps_launches { resident } else { 0 };
        // `struct Problem` of `work.cuh`.
        let problem = words::<39>(&[
            to.layout.strides(),
            from.layout.strides(),
            &taken_strides(&caches[0].layout),
            &taken_strides(&caches[1].layout),
            new[0].layout.strides(),
            new[1].layout.strides(),
            mask.as_ref().map_or(&[0; 4], Layout::strides),
            &[row_tiles, batch.key_heads, splits, eager_splits, long_span, behind, ahead],
            &[is_clustered.into(), early_blocks],
            &[scale / cap, cap].map(|number| number.to_bits() as usize),
        ]);

        // Loaded whether or not this call needs it, so that a longer one finds it ready.
        let (kernel, merge) = (kernel.kernel(&device)?, merge.kernel(&device)?);
        let partials = (splits > 1 && !is_clustered)
            .then(|| stream.alloc::<u8>(pairs * splits * PARTIAL_BYTES));
        let mut partials = partials.transpose()?;

        let mut arguments = ArgumentList::new();
        arguments.push(output.memory_mut()).push(partials.as_deref_mut());
        let new: [Option<&Slice<u8>>; 2] = match cache {
            Cache::Read([keys, values]) => {
                arguments.push(keys.memory()).push(values.memory());
                [None; 2]
            }
            Cache::Appended(new, [keys, values]) => {
                arguments.push(keys.memory_mut()).push(values.memory_mut());
                new.map(|new| Some(new.memory()))
            }
        };
        arguments.push(queries.memory()).push(new[0]).push(new[1]);
        arguments.push(self.mask.map(Tensor::memory));
        batch.push_arguments(self, &mut arguments);
        arguments.push(problem);
        // SAFETY: `check` has compared every shape with the batch's sizes, by which `sequences.cuh`
        // bounds each length, start and page, and the packs are those that the tensors are aligned
        // to. There is room for every split's partials. The caches are written only if they were
        // passed for that. Before it waits for earlier kernels, the kernel writes nothing, and what
        // it reads only chooses what to prefetch.
        unsafe { stream.launch(kernel, blocks, arguments) }?;

        let Some(partials) = partials else { return Ok(()) };
        let team = splits.div_ceil(MERGED_AT_ONCE).next_power_of_two();
        let blocks = grid((pairs * team).div_ceil(MERGE_THREADS), [MERGE_THREADS, 1]);
        let strides = words::<4>(&[to.layout.strides()]);
        let arguments = (
            output.memory_mut(),
            &partials,
            strides,
            batch.outer,
            batch.tokens,
            heads,
            splits as i32,
            team.ilog2(),
        );
        // SAFETY: the kernel waits for the one before. A thread then reads the partials of two
        // elements of the output, and writes those.
        unsafe { stream.launch(merge, blocks.dependent(hardware.overlaps_launches), arguments) }
    }
}

/// With 0 for an axis of one element. The kernel forms the addresses of keys that it does not read,
/// and those must be aligned too.
fn taken_strides(layout: &Layout) -> [usize; 4] {
    std::array::from_fn(|axis| if layout.shape()[axis] > 1 { layout.strides()[axis] } else { 0 })
}
