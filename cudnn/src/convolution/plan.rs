//! Finding a plan for a convolution, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{DType, Device, Result, Stream, Tensor, TensorMut, error};
use cutwater_kernels::internal::{FallbackConvolution, Slide, Unknown, byte_len, require_kernels};
use cutwater_loader::Library;
use cutwater_planning::{
    Call, Epilogue, Halves, Operation, Platform, Request, Search, Settings, Staging, Sums,
};

use super::{
    geometry::{BIAS, Correlation, FILTER, Geometry, RESIDUAL, X, Y},
    graphs::describe,
    halves::halves,
    route::{Choices, Route, routes},
};
use crate::{
    defects::{CONVOLUTION, ForConvolution as Workaround},
    engine::{Engine, EngineList, EngineQuery, EngineSource},
    envelope::{self, Verdict},
    limits::{MOST_BYTES, count},
    sys::cudnnBackendNumericalNote_t as Note,
};

#[derive(Debug)]
pub(crate) struct Plan {
    geometry: Arc<Geometry>,
    work: Work,
}

#[derive(Debug)]
enum Work {
    NoSums,
    Engine(Box<Route>, Engine),
    Halves(Halves<Correlation>),
    OwnKernel,
}

type Inputs<'a> = [Option<&'a Tensor<'a>>];

impl Operation for Correlation {
    type Plan = Plan;
    type Coefficients = ();
    const LIBRARY: Library = Library::Cudnn;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let geometry = Arc::new(request.operation.check(&request.inputs, request.outputs[0])?);
        let (plan, settings) = (|work| Plan { geometry: geometry.clone(), work }, request.settings);
        if !geometry.has_sums() {
            search.only("no sums", plan(Work::NoSums));
            return Ok(());
        }
        let workarounds =
            Platform::of(device, Self::LIBRARY)?.workarounds(CONVOLUTION, &geometry, settings);
        let verdict = match envelope::of_convolution(&geometry) {
            _ if workarounds.contains(&Workaround::OwnKernel) => Verdict::Outside,
            Verdict::Inside if workarounds.contains(&Workaround::Halve) => Verdict::TooLarge,
            verdict => verdict,
        };
        if verdict == Verdict::Inside {
            offer_engines(search, device, &geometry, &workarounds, settings)?;
        }
        // Halving shrinks only the images, so it helps only while they take a fair part of the
        // workspace limit.
        let image_bytes =
            [X, Y].map(|place| count(&geometry.tensors[place].layout) * geometry.dtype().size());
        let is_worth_halving =
            image_bytes.iter().any(|&bytes| bytes > settings.workspace_limit.min(MOST_BYTES) / 64);
        if verdict == Verdict::TooLarge || search.needs_smaller_parts() && is_worth_halving {
            let halves = halves(&geometry, request.inputs[BIAS].map(|bias| bias.layout), settings);
            search.halves(halves.map(|halves| Ok(plan(Work::Halves(halves?)))));
        }
        search.last_resort(|| Ok(plan(Work::OwnKernel)));
        Ok(())
    }

    fn terms_per_sum(request: &Request<Self>, place: usize) -> usize {
        let output = request.outputs[0];
        let [filter, y] = [FILTER, Y].map(|place| request.inputs[place].unwrap_or(output).layout);
        let products = count(&y).saturating_mul(filter.shape()[1..].iter().product());
        if [RESIDUAL, BIAS].contains(&place) { 1 } else { products / count(&output.layout).max(1) }
    }

    unsafe fn run(
        Plan { geometry, work }: &Plan,
        stream: &Stream,
        settings: Settings,
        call: Call<'_, '_, '_, Self>,
    ) -> Result<()> {
        match work {
            Work::Halves(halves) => halves.run(stream, settings, call),
            // SAFETY: the caller vouches that the plan is for these tensors.
            Work::Engine(route, engine) => unsafe {
                on_cudnn(stream, geometry, route, engine, call)
            },
            Work::NoSums | Work::OwnKernel => {
                let layout = geometry.tensors[geometry.operation.written].layout;
                let output = &mut TensorMut::new(call.outputs[0].memory_mut(), layout)?;
                if !geometry.has_sums() {
                    return finish(stream, geometry, call.inputs, Sums::Zero, output);
                }
                on_own_kernel(stream, geometry, call.inputs, output)?;
                finish(stream, geometry, call.inputs, Sums::InOutput, output)
            }
        }
    }
}

fn offer_engines(
    search: &mut Search<Plan>,
    device: &Device,
    geometry: &Arc<Geometry>,
    workarounds: &[Workaround],
    settings: Settings,
) -> Result<()> {
    let dtype =
        if workarounds.contains(&Workaround::Widen) { DType::F32 } else { geometry.dtype() };
    let may_fuse = search.allows_fusion()
        && dtype == geometry.dtype()
        && envelope::suits_tensor_copies(&geometry.slides)
        && !workarounds.contains(&Workaround::NoFusion);
    let knobs = workarounds.iter().filter_map(|workaround| match *workaround {
        Workaround::SkipEnginesWith(knob) => Some(knob),
        _ => None,
    });
    let numbers = workarounds.iter().filter_map(|workaround| match *workaround {
        Workaround::SkipEngine(number) => Some(number),
        _ => None,
    });
    let (unwanted_knobs, unwanted_numbers) =
        (&knobs.collect::<Vec<_>>(), &numbers.collect::<Vec<_>>());
    let unwanted = &unwanted_notes(geometry, dtype, settings);
    // Fusing the epilogue saves one pass over the output, which does not make up for a slower
    // engine. So a fused engine is compared with the best unfused one. Autotuning needs no such
    // rule, since it times both.
    let is_fusion_optional =
        search.is_untimed() && geometry.has_epilogue() && require_kernels().is_ok();
    for &list in engine_lists(geometry, settings) {
        let is_fallback = list == EngineList::Fallback;
        if is_fallback && !search.is_empty() {
            break;
        }
        let choices = Choices { dtype, tf32: settings.tf32, may_fuse, is_exhaustive: is_fallback };
        for (name, route) in routes(geometry, choices)? {
            let ask = || {
                let room = settings.room_after(Staging::total_bytes(route.stagings())?)?;
                if [X, Y].iter().any(|&place| byte_len(route.tensors[place].layout()) > MOST_BYTES)
                {
                    return Err(error!(
                        OutOfMemory,
                        "its repacked images would be too large for cuDNN; split the batch"
                    ));
                }
                route.fusion.map_or_else(require_kernels, |_| Ok(()))?;
                let sums_alone = (is_fusion_optional && route.fusion.is_some()).then(|| {
                    describe(&geometry.operation, &Route { fusion: None, ..route.clone() })
                });
                let graph = describe(&geometry.operation, &route)?;
                Ok(EngineQuery { graph, room, sums_alone: sums_alone.transpose()? })
            };
            let plan = |engine| Plan {
                geometry: geometry.clone(),
                work: Work::Engine(Box::new(route.clone()), engine),
            };
            EngineSource { device, list, unwanted, unwanted_knobs, unwanted_numbers }
                .offer(search, &name, ask, plan)?;
        }
    }
    Ok(())
}

/// The lists to take engines from, the most promising first.
fn engine_lists(geometry: &Geometry, settings: Settings) -> &'static [EngineList] {
    use EngineList::*;
    let is_plain = |slide: &Slide| [slide.taps, slide.stride, slide.dilation] == [3, 1, 1];
    let suits_winograd = geometry.operation.groups == 1
        && geometry.slides.len() == 2
        && geometry.slides.iter().all(is_plain);
    if !(settings.winograd && suits_winograd && envelope::allows_winograd(geometry)) {
        return &[Ranked, Fallback];
    }
    // Winograd's method saves three products in four, at the price of transforming each tensor. That
    // pays when every transformed element is used often, and no tensor cores compete.
    let [x, y] = [X, Y].map(|place| geometry.tensors[place].layout);
    let positions = count(&y) / y.shape()[1];
    let pays = x.shape()[1].min(y.shape()[1]) >= 64 && positions >= 2048 && !settings.tf32;
    if pays { &[Winograd, Ranked, Fallback] } else { &[Ranked, Winograd, Fallback] }
}

/// Leaves the sums in `output`, which has the geometry's axes.
fn on_own_kernel(
    stream: &Stream,
    geometry: &Geometry,
    inputs: &Inputs<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let Geometry { operation: Correlation { written, groups, .. }, tensors, slides, .. } = geometry;
    let known = inputs
        .iter()
        .zip(tensors)
        .filter_map(|(input, own)| Some((*input)?.with_layout(own.layout)));
    let known = known.collect::<Result<Vec<_>>>()?;
    let unknown = [Unknown::X, Unknown::Filter, Unknown::Y][*written];
    FallbackConvolution { unknown, slides, groups: *groups }.run(
        stream,
        [&known[0], &known[1]],
        output,
    )
}

/// # Safety
///
/// The tensors have the layouts and the alignments that the geometry was made from.
unsafe fn on_cudnn(
    stream: &Stream,
    geometry: &Geometry,
    route: &Route,
    engine: &Engine,
    Call { inputs, outputs, .. }: Call<'_, '_, '_, Correlation>,
) -> Result<()> {
    let (written, output) = (geometry.operation.written, &mut *outputs[0]);
    let stagings = route.tensors.map(Some).into_iter().chain(route.fusion.into_iter().flatten());
    let present = stagings.zip(inputs).enumerate().filter_map(|(place, (staging, input))| {
        Some(staging?.read(stream, (*input)?).map(|memory| (place, memory)))
    });
    let staged = present.collect::<Result<Vec<_>>>()?;
    let sums = &route.tensors[written];
    let mut stand_in = sums.stand_in(stream, output)?;
    let target = stand_in.as_deref_mut().unwrap_or(output.memory_mut());
    let read = staged.iter().map(|(place, memory)| (*place, memory.read()));
    // SAFETY: the graph was made from these stagings, which have checked their memory, and the
    // caller vouches that those which are direct are still aligned.
    unsafe { engine.run(stream, read.chain([(written, target.write())]), 0.0, Stream::alloc) }?;

    if route.fusion.is_some() {
        return sums.deliver(stream, stand_in.as_deref(), output);
    }
    let apart = stand_in.as_ref().map(|memory| Tensor::new(memory, sums.cropped()?)).transpose()?;
    let source = apart.as_ref().map_or(Sums::InOutput, Sums::Apart);
    finish(stream, geometry, inputs, source, &mut sums.own_output(output)?)
}

/// The epilogue as a kernel of ours.
fn finish(
    stream: &Stream,
    geometry: &Geometry,
    inputs: &Inputs<'_>,
    sums: Sums<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let [residual, bias] =
        [(RESIDUAL, geometry.residual), (BIAS, geometry.bias)].map(|(place, own)| {
            inputs[place]
                .zip(own)
                .map(|(term, own)| Tensor::new(term.memory(), own.layout))
                .transpose()
        });
    let (residual, bias) = (residual?, bias?);
    let epilogue = Epilogue {
        beta: if residual.is_some() { 1.0 } else { 0.0 },
        residual: residual.as_ref(),
        bias: bias.as_ref(),
        activation: geometry.operation.activation,
        ..Epilogue::NOTHING
    };
    epilogue.run(stream, sums, output)
}

/// The numerical notes that rule an engine out. cuDNN marks with these the engines that are less
/// accurate than a plain sum in f32, or that do what the settings forbid.
fn unwanted_notes(geometry: &Geometry, dtype: DType, settings: Settings) -> Vec<Note> {
    let x = geometry.tensors[X].layout;
    let mut notes = vec![
        Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        // FFT and Winograd engines transform whole tiles. That spreads one input's error, or its
        // NaN, over outputs that do not depend on it.
        Note::CUDNN_NUMERICAL_NOTE_FFT,
    ];
    let allows_winograd = settings.winograd && envelope::allows_winograd(geometry);
    notes.extend((!allows_winograd).then_some(Note::CUDNN_NUMERICAL_NOTE_WINOGRAD));
    // The forward engines for images of up to four channels are marked as summing in reduced
    // precision, but round only once. So the note is accepted for them.
    let Correlation { written, groups, .. } = geometry.operation;
    let is_first_layer = written == Y && groups == 1 && x.shape()[1] <= 4;
    notes.extend(
        (!is_first_layer).then_some(Note::CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION),
    );
    // On f32 data the tensor cores work in TF32.
    notes.extend(
        (dtype == DType::F32 && !settings.tf32).then_some(Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
    );
    notes.extend(settings.repeatable.then_some(Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
    notes
}
