//! Offers cuDNN's engines for a graph to a search, and runs the one that is chosen.
//!
//! In cuDNN's words, an *engine* is one implementation of a graph, its *knobs* are its tuning
//! parameters, and its *notes* describe its numerical and other behaviour.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Mutex},
};

use cutwater_core::{
    Access, Buffer, Device, Result, Stream, error,
    internal::{self, Resident, lock},
};
use cutwater_planning::{Search, blame_full_gpu};

use crate::{
    descriptor::Descriptor,
    graph::{Graph, Number},
    handle::Handles,
    status::call,
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendBehaviorNote_t as Behaviour,
        cudnnBackendDescriptorType_t as Kind, cudnnBackendHeurMode_t as Heuristic,
        cudnnBackendKnobType_t as Knob, cudnnBackendNumericalNote_t as Note, cudnnHandle_t,
    },
};

/// The most knobs that an engine can have. cuDNN does not say beforehand how many it has.
const MOST_KNOBS: usize = Knob::CUDNN_KNOB_TYPE_COUNTS.0 as usize;

#[derive(Debug)]
pub(crate) struct Engine {
    /// cuDNN's execution plan. It may own compiled kernels, so `Resident` keeps it until its queued
    /// work has finished. It is locked because not all engines can be executed by two threads at
    /// once.
    plan: Resident<Mutex<Descriptor>>,
    numbers: Vec<(i64, Number)>,
    workspace_bytes: usize,
}

/// Where a route's engines come from, and which of them will do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EngineSource<'a> {
    pub(crate) device: &'a Device,
    pub(crate) list: EngineList,
    /// An engine with any of these notes is passed over.
    pub(crate) unwanted: &'a [Note],
    /// So is one with any of these knobs.
    pub(crate) unwanted_knobs: &'a [Knob],
    /// And so are the engines with these numbers.
    pub(crate) unwanted_numbers: &'a [i64],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EngineList {
    /// Those that cuDNN expects to be fastest.
    Ranked,
    /// All that use Winograd's method. cuDNN leaves them out of its ranking on recent GPUs, even
    /// where they are twice as fast as its choice.
    Winograd,
    /// The slow engines that take almost anything.
    Fallback,
}

/// What cuDNN is asked to find engines for: a route's graph, and the limits on them.
#[derive(Debug)]
pub(crate) struct EngineQuery {
    pub(crate) graph: Graph,
    /// The most workspace that an engine may take.
    pub(crate) room: usize,
    /// The same graph without its epilogue. If it is given, an engine must use the tensor cores or
    /// be of the same [`Family`] as the best engine for this graph, so that fusion does not bring a
    /// slower kernel.
    pub(crate) sums_alone: Option<Graph>,
}

/// The kind of an engine, which is all that can be told of its speed without running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    TensorCores,
    /// Compiled at run time, and without tensor cores. These are kernels for depthwise
    /// convolutions. They accept dense ones too, and are then many times slower.
    CompiledAtRunTime,
    Precompiled,
}

impl EngineSource<'_> {
    pub(crate) fn offer<P>(
        &self,
        search: &mut Search<P>,
        route: &str,
        ask: impl FnOnce() -> Result<EngineQuery>,
        plan: impl Fn(Engine) -> P,
    ) -> Result<()> {
        let list = |handle| {
            let EngineQuery { graph, room, sums_alone } = ask()?;
            let rival = sums_alone.map(|graph| self.wanted(handle, &graph)).transpose()?;
            let rival = rival.and_then(|mut engines| engines.next()).map(|(_, family, _)| family);
            let engines = self.wanted(handle, &graph)?.filter(move |&(_, family, _)| {
                family == Family::TensorCores || rival.is_none_or(|rival| family == rival)
            });
            Ok(engines.map(move |(name, _, configuration)| {
                (name, (configuration, graph.numbers.clone(), room))
            }))
        };
        let route = match self.list {
            EngineList::Ranked => route,
            EngineList::Winograd => &format!("{route} winograd"),
            EngineList::Fallback => &format!("{route} fallback"),
        };
        let offer = |handle| {
            search.route(
                route,
                || list(handle).map_err(|error| blame_full_gpu(self.device, error)),
                |(configuration, numbers, room)| {
                    let engine = self.build(handle, &configuration, numbers, room);
                    engine.map(&plan).map_err(|error| blame_full_gpu(self.device, error))
                },
            );
        };
        internal::in_context(self.device, || Handles::for_planning_on(self.device).with(offer))
    }

    /// The name, the family and the configuration of each engine that will do, the most promising
    /// first.
    fn wanted(
        &self,
        handle: cudnnHandle_t,
        graph: &Graph,
    ) -> Result<impl Iterator<Item = (String, Family, Arc<Descriptor>)> + use<'_>> {
        Ok(self.rank(handle, graph)?.into_iter().filter_map(|configuration| {
            let (name, family) = self.identify(&configuration).unwrap_or_else(|refusal| {
                log::debug!("passing over an engine: {refusal}");
                None
            })?;
            Some((name, family, configuration))
        }))
    }

    /// Engine configurations, the most promising first.
    fn rank(&self, handle: cudnnHandle_t, graph: &Graph) -> Result<Vec<Arc<Descriptor>>> {
        let graph = Descriptor::new(Kind::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .set_parts(Name::CUDNN_ATTR_OPERATIONGRAPH_OPS, &graph.operations)?
            .set(Name::CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?
            .into_part()?;
        let mode = match self.list {
            EngineList::Ranked => Heuristic::CUDNN_HEUR_MODE_INSTANT,
            EngineList::Winograd => return with_note(&graph, Note::CUDNN_NUMERICAL_NOTE_WINOGRAD),
            EngineList::Fallback => Heuristic::CUDNN_HEUR_MODE_FALLBACK,
        };
        Descriptor::new(Kind::CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &graph)?
            .set(Name::CUDNN_ATTR_ENGINEHEUR_MODE, &[mode])?
            .into_part()?
            .get_parts(
                Name::CUDNN_ATTR_ENGINEHEUR_RESULTS,
                Kind::CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            )
    }

    /// The engine's number and knobs, and its family, or `None` if it is unwanted.
    fn identify(&self, configuration: &Arc<Descriptor>) -> Result<Option<(String, Family)>> {
        let engines = configuration
            .get_parts(Name::CUDNN_ATTR_ENGINECFG_ENGINE, Kind::CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
        let [engine] = &engines[..] else { return Ok(None) };
        let notes = engine.get::<Note>(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?;
        let number = engine.get_one::<i64>(Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?;
        if notes.iter().any(|note| self.unwanted.contains(note))
            || self.unwanted_numbers.contains(&number)
        {
            return Ok(None);
        }
        let choices = configuration.get_up_to(
            MOST_KNOBS,
            Name::CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
            Kind::CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
        )?;
        let mut knobs = Vec::new();
        for choice in choices {
            let knob = choice.get_one::<Knob>(Name::CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)?;
            if self.unwanted_knobs.contains(&knob) {
                return Ok(None);
            }
            let value = choice.get_one::<i64>(Name::CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)?;
            knobs.push(format!(" {}={value}", knob.0));
        }
        knobs.sort_unstable();
        let behaviour = engine.get::<Behaviour>(Name::CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)?;
        let family = if notes.contains(&Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE) {
            Family::TensorCores
        } else if behaviour.contains(&Behaviour::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) {
            Family::CompiledAtRunTime
        } else {
            Family::Precompiled
        };
        Ok(Some((format!("engine {number}{}", knobs.concat()), family)))
    }

    fn build(
        &self,
        handle: cudnnHandle_t,
        configuration: &Arc<Descriptor>,
        numbers: Vec<(i64, Number)>,
        room: usize,
    ) -> Result<Engine> {
        let plan = Descriptor::new(Kind::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .set(Name::CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[handle])?
            .set_part(Name::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)?
            .finalize()?;
        let bytes = plan.get_one::<i64>(Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)?;
        // This must be the kind of error that `Settings::room_after` gives, since that is what
        // makes a search try smaller parts.
        let Some(workspace_bytes) = usize::try_from(bytes).ok().filter(|&bytes| bytes <= room)
        else {
            return Err(error!(
                OutOfMemory,
                "cuDNN needs a workspace of {bytes} bytes, and there is room for {room}; raise \
                 `PlanOptions::workspace_limit`"
            ));
        };
        Ok(Engine { plan: Resident::new(self.device, Mutex::new(plan)), numbers, workspace_bytes })
    }
}

/// The default configuration of each engine that takes `graph` and has `note`.
fn with_note(graph: &Arc<Descriptor>, note: Note) -> Result<Vec<Arc<Descriptor>>> {
    let configure = |number: i64| -> Result<_> {
        let engine = Descriptor::new(Kind::CUDNN_BACKEND_ENGINE_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)?
            .set(Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &[number])?
            .into_part()?;
        if !engine.get::<Note>(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?.contains(&note) {
            return Ok(None);
        }
        let configuration = Descriptor::new(Kind::CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)?;
        configuration.set_part(Name::CUDNN_ATTR_ENGINECFG_ENGINE, &engine)?.into_part().map(Some)
    };
    let count = graph.get_one::<i64>(Name::CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT)?;
    // An error is how an engine says that it does not take the graph.
    Ok((0..count).filter_map(|number| configure(number).ok().flatten()).collect())
}

/// [`Stream::alloc`] or [`Stream::zeros`], for a number of bytes.
pub(crate) type NewMemory = fn(&Stream, usize) -> Result<Buffer<u8>>;

impl Engine {
    /// `given` is the value of any [`Number::Given`]. `new_memory` makes the workspace.
    ///
    /// # Safety
    ///
    /// `tensors` are all of the graph's that are in memory, each with its place. Each holds its
    /// layout at an address aligned to 16 bytes, and those that the graph writes are declared so.
    pub(crate) unsafe fn run<'a>(
        &'a self,
        stream: &Stream,
        tensors: impl IntoIterator<Item = (usize, Access<'a>)>,
        given: f32,
        new_memory: NewMemory,
    ) -> Result<()> {
        let handles = Handles::for_work_on(stream)?;
        let mut workspace = new_memory(stream, self.workspace_bytes)?;
        let pointer = |address| ptr::without_provenance_mut::<c_void>(address as usize);
        let workspace_pointer = pointer(workspace.as_raw());
        let (mut ids, mut accesses): (Vec<_>, Vec<Access<'_>>) =
            tensors.into_iter().map(|(place, access)| (place as i64, access)).unzip();
        let in_memory = ids.len();
        accesses.extend([workspace.write(), self.plan.access()]);
        ids.extend(self.numbers.iter().map(|(id, _)| id));
        let bits = self.numbers.iter().map(|&(_, number)| match number {
            Number::F32(number) => Aligned(number.to_bits()),
            Number::I32(number) => Aligned(number as u32),
            Number::Given => Aligned(given.to_bits()),
        });
        let mut numbers: Vec<_> = bits.collect();
        stream.submit(accesses, |raw_stream, addresses| {
            let on_host = numbers.iter_mut().map(|number| (&raw mut number.0).cast());
            let pointers: Vec<_> =
                addresses[..in_memory].iter().copied().map(pointer).chain(on_host).collect();
            let arguments = Descriptor::new(Kind::CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
                .set(Name::CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &ids)?
                .set(Name::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointers)?
                .set(Name::CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[workspace_pointer])?
                .finalize()?;
            // SAFETY: the handle and the plan are ours alone and of this context, the stream is live,
            // the workspace has the plan's size, the numbers are read before the call returns, and
            // the caller vouches for the tensors.
            handles.with(|handle| unsafe {
                call!(cudnnSetStream(handle, raw_stream))?;
                call!(cudnnBackendExecute(handle, lock(&self.plan).raw(), arguments.raw()))
            })?
        })?
    }
}

/// A number on the host, with the alignment that every tensor is promised.
#[repr(C, align(16))]
struct Aligned(u32);
