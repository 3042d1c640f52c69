//! The attention kernel as cuDNN's crate uses it, for calls that a plan would not pay for.
#![allow(missing_docs, reason = "hidden, and for cutwater's own crates")]

use cutwater_core::{Result, Stream, Tensor, TensorMut};

use super::{CachedAttention, launch::Cache};

/// Attention to all the keys of its tensors.
#[derive(Clone, Copy, Debug)]
pub struct WholeAttention {
    pub is_causal: bool,
    pub scale: Option<f32>,
    pub workspace_limit: usize,
}

/// What bounds a call's speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// There are so few queries that reading the keys takes longest. The kernel is then as fast as any.
    Memory,
    Arithmetic,
}

impl WholeAttention {
    /// Queues the call if the kernel takes it and `suits` agrees, and says whether it did. Without
    /// NVRTC the kernel takes none.
    pub fn run_if(
        &self,
        stream: &Stream,
        [queries, keys, values]: [&Tensor<'_>; 3],
        output: &mut TensorMut<'_>,
        suits: impl FnOnce(Bound) -> bool,
    ) -> Result<bool> {
        let Self { is_causal, scale, workspace_limit } = *self;
        let attention = CachedAttention {
            is_causal,
            scale,
            workspace_limit,
            ..CachedAttention::without_cache()
        };
        let cache = Cache::Read([keys, values]);
        let checked = attention.check(&stream.device(), queries.layout(), &cache, output.layout());
        let Some(checked) = checked.ok().filter(|checked| {
            suits(if checked.reads_keys_once() { Bound::Memory } else { Bound::Arithmetic })
        }) else {
            return Ok(false);
        };
        attention.attend_checked(stream, checked, queries, cache, output).map(|()| true)
    }
}
