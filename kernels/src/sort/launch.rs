//! Queues the passes of a sort, and hands each the scratch memory of the one before.
#![allow(unsafe_code)]

use cutwater_core::{
    Buffer, ByValue, Layout, Result, Stream, Tensor, TensorBuf, TensorMut,
    internal::may_change_between_launches,
};

use super::{
    kernel::{Step, Types},
    plan::{DIGITS, Pass, Problem, is_by_radix},
};
use crate::{
    cumsum,
    lines::{Lines, other_axes},
    temporary::copy_of,
    tensor::Placed,
    variant::Variant,
    walk::Index,
};

/// The tensors have been checked, and are not empty.
pub(super) fn run(
    stream: &Stream,
    input: &Tensor<'_>,
    axis: usize,
    descends: bool,
    mut values: Option<&mut TensorMut<'_>>,
    positions: &mut TensorMut<'_>,
) -> Result<()> {
    let [input_len, keep] = [input.layout(), positions.layout()].map(|own| own.shape()[axis]);
    let needs_snapshot = is_by_radix(input.layout().dtype(), input_len, keep)
        && may_change_between_launches(input.memory());
    let snapshot = needs_snapshot.then(|| copy_of(stream, input)).transpose()?;
    let snapshot = snapshot.as_ref().map(TensorBuf::as_tensor);
    let input = snapshot.as_ref().unwrap_or(input);

    let others = other_axes(positions.layout(), axis);
    let tensors = [
        values.as_deref().unwrap_or(positions).placement(),
        positions.placement(),
        input.placement(),
    ];
    let all = tensors.map(|tensor| Lines::new(&tensor, axis, &others));
    let lines = all[0].starts.count();
    let rank = all.iter().map(|lines| lines.starts.rank()).fold(1, usize::max);
    let types = Types::new(input.layout().dtype(), positions.layout().dtype(), input_len, rank);
    let problem = Problem { types, lines, len: input_len, keep };
    let [of_values, of_positions, of_input] =
        all.map(|lines| lines.starts.encode_with::<17>(Index::Wide, &[lines.stride]));

    let (mut from, mut from_len, mut counts) = (None::<Buffer<u8>>, 0, None);
    for Pass { kernel, grid, len, kept_len, chunk, run, digit_shift } in problem.passes() {
        let (chunks, group_bits, mut to) = (len.div_ceil(chunk), problem.group_bits(), None);
        let new_counts = || {
            TensorBuf::alloc(stream, Layout::contiguous(types.count, &[lines, DIGITS * chunks])?)
        };
        if kernel.step == Step::CountDigits {
            counts = Some(new_counts()?);
        } else if !kernel.writes_outputs {
            to = Some(stream.alloc::<u8>(lines * kept_len * types.item_bytes)?);
        }
        let sizes = [
            lines,
            len,
            kept_len,
            chunk,
            run,
            chunks,
            from_len,
            input_len,
            group_bits,
            digit_shift,
        ];
        let mut counted = counts.as_mut().map(TensorBuf::as_tensor_mut).transpose()?;
        let arguments = (
            values.as_mut().map(|values| values.memory_mut()),
            positions.memory_mut(),
            to.as_mut(),
            input.memory(),
            from.as_ref(),
            counted.as_mut().map(TensorMut::memory_mut),
            of_values,
            of_positions,
            of_input,
            ByValue(sizes.map(|size| size as u64)),
            descends,
        );
        // SAFETY: a pass reads `len` items of each line, from the input or from what the pass before
        // kept. It writes a count for each digit and chunk, or else `kept_len` items: to the scratch, or
        // last to the outputs, which have that length. Groups are read up to `input_len`. The input is
        // also read at the positions of the results, which are never padding, since at least `keep` real
        // items compete. A merge's bounds rest on sorted runs, and a distribution's on counts of the same
        // items. Both hold whatever the elements are: nothing else can write the scratch, nor an input
        // that is counted and then distributed.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }?;
        if let (Step::CountDigits, Some(counted)) = (kernel.step, &counts) {
            let mut sums = new_counts()?;
            cumsum(stream, &counted.as_tensor(), 1, &mut sums.as_tensor_mut()?)?;
            counts = Some(sums);
        } else {
            (from, from_len) = (to, kept_len);
        }
    }
    Ok(())
}
