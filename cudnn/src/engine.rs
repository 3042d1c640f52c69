//! Offers cuDNN's engines for a graph to a search, and runs the one that is chosen.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Mutex},
};

use cutwater_core::{
    Access, Device, Result, Stream, error,
    internal::{self, Resident, lock, planning::Search},
};

use crate::{
    descriptor::Descriptor,
    graph::{Graph, Number},
    handle::{Planners, SharedHandle},
    status::call,
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnBackendHeurMode_t as Heuristic, cudnnBackendKnobType_t as Knob,
        cudnnBackendNumericalNote_t as Note, cudnnHandle_t,
    },
};

/// cuDNN does not say beforehand how many an engine has.
const MOST_KNOBS: usize = Knob::CUDNN_KNOB_TYPE_COUNTS.0 as usize;

#[derive(Debug)]
pub(crate) struct Engine {
    /// Resident, because a plan may own compiled kernels. Locked, because not all engines can be
    /// executed by two threads at once.
    plan: Resident<Mutex<Descriptor>>,
    numbers: Vec<(i64, Number)>,
    workspace_bytes: usize,
}

/// Where a route's engines come from, and which of them will do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source<'a> {
    pub(crate) device: &'a Device,
    /// Whether to ask for the slow engines that take almost anything.
    pub(crate) is_fallback: bool,
    /// An engine with any of these notes is passed over.
    pub(crate) unwanted: &'a [Note],
    /// So is one with this knob.
    pub(crate) unwanted_knob: Option<Knob>,
}

impl Source<'_> {
    /// `describe` gives the route's graph, and the most workspace that an engine may take.
    pub(crate) fn offer<P>(
        &self,
        search: &mut Search<P>,
        route: &str,
        describe: impl FnOnce() -> Result<(Graph, usize)>,
        plan: impl Fn(Engine) -> P,
    ) -> Result<()> {
        let list = |handle| {
            let (graph, room) = describe()?;
            let ranking = self.rank(handle, &graph)?;
            let named = move |configuration: Arc<Descriptor>| {
                let name = self.name(&configuration).unwrap_or_else(|refusal| {
                    log::debug!("passing over an engine: {refusal}");
                    None
                })?;
                Some((name, (configuration, graph.numbers.clone(), room)))
            };
            Ok(ranking.into_iter().filter_map(named))
        };
        let route = if self.is_fallback { &format!("{route} fallback") } else { route };
        let offer = |handle| {
            search.route(
                route,
                || list(handle),
                |(configuration, numbers, room)| {
                    self.build(handle, &configuration, numbers, room).map(&plan)
                },
            );
        };
        internal::in_context(self.device, || {
            internal::device_local::<Planners>(self.device).with(offer)
        })
    }

    /// Engine configurations, the most promising first.
    fn rank(&self, handle: cudnnHandle_t, graph: &Graph) -> Result<Vec<Arc<Descriptor>>> {
        let graph = Descriptor::new(Kind::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .set_parts(Name::CUDNN_ATTR_OPERATIONGRAPH_OPS, &graph.operations)?
            .set(Name::CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?
            .into_part()?;
        let mode = match self.is_fallback {
            true => Heuristic::CUDNN_HEUR_MODE_FALLBACK,
            false => Heuristic::CUDNN_HEUR_MODE_INSTANT,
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

    /// The engine's number and its knobs, or `None` if it is unwanted.
    fn name(&self, configuration: &Arc<Descriptor>) -> Result<Option<String>> {
        let engines = configuration
            .get_parts(Name::CUDNN_ATTR_ENGINECFG_ENGINE, Kind::CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
        let [engine] = &engines[..] else { return Ok(None) };
        let notes = engine.get::<Note>(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?;
        if notes.iter().any(|note| self.unwanted.contains(note)) {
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
            if self.unwanted_knob == Some(knob) {
                return Ok(None);
            }
            let value = choice.get_one::<i64>(Name::CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)?;
            knobs.push(format!(" {}={value}", knob.0));
        }
        knobs.sort_unstable();
        let number = engine.get_one::<i64>(Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?;
        Ok(Some(format!("engine {number}{}", knobs.concat())))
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
        let Some(workspace_bytes) = usize::try_from(bytes).ok().filter(|&bytes| bytes <= room)
        else {
            return Err(error!(
                Unsupported,
                "cuDNN needs a workspace of {bytes} bytes, and there is room for {room}; raise \
                 `PlanOptions::workspace_limit`"
            ));
        };
        Ok(Engine { plan: Resident::new(self.device, Mutex::new(plan)), numbers, workspace_bytes })
    }
}

impl Engine {
    /// `given` is the value of any [`Number::Given`].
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
    ) -> Result<()> {
        let handle = internal::stream_local::<SharedHandle>(stream)?;
        let mut workspace = stream.alloc::<u8>(self.workspace_bytes)?;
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
            // SAFETY: the handle and the plan are locked and of this context, the stream is live,
            // the workspace has the plan's size, the numbers are read before the call returns, and
            // the caller vouches for the tensors.
            handle.with(|handle| unsafe {
                call!(cudnnSetStream(handle, raw_stream))?;
                call!(cudnnBackendExecute(handle, lock(&self.plan).raw(), arguments.raw()))
            })
        })?
    }
}

/// A number on the host, with the alignment that every tensor is promised.
#[repr(C, align(16))]
struct Aligned(u32);
