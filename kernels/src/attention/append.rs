//! Storing new keys and values in a cache.
#![allow(unsafe_code)]

use cutwater_core::{ArgumentList, DType, Result, Stream, Tensor, TensorMut, internal};

use super::{
    CachedAttention,
    batch::{Batch, Indices},
};
use crate::{
    hardware::Hardware,
    rotary::pack_len,
    tensor::Placed,
    variant::{Files, Variant, files, grid, words},
};

const THREADS: usize = 256;

pub(super) fn run(
    attention: &CachedAttention<'_>,
    stream: &Stream,
    new: [&Tensor<'_>; 2],
    [keys, values]: [&mut TensorMut<'_>; 2],
) -> Result<()> {
    let tokens = ("the new keys' tensor", new[0].layout());
    let batch = Batch::new(attention, tokens, [keys.layout(), values.layout()])?;
    let element = keys.layout().dtype();
    batch.check_new(new, element)?;
    internal::check_device(stream, keys.memory().device())?;
    if new.iter().all(|new| new.layout().extent() == 0) {
        return Ok(());
    }

    let tensors = [keys.placement(), values.placement(), new[0].placement(), new[1].placement()];
    let len = pack_len(attention.rotary.map_or(0, |rotary| rotary.pairs()), &tensors);
    let [key_shares, value_shares] = batch.widths.map(|width| width.div_ceil(2 * len));
    let shares = key_shares + value_shares;
    let [a, b, c, d] = tensors.each_ref().map(|tensor| tensor.layout.strides());
    let sizes = [batch.outer, batch.key_heads];
    let problem = words::<22>(&[a, b, c, d, &sizes, &batch.widths, &[key_shares, shares]]);
    let (device, threads) =
        (stream.device(), batch.outer * batch.tokens * batch.key_heads * shares);
    let grid = grid(threads.div_ceil(THREADS), [THREADS, 1])
        .dependent(Hardware::of(&device)?.overlaps_launches);
    let kernel = AppendKernel { element, indices: batch.indices, len }.kernel(&device)?;

    let mut arguments = ArgumentList::new();
    arguments.push(keys.memory_mut()).push(values.memory_mut());
    arguments.push(new[0].memory()).push(new[1].memory());
    batch.push_arguments(attention, &mut arguments);
    arguments.push(problem);
    // SAFETY: the kernel waits for earlier ones before any access. `Batch` has checked every shape,
    // all four tensors are aligned to `len`, and `sequences.cuh` bounds each start, position and page
    // by those shapes. Tokens that are given one place leave one's numbers or the other's there.
    unsafe { stream.launch(kernel, grid, arguments) }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AppendKernel {
    pub(super) element: DType,
    pub(super) indices: Indices,
    pub(super) len: usize,
}

impl Variant for AppendKernel {
    const FILES: Files = files![
        "device" / "dependent.cuh",
        "rotary" / "heads.cuh",
        "rotary" / "rotation.cuh",
        "attention" / "sequences.cuh",
        "attention" / "append.cu",
    ];

    fn source(&self) -> String {
        let Self { element, indices, len } = self;
        format!(
            "using Element = {element};\n\
             {indices}\
             constexpr int THREADS = {THREADS}, LEN = {len};\n\
             #include \"append.cu\"\n",
            indices = indices.source(),
        )
    }
}
