//! Launches the kernel of a norm's gradients, once or twice.
#![allow(unsafe_code)]

use cutwater_core::{Buffer, DType, Layout, Result, Stream, TensorBuf, TensorMut, internal};

use super::plan::{self, GradientKernel, Plan, Room, Wanted};
use crate::{
    Reduction,
    hardware::Hardware,
    reduce,
    rows::operands::{Operand, Problem},
    variant::Variant,
};

/// Queues the input's gradient, and returns the partial sums of the vectors that are wanted.
pub(super) fn run(
    stream: &Stream,
    problem: &Problem<7>,
    operands: &mut [Operand<'_>; 7],
    wanted: Wanted,
) -> Result<Buffer<f32>> {
    let device = stream.device();
    let plan = plan::plan(problem, wanted, Room::of(&device)?);
    let grid = plan.grid().dependent(Hardware::of(&device)?.overlaps_launches);
    let Plan { kernel, slabs, parts, .. } = plan;
    let mut partials = stream.alloc(parts * wanted.vectors() * problem.row_len())?;
    let mut launch = |kernel: &GradientKernel, row_sums: Option<&mut TensorMut<'_>>| {
        let mut arguments = problem.arguments(operands);
        arguments.push(row_sums.map(TensorMut::memory_mut)).push(&mut partials);
        arguments.push(slabs as u32).push(parts as u32).push(1.0 / problem.row_len() as f32);
        // SAFETY: the kernel waits for earlier ones before any access. It reaches the elements of
        // each dense row, in packs to which all tensors are aligned, and two statistics for it, which
        // the tensors were checked to hold. One thread reads and writes each. The two temporaries
        // have the shapes that the kernel states.
        unsafe { stream.launch(kernel.kernel(&device)?, grid, arguments) }
    };
    match kernel.gathering() {
        None => launch(&kernel, None)?,
        Some(gathering) => {
            let layout = Layout::contiguous(DType::F32, &[problem.rows(), slabs, 2])?;
            let of_slabs =
                internal::new_output(stream, layout, |sums| launch(&gathering, Some(sums)))?;
            let mut of_rows =
                TensorBuf::alloc(stream, Layout::contiguous(DType::F32, &[problem.rows(), 1, 2])?)?;
            reduce(stream, Reduction::Sum, &of_slabs.as_tensor(), &mut of_rows.as_tensor_mut()?)?;
            launch(&kernel, Some(&mut of_rows.as_tensor_mut()?))?;
        }
    }
    Ok(partials)
}
