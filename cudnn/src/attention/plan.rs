//! Finding a plan for attention, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{Device, Result, Stream, TensorMut, error};
use cutwater_kernels::{
    Expr,
    internal::{FallbackAttention, WholeAttention},
    map,
};
use cutwater_loader::Library;
use cutwater_planning::{
    Call, Epilogue, Halves, Operation, Platform, Request, Search, Settings, Staging, Sums,
};

use super::{
    course::Course,
    graphs::{self, Form},
    halves,
    problem::{AttentionOp, Pass, Probability, Problem, split_inputs},
    seeds, unplanned,
};
use crate::{
    engine::{Engine, EngineList, EngineQuery, EngineSource, NewMemory},
    sys::cudnnBackendNumericalNote_t as Note,
};

#[derive(Debug)]
pub(crate) struct Plan {
    problem: Arc<Problem>,
    work: Work,
}

#[derive(Debug)]
enum Work {
    NoScores,
    /// An engine of cuDNN, and the length of each f32 scratch tensor that it needs.
    Engine(Engine, Vec<usize>),
    Halves(Halves<AttentionOp>),
    OwnKernel,
}

impl Operation for AttentionOp {
    type Plan = Plan;
    /// The scale, if it is not the usual one.
    type Coefficients = Option<f32>;
    const LIBRARY: Library = Library::Cudnn;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let (inputs, seeds, starts) = split_inputs(&request.inputs);
        let [seeds, starts] = [seeds, starts].map(|own| own.map(|own| own.layout));
        let operands: Vec<_> = inputs.iter().flatten().chain(&request.outputs).copied().collect();
        let &Request { operation, settings, .. } = request;
        let mut problem = Problem::new(operation, &operands, starts)?;
        if problem.score_shape().contains(&0) {
            search.only("no scores", Plan { problem: Arc::new(problem), work: Work::NoScores });
            return Ok(());
        }
        let course = Course::of(&problem, Platform::of(device, Self::LIBRARY)?, settings)?;
        if let Course::Cudnn { needs_second_query: true, .. } = course {
            problem = problem.with_second_query()?;
        }
        let problem = Arc::new(problem);
        let plan = |work| Plan { problem: problem.clone(), work };
        let in_halves =
            |halves: Option<Result<_>>| halves.map(|halves| Ok(plan(Work::Halves(halves?))));
        let by_head = || in_halves(halves::by_head(&problem, seeds, settings));
        match course {
            Course::OwnKernel => {}
            Course::HalvesByHead => search.halves(by_head()),
            Course::HalvesByKey(middle) => {
                search.halves(in_halves(halves::by_key(&problem, middle, settings)))
            }
            Course::Cudnn { has_native, .. } => {
                offer_engines(search, device, &problem, has_native, settings)?;
                // The other pass takes cuDNN's mask, so a refusal is better than any other plan.
                if operation.dropout.is_some() {
                    return Ok(());
                }
            }
        }
        if operation.is_plain() && search.needs_smaller_parts() {
            search.halves(by_head());
        }
        search.last_resort(|| Ok(plan(Work::OwnKernel)));
        Ok(())
    }

    unsafe fn run(
        Plan { problem, work }: &Plan,
        stream: &Stream,
        settings: Settings,
        call: Call<'_, '_, '_, Self>,
    ) -> Result<()> {
        match work {
            Work::NoScores => without_scores(stream, problem.operation, call.outputs),
            // SAFETY: the caller vouches that the plan is for these tensors.
            Work::Engine(engine, scratch) => unsafe {
                on_cudnn(stream, problem, engine, scratch, call)
            },
            Work::Halves(halves) => halves.run(stream, settings, call),
            Work::OwnKernel => on_own_kernel(stream, problem, settings, call),
        }
    }
}

fn offer_engines(
    search: &mut Search<Plan>,
    device: &Device,
    problem: &Arc<Problem>,
    has_native: bool,
    settings: Settings,
) -> Result<()> {
    let staged_bytes = Staging::total_bytes(&problem.tensors)?;
    let is_backward = problem.operation.pass == Pass::Gradients;
    let is_deterministic = settings.repeatable && is_backward;
    let unwanted = settings.repeatable.then_some(Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
    let source = EngineSource {
        device,
        list: EngineList::Ranked,
        unwanted: unwanted.as_slice(),
        unwanted_knobs: &[],
        unwanted_numbers: &[],
    };
    let is_bare = !is_backward && !problem.is_masked && problem.operation.is_plain();
    let forms = [
        ("native", Form::Native, has_native && is_bare),
        ("spelt", Form::Composite, !is_deterministic),
        ("ordered", Form::Deterministic, is_deterministic),
    ];
    for (name, form, _) in forms.into_iter().filter(|&(.., applies)| applies) {
        let scratch: Vec<_> = form.scratch(problem)?.iter().map(|scratch| scratch.len).collect();
        let bytes = scratch
            .iter()
            .fold(staged_bytes, |sum, len| sum.saturating_add(len * size_of::<f32>()));
        let ask = || {
            let room = settings.room_after(bytes)?;
            Ok(EngineQuery { graph: form.describe(problem)?, room, sums_alone: None })
        };
        let plan =
            |engine| Plan { problem: problem.clone(), work: Work::Engine(engine, scratch.clone()) };
        source.offer(search, name, ask, plan)?;
    }
    Ok(())
}

fn on_own_kernel(
    stream: &Stream,
    problem: &Problem,
    Settings { workspace_limit, .. }: Settings,
    call: Call<'_, '_, '_, AttentionOp>,
) -> Result<()> {
    let (inputs, seeds, starts) = split_inputs(call.inputs);
    let kernel = FallbackAttention {
        is_causal: problem.is_masked,
        scale: call.coefficients.unwrap_or(problem.usual_scale),
        dropout: problem.operation.dropout.map(Probability::get).zip(seeds),
        packed: problem.packing.zip(starts),
    };
    if problem.packing.is_some() {
        without_scores(stream, problem.operation, call.outputs)?;
    }
    match (inputs, call.outputs) {
        (&[Some(q), Some(k), Some(v)], [output]) => {
            let FallbackAttention { is_causal, scale, .. } = kernel;
            let faster = WholeAttention { is_causal, scale: Some(scale), workspace_limit };
            match unplanned::try_run(&faster, stream, [q, k, v], output, |_| true)? {
                true => Ok(()),
                false => kernel.forward(stream, &[q, k, v], output, None),
            }
        }
        (&[Some(q), Some(k), Some(v)], [output, log_sums]) => {
            kernel.forward(stream, &[q, k, v], output, Some(log_sums))
        }
        (&[Some(q), Some(k), Some(v), Some(output), Some(log_sums), Some(upstream)], gradients) => {
            kernel.gradients(stream, &[q, k, v, output, log_sums, upstream], gradients)
        }
        _ => Err(error!(Other, "a tensor is missing")),
    }
}

/// # Safety
///
/// The tensors have the layouts and the alignments that the problem was made from.
unsafe fn on_cudnn(
    stream: &Stream,
    problem: &Problem,
    engine: &Engine,
    scratch: &[usize],
    Call { inputs, outputs, coefficients: scale }: Call<'_, '_, '_, AttentionOp>,
) -> Result<()> {
    let (inputs, seeds, starts) = split_inputs(inputs);
    let (read, written) = problem.tensors.split_at(inputs.len());
    let staged = read
        .iter()
        .zip(inputs.iter().flatten())
        .map(|(staging, input)| staging.read(stream, input));
    let stand_ins =
        written.iter().zip(&*outputs).map(|(staging, output)| staging.stand_in(stream, output));
    // Where packed sequences leave gaps, Hopper's gradients read scratch memory that nothing has
    // written: https://github.com/NVIDIA/TransformerEngine/issues/2186
    let reads_unwritten = problem.packing.is_some() && problem.operation.pass == Pass::Gradients;
    let new_memory: NewMemory = if reads_unwritten { Stream::zeros } else { Stream::alloc };
    let scratch = scratch.iter().map(|&len| new_memory(stream, len * size_of::<f32>()));
    let (staged, mut stand_ins, mut scratch) = (
        staged.collect::<Result<Vec<_>>>()?,
        stand_ins.collect::<Result<Vec<_>>>()?,
        scratch.collect::<Result<Vec<_>>>()?,
    );
    let row_strides = problem.tensors.iter().map(|tensor| tensor.layout().strides()[2]);
    let sequences = problem.packing.zip(starts).map(|(packing, starts)| {
        // cuDNN writes nothing for a token of no sequence.
        for (stand_in, output) in stand_ins.iter_mut().zip(outputs.iter_mut()) {
            match stand_in {
                Some(memory) => stream.zero(memory),
                None => Epilogue::NOTHING.run(stream, Sums::Zero, output),
            }?;
        }
        packing.bound(stream, starts, &row_strides.collect::<Vec<_>>())
    });
    let (sequences, seed) = (sequences.transpose()?, seeds.map(seeds::first).transpose()?);
    let places = 0..problem.tensors.len();
    let offsets = sequences.iter().flat_map(|own| places.clone().map(|place| own.offsets(place)));
    let offsets = offsets.collect::<Result<Vec<_>>>()?;
    let lengths =
        sequences.iter().flat_map(|own| graphs::LENGTHS.map(|id| (id, own.lengths.read())));
    let others = (graphs::FIRST_OFFSETS..)
        .zip(offsets.iter().map(|offsets| offsets.read()))
        .chain(
            graphs::SEED_AND_OFFSET.into_iter().zip(seed.iter().flatten().map(|word| word.read())),
        )
        .chain(lengths);

    let targets = stand_ins.iter_mut().zip(outputs.iter_mut());
    let targets = targets
        .map(|(stand_in, output)| stand_in.as_deref_mut().unwrap_or(output.memory_mut()).write());
    let accesses = staged
        .iter()
        .map(|input| input.read())
        .chain(targets)
        .chain(scratch.iter_mut().map(|buffer| buffer.write()));
    let scale = scale.unwrap_or(problem.usual_scale);
    // SAFETY: these are the graph's tensors in the order of their places. The stagings have
    // checked their memory, and the caller vouches that those which are direct are still aligned.
    // Packed sequences have been bounded, so each lies within the tokens of every tensor.
    unsafe { engine.run(stream, accesses.enumerate().chain(others), scale, new_memory) }?;
    let results = written.iter().zip(&stand_ins).zip(outputs.iter_mut());
    results.into_iter().try_for_each(|((staging, stand_in), output)| {
        staging.deliver(stream, stand_in.as_deref(), output)
    })
}

/// Fills the outputs of a call that has no scores. Every sum is then empty, so the results are 0
/// and the log sums −∞, except that packed tokens of no sequence have 0 there too.
fn without_scores(
    stream: &Stream,
    AttentionOp { pass, longest, .. }: AttentionOp,
    outputs: &mut [&mut TensorMut<'_>],
) -> Result<()> {
    outputs.iter_mut().enumerate().try_for_each(|(place, output)| match (pass, place, longest) {
        (Pass::Training, 1, None) => map(stream, Expr::from(f32::NEG_INFINITY), output),
        _ => Epilogue::NOTHING.run(stream, Sums::Zero, output),
    })
}
