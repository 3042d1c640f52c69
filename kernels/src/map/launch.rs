//! Finds or makes the plan of a map, and launches it.
#![allow(unsafe_code)]

use cutwater_core::{
    ArgumentList, ByValue, Device, Grid, Kernel, Result, Stream, TensorMut, internal,
};
use smallvec::SmallVec;

use super::plan::{self, ExtentArgument, Plan, WalkArgument};
use crate::{
    expr::{Applied, Member, Role},
    recent::{self, Key, Recent},
    tensor::{Placed, check_shape},
    variant::Variant,
};

/// A plan whose kernel is loaded.
struct Launch {
    kernel: &'static Kernel,
    grid: Grid,
    extent: ExtentArgument,
    walks: Vec<WalkArgument>,
}

thread_local! {
    /// `None` for outputs that are empty.
    static LAUNCHES: Recent<Option<Launch>> = Recent::default();
}

/// There is one of `outputs` for each result of the formula.
pub(crate) fn run(
    stream: &Stream,
    applied: &Applied<'_>,
    outputs: &mut [TensorMut<'_>],
) -> Result<()> {
    let (device, mut key, mut addresses) =
        (stream.device(), Key::default(), SmallVec::<[_; 4]>::new());
    key.push(device.as_raw().addr() as u64);
    applied.describe(&mut key);
    for output in &*outputs {
        internal::check_device(stream, output.memory().device())?;
        addresses.push(output.memory().as_raw());
        key.push_tensor(output.layout(), output.memory().as_raw());
    }
    let launch = recent::plan(&LAUNCHES, &key, || prepare(&device, applied, outputs))?;
    let Some(Launch { kernel, grid, extent, walks }) = &*launch else { return Ok(()) };

    let mut arguments = ArgumentList::new();
    match extent {
        ExtentArgument::Flat(extent) => arguments.push(ByValue(*extent)),
        ExtentArgument::Tiled(extent) => arguments.push(ByValue(**extent)),
    };
    let push_walk = |arguments: &mut ArgumentList<'_>, operand: usize| {
        match &walks[operand] {
            WalkArgument::Implied => arguments,
            WalkArgument::Stride(stride) => arguments.push(*stride),
            WalkArgument::Flat(walk) => arguments.push(*walk),
            WalkArgument::Tiled(walk) => arguments.push(*walk),
        };
    };
    for (operand, output) in outputs.iter_mut().enumerate() {
        push_walk(arguments.push(output.memory_mut()), operand);
    }
    applied.push_arguments(&mut arguments, &addresses, |arguments, input| {
        push_walk(arguments, addresses.len() + input)
    });
    // SAFETY: the key has each tensor's layout and alignment, so the plan is for tensors like these.
    // It reaches only the elements of each layout, which its tensor was checked to hold. Each element
    // of an output has its own memory, and one thread reads and writes it.
    unsafe { stream.launch(kernel, *grid, &mut arguments) }
}

#[cold]
fn prepare(
    device: &Device,
    applied: &Applied<'_>,
    outputs: &[TensorMut<'_>],
) -> Result<Option<Launch>> {
    let Some(first) = outputs.first().map(TensorMut::layout) else { return Ok(None) };
    let mut members = SmallVec::new();
    for output in outputs {
        check_shape("an output", output.layout(), first.shape())?;
        members.push(Member { placement: output.placement(), role: Role::Written });
    }
    applied.add_members(first.shape(), &mut members)?;
    if first.extent() == 0 {
        return Ok(None);
    }
    let Plan { kernel, grid, extent, walks } = plan::plan(applied.formula.clone(), &members);
    Ok(Some(Launch { kernel: kernel.kernel(device)?, grid, extent, walks }))
}
