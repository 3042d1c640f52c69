//! Finding a plan for attention, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{
    Device, Result, Stream, TensorMut,
    internal::planning::{Call, Operation, Request, Search},
};
use cutwater_kernels::{
    Expr,
    internal::{Epilogue, Staging, Sums},
    map,
};
use cutwater_loader::Library;

use super::{
    graphs::Form,
    problem::{Attend, Pass, Problem},
};
use crate::{
    engine::{Engine, Source},
    sys::cudnnBackendNumericalNote_t as Note,
};

#[derive(Debug)]
pub(super) struct Plan {
    problem: Arc<Problem>,
    /// With the length of each f32 scratch tensor. `None` where there are no scores.
    work: Option<(Engine, Vec<usize>)>,
}

impl Operation for Attend {
    type Plan = Plan;
    /// The scale, if it is not the usual one.
    type Factors = Option<f32>;
    const LIBRARY: Library = Library::Cudnn;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let operands: Vec<_> =
            request.inputs.iter().flatten().chain(&request.outputs).copied().collect();
        let (problem, settings) =
            (Arc::new(Problem::new(request.operation, &operands)?), request.settings);
        if problem.score_shape().contains(&0) {
            search.only(Plan { problem, work: None });
            return Ok(());
        }
        let version = cutwater_loader::load(Library::Cudnn)?.version();
        problem.check_support(version, device.properties().compute_capability)?;
        let staged_bytes = Staging::total_bytes(&problem.tensors)?;

        let is_ordered = settings.repeatable && problem.pass == Pass::Gradients;
        let unwanted = settings.repeatable.then_some(Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
        let forms = [
            ("native", Form::Native, problem.pass != Pass::Gradients && !problem.is_masked),
            ("spelt", Form::Spelt, !is_ordered),
            ("ordered", Form::Ordered, is_ordered),
        ];
        for (name, form, _) in forms.into_iter().filter(|&(.., applies)| applies) {
            let scratch: Vec<_> =
                form.scratch(&problem)?.iter().map(|layout| layout.extent()).collect();
            let bytes = scratch
                .iter()
                .fold(staged_bytes, |sum, len| sum.saturating_add(len * size_of::<f32>()));
            let describe = || Ok((form.describe(&problem)?, settings.room_after(bytes)?));
            let plan =
                |engine| Plan { problem: problem.clone(), work: Some((engine, scratch.clone())) };
            Source {
                device,
                is_fallback: false,
                unwanted: unwanted.as_slice(),
                unwanted_knob: None,
            }
            .offer(search, name, describe, plan)?;
        }
        Ok(())
    }

    unsafe fn run(plan: &Plan, stream: &Stream, call: Call<'_, '_, '_, Self>) -> Result<()> {
        let (Plan { problem, work }, Call { inputs, outputs, factors: scale }) = (plan, call);
        let Some((engine, scratch)) = work else {
            return without_scores(stream, problem.pass, outputs);
        };
        let (read, written) = problem.tensors.split_at(inputs.len());
        let staged =
            read.iter().zip(inputs.iter().flatten()).map(|(it, input)| it.read(stream, input));
        let stand_ins =
            written.iter().zip(&*outputs).map(|(it, output)| it.stand_in(stream, output));
        let scratch = scratch.iter().map(|&len| stream.alloc::<f32>(len));
        let (staged, mut stand_ins, mut scratch) = (
            staged.collect::<Result<Vec<_>>>()?,
            stand_ins.collect::<Result<Vec<_>>>()?,
            scratch.collect::<Result<Vec<_>>>()?,
        );
        let targets = stand_ins.iter_mut().zip(outputs.iter_mut());
        let targets = targets.map(|(stand_in, output)| {
            stand_in.as_deref_mut().unwrap_or(output.memory_mut()).write()
        });
        let accesses = staged
            .iter()
            .map(|it| it.read())
            .chain(targets)
            .chain(scratch.iter_mut().map(|it| it.write()));
        // SAFETY: these are the graph's tensors in the order of their places. The stagings have
        // checked their memory, and the caller vouches that those which are direct are still aligned.
        unsafe { engine.run(stream, accesses.enumerate(), scale.unwrap_or(problem.usual_scale)) }?;
        let results = written.iter().zip(&stand_ins).zip(outputs.iter_mut());
        results.into_iter().try_for_each(|((it, stand_in), output)| {
            it.deliver(stream, stand_in.as_deref(), output)
        })
    }
}

/// Every sum is empty.
fn without_scores(stream: &Stream, pass: Pass, outputs: &mut [&mut TensorMut<'_>]) -> Result<()> {
    outputs.iter_mut().enumerate().try_for_each(|(place, output)| match (pass, place) {
        (Pass::Training, 1) => map(stream, Expr::from(f32::NEG_INFINITY), output),
        _ => Epilogue::NOTHING.run(stream, Sums::Zero, output),
    })
}
