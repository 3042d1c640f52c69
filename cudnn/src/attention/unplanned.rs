//! Which calls of attention go straight to our tensor-core kernel, which needs no plan.
//!
//! cuDNN takes tens of milliseconds to plan each new shape, and a server's lengths keep changing.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
};

use cutwater_core::{
    DType, ErrorKind, Result, Stream, Tensor, TensorMut,
    internal::{Settings, device_local, lock},
};
use cutwater_kernels::internal::{Bound, WholeAttention};
use cutwater_loader::Library;

use crate::limits::check_count;

/// A shape gets its plan once it has had this many operations, which are some 15 ms of our kernel
/// on Hopper.
const WORTH_A_PLAN: u64 = 1 << 42;
/// What any call counts for, however small.
const LEAST_OPERATIONS: u64 = 1 << 29;
/// Past this many, the shapes that have not earned a plan are forgotten, and if need be all.
const MOST_SHAPES: usize = 4096;

/// Set on a device whose NVRTC loads but cannot compile the kernel.
#[derive(Default)]
struct CannotCompile(OnceLock<()>);

/// Queues the call on our kernel if that takes it and `suits` agrees, and says whether it did.
pub(super) fn try_run(
    kernel: &WholeAttention,
    stream: &Stream,
    inputs: [&Tensor<'_>; 3],
    output: &mut TensorMut<'_>,
    suits: impl FnOnce(Bound) -> bool,
) -> Result<bool> {
    use ErrorKind::{CompileFailed, InvalidArgument, Other, Unsupported};

    let CannotCompile(cannot_compile) = device_local(&stream.device());
    if cannot_compile.get().is_some() {
        return Ok(false);
    }
    match kernel.run_if(stream, inputs, output, suits) {
        // The call has been checked, so `Unsupported` means code that is too new for the driver.
        Err(error) if [CompileFailed, Unsupported, Other].contains(&error.kind()) => {
            log::warn!("attention is left to cuDNN, which plans each new shape: {error}");
            cannot_compile.get_or_init(|| ());
            Ok(false)
        }
        // cuDNN does not read a bad `CUTWATER_CACHE`, and a fault of the call is found again there.
        Err(error) if error.kind() == InvalidArgument => Ok(false),
        outcome => outcome,
    }
}

/// Whether a call that the kernel takes should skip planning.
pub(super) fn is_better(
    kernel: &WholeAttention,
    stream: &Stream,
    settings: Settings,
    inputs: [&Tensor<'_>; 3],
    bound: Bound,
) -> bool {
    let [queries, keys, values] = inputs.map(|input| input.layout().shape());
    // The kernel takes these, but `Attention` refuses them.
    let is_too_large = inputs.iter().any(|input| check_count("", input.layout()).is_err());
    let is_f32 = inputs[0].layout().dtype() == DType::F32;
    if is_too_large || is_f32 || kernel.is_causal && queries[2] > keys[2] {
        return false;
    }
    if bound == Bound::Memory {
        return true;
    }
    // These must not change their kernel, or be refused, at some later call.
    if settings.repeatable || settings.autotune || settings.has_own_limit {
        return false;
    }
    let shape = [queries[0], queries[1], queries[2], keys[2], keys[3], values[3]];
    // A graph is made in order to be replayed.
    let repeats = stream.is_capturing()
        || lock(device_local::<Mutex<Tally>>(&stream.device())).count(shape, kernel.is_causal);
    !repeats || cutwater_loader::load(Library::Cudnn).is_err()
}

/// The operations so far of each shape: the batch, the heads, both lengths and both widths.
#[derive(Default)]
struct Tally(HashMap<([usize; 6], bool), u64>);

impl Tally {
    /// Counts a call, and says whether those before it have earned a plan.
    fn count(&mut self, shape: [usize; 6], is_causal: bool) -> bool {
        if self.0.len() >= MOST_SHAPES {
            self.0.retain(|_, &mut operations| operations >= WORTH_A_PLAN);
            if self.0.len() > MOST_SHAPES / 2 {
                self.0.clear();
            }
        }
        let [batch, heads, queries, keys, width, value_width] = shape.map(|size| size as u64);
        let seen = if is_causal { keys - queries / 2 } else { keys };
        let factors = [2, batch, heads, queries, seen, width + value_width];
        let operations = factors.into_iter().fold(1, u64::saturating_mul).max(LEAST_OPERATIONS);
        let so_far = self.0.entry((shape, is_causal)).or_default();
        std::mem::replace(so_far, so_far.saturating_add(operations)) >= WORTH_A_PLAN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shape_that_repeats_earns_a_plan() {
        let (mut tally, shape) =
            (Tally::default(), |batch, length| [batch, 32, length, length, 128, 128]);
        let mut calls_without = |shape| (0..).position(|_| tally.count(shape, true));
        assert_eq!(
            [shape(1, 1 << 20), shape(8, 2048), shape(1, 64)].map(&mut calls_without),
            [1, 16, 8192].map(Some)
        );
        // Lengths that never repeat neither earn a plan nor push out those that have.
        assert!((1..10_000).all(|keys| !tally.count([1, 32, 64, keys, 128, 128], false)));
        assert!(tally.0.len() <= MOST_SHAPES && tally.count(shape(8, 2048), true));
    }
}
