//! Finding a plan for a convolution, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{
    Activation, DType, Device, Result, Stream, Tensor, TensorMut,
    internal::planning::{Call, Operation, Request, Search, Settings},
};
use cutwater_kernels::internal::{Epilogue, Slide, Staging, Sums, require_kernels};
use cutwater_loader::{Library, Version};

use super::{
    geometry::{BIAS, Correlation, FILTER, Geometry, RESIDUAL, X, Y},
    route::{Route, routes},
};
use crate::{
    descriptor::Descriptor,
    engine::{Engine, Source},
    graph::{F32, Graph, Node, in_memory, integers},
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnBackendKnobType_t as Knob, cudnnBackendNumericalNote_t as Note,
        cudnnConvolutionMode_t as Mode, cudnnPointwiseMode_t as Function,
    },
};

#[derive(Debug)]
pub(super) struct Plan {
    geometry: Arc<Geometry>,
    /// `None` where there is nothing to sum.
    work: Option<(Route, Engine)>,
}

impl Operation for Correlation {
    type Plan = Plan;
    type Factors = ();
    const LIBRARY: Library = Library::Cudnn;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let geometry = Arc::new(request.operation.check(&request.inputs, request.outputs[0])?);
        if !geometry.has_sums() {
            search.only(Plan { geometry, work: None });
            return Ok(());
        }
        let unwanted_knob =
            hanging_knob(&geometry, cutwater_loader::load(Library::Cudnn)?.version());
        let settings = request.settings;
        let unwanted = &unwanted_notes(&geometry, settings);
        for is_fallback in [false, true] {
            if !search.is_empty() {
                break;
            }
            for (name, route) in routes(&geometry, settings.tf32, is_fallback)? {
                let describe = || {
                    let room = settings.room_after(Staging::total_bytes(route.stagings())?)?;
                    route.fusion.map_or_else(require_kernels, |_| Ok(()))?;
                    Ok((describe(&geometry.operation, &route)?, room))
                };
                let plan = |engine| Plan {
                    geometry: geometry.clone(),
                    work: Some((route.clone(), engine)),
                };
                Source { device, is_fallback, unwanted, unwanted_knob }
                    .offer(search, &name, describe, plan)?;
            }
        }
        Ok(())
    }

    unsafe fn run(plan: &Plan, stream: &Stream, call: Call<'_, '_, '_, Self>) -> Result<()> {
        let (Plan { geometry, work }, Call { inputs, outputs, .. }) = (plan, call);
        let (written, output) = (geometry.operation.written, &mut *outputs[0]);
        let Some((route, engine)) = work else {
            let output =
                &mut TensorMut::new(output.memory_mut(), geometry.tensors[written].layout)?;
            return finish(stream, geometry, inputs, Sums::Zero, output);
        };
        let stagings =
            route.tensors.map(Some).into_iter().chain(route.fusion.into_iter().flatten());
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
        unsafe { engine.run(stream, read.chain([(written, target.write())]), 0.0) }?;

        if route.fusion.is_some() {
            return sums.deliver(stream, stand_in.as_deref(), output);
        }
        let apart =
            stand_in.as_ref().map(|memory| Tensor::new(memory, sums.cropped()?)).transpose()?;
        let source = apart.as_ref().map_or(Sums::InOutput, Sums::Apart);
        finish(stream, geometry, inputs, source, &mut sums.own_output(output)?)
    }
}

/// The epilogue as a kernel of ours.
fn finish(
    stream: &Stream,
    geometry: &Geometry,
    inputs: &[Option<&Tensor<'_>>],
    sums: Sums<'_>,
    output: &mut TensorMut<'_>,
) -> Result<()> {
    let [residual, bias] =
        [(RESIDUAL, geometry.residual), (BIAS, geometry.bias)].map(|(place, own)| {
            inputs[place].zip(own).map(|(it, own)| Tensor::new(it.memory(), own.layout)).transpose()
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

/// The notes of engines that do worse than a plain sum in f32, or than the settings allow.
fn unwanted_notes(geometry: &Geometry, settings: Settings) -> Vec<Note> {
    let x = geometry.tensors[X].layout;
    let dtype = x.dtype();
    let mut notes = vec![
        Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        // Transformed tiles spread one input's error, or its NaN, over outputs that do not use it.
        Note::CUDNN_NUMERICAL_NOTE_FFT,
        Note::CUDNN_NUMERICAL_NOTE_WINOGRAD,
    ];
    // The forward engines for images of up to four channels bear this note, and yet round only once.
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

/// cuDNN 9.14 offers an engine of thread block clusters for 3-D input gradients with both a stride
/// and a dilation, and that engine can hang the GPU. 9.19 does not offer it.
fn hanging_knob(geometry: &Geometry, version: Version) -> Option<Knob> {
    let any = |value: fn(&Slide) -> usize| geometry.slides.iter().any(|slide| value(slide) > 1);
    let is_affected = geometry.operation.written == X
        && geometry.slides.len() == 3
        && version < Version::new(9, 19, 0);
    (is_affected && any(|it| it.stride) && any(|it| it.dilation))
        .then_some(Knob::CUDNN_KNOB_TYPE_TILE_CGA_M)
}

fn describe(operation: &Correlation, route: &Route) -> Result<Graph> {
    let [x, filter, y] =
        [X, FILTER, Y].map(|place| in_memory(place, route.tensors[place].layout()));
    let mut nodes = [x?, filter?, y?];
    // In the order that cuDNN's ready-made kernels have: the residual, the bias, the activation.
    let mut steps = Vec::new();
    if let Some(terms) = route.fusion {
        for (place, term) in [RESIDUAL, BIAS].into_iter().zip(terms) {
            let term = term.map(|term| in_memory(place, term.layout())).transpose()?;
            steps.extend(term.map(|term| (Function::CUDNN_POINTWISE_ADD, Some(term))));
        }
        steps.extend(operation.activation.map(|activation| (function(activation), None)));
    }
    let (mut graph, output) = (Graph::default(), nodes[operation.written].clone());
    if !steps.is_empty() {
        nodes[operation.written] = graph.link(F32, &output.layout)?;
    }
    correlate(&mut graph, operation.written, &route.slides, &nodes)?;
    let mut value = nodes[operation.written].clone();
    for (step, (function, term)) in steps.iter().enumerate() {
        let inputs: Vec<_> = [&value].into_iter().chain(term).collect();
        value = graph.map(*function, &inputs, (step + 1 == steps.len()).then(|| output.clone()))?;
    }
    Ok(graph)
}

fn function(activation: Activation) -> Function {
    match activation {
        Activation::Relu => Function::CUDNN_POINTWISE_RELU_FWD,
        Activation::Gelu => Function::CUDNN_POINTWISE_GELU_FWD,
        Activation::GeluTanh => Function::CUDNN_POINTWISE_GELU_APPROX_TANH_FWD,
        _ => Function::CUDNN_POINTWISE_SWISH_FWD,
    }
}

/// cuDNN infers the groups from the channels of X and of the filter.
fn correlate(graph: &mut Graph, written: usize, slides: &[Slide], nodes: &[Node; 3]) -> Result<()> {
    let each = |value: fn(&Slide) -> usize| integers(slides.iter().map(value));
    let window = Descriptor::new(Kind::CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
        .set(Name::CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[F32])?
        .set(Name::CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[Mode::CUDNN_CROSS_CORRELATION])?
        .set(Name::CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[slides.len() as i64])?
        .set(Name::CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &each(|it| it.stride))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &each(|it| it.before))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &each(|it| it.after))?
        .set(Name::CUDNN_ATTR_CONVOLUTION_DILATIONS, &each(|it| it.dilation))?
        .into_part()?;
    let (kind, [settings, alpha, beta, tensors @ ..]) = match written {
        Y => (
            Kind::CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
            ],
        ),
        X => (
            Kind::CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            ],
        ),
        _ => (
            Kind::CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                Name::CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
            ],
        ),
    };
    let operation = Descriptor::new(kind)?
        .set_part(settings, &window)?
        .set(alpha, &[1f32])?
        .set(beta, &[0f32])?;
    graph.add(operation, tensors.into_iter().zip(nodes))
}
