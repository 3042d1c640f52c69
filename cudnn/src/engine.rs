//! Chooses one of cuDNN's engines for an operation, and runs it.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Mutex},
};

use cutwater_core::{
    Access, DType, Device, Result, Stream, error,
    internal::{self, Resident, lock},
};

use crate::{
    descriptor::Descriptor,
    handle::SharedHandle,
    status::call,
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnBackendHeurMode_t as Heuristic, cudnnBackendNumericalNote_t as Note, cudnnHandle_t,
    },
};

/// An engine may ask for up to this share of the GPU's memory as its workspace.
const WORKSPACE_SHARE: usize = 16;

#[derive(Debug)]
pub(crate) struct Engine {
    /// Resident, because a plan may own compiled kernels. Locked, because not all engines can be
    /// executed by two threads at once.
    plan: Resident<Mutex<Descriptor>>,
    workspace_bytes: usize,
}

impl Engine {
    /// The first engine in cuDNN's ranking that is precise enough for `dtype` and can be built.
    pub(crate) fn choose(
        device: &Device,
        dtype: DType,
        describe: impl FnOnce() -> Result<Arc<Descriptor>>,
    ) -> Result<Self> {
        let planner = internal::device_local::<SharedHandle>(device);
        internal::in_context(device, || {
            planner.with(|handle| Self::search(device, handle, dtype, &describe()?))
        })
    }

    fn search(
        device: &Device,
        handle: cudnnHandle_t,
        dtype: DType,
        operation: &Arc<Descriptor>,
    ) -> Result<Self> {
        let graph = Descriptor::new(Kind::CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)?
            .set(Name::CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?
            .into_part()?;
        let mut last_refusal = error!(
            Unsupported,
            "cuDNN has no engine for it on {device}; try the other memory order"
        );
        for heuristic in [Heuristic::CUDNN_HEUR_MODE_INSTANT, Heuristic::CUDNN_HEUR_MODE_FALLBACK] {
            let ranking = rank(&graph, heuristic).unwrap_or_else(|refusal| {
                last_refusal = refusal;
                Vec::new()
            });
            for configuration in &ranking {
                match Self::build(device, handle, dtype, configuration) {
                    Ok(Some(engine)) => return Ok(engine),
                    Ok(None) => {}
                    Err(refusal) => {
                        log::debug!("passing over a cuDNN engine: {refusal}");
                        last_refusal = refusal;
                    }
                }
            }
        }
        Err(last_refusal)
    }

    /// `None` where the engine is too imprecise or wants too much memory.
    fn build(
        device: &Device,
        handle: cudnnHandle_t,
        dtype: DType,
        configuration: &Arc<Descriptor>,
    ) -> Result<Option<Self>> {
        for engine in configuration
            .get_parts(Name::CUDNN_ATTR_ENGINECFG_ENGINE, Kind::CUDNN_BACKEND_ENGINE_DESCRIPTOR)?
        {
            if engine
                .get(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?
                .into_iter()
                .any(|note| loses_precision(note, dtype))
            {
                return Ok(None);
            }
        }
        let plan = Descriptor::new(Kind::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .set(Name::CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[handle])?
            .set_part(Name::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)?
            .finalize()?;
        let sizes = plan.get::<i64>(Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)?;
        let &[bytes] = &sizes[..] else { return Ok(None) };
        let workspace_bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        let fits = workspace_bytes <= device.properties().total_memory / WORKSPACE_SHARE;
        Ok(fits.then(|| Self { plan: Resident::new(device, Mutex::new(plan)), workspace_bytes }))
    }

    /// # Safety
    ///
    /// `tensors` are the operation's, in its order. Each holds its layout at an address aligned
    /// as promised, and those that it writes are declared as written.
    pub(crate) unsafe fn run<const N: usize>(
        &self,
        stream: &Stream,
        tensors: [Access<'_>; N],
    ) -> Result<()> {
        let handle = internal::stream_local::<SharedHandle>(stream)?;
        let mut workspace = stream.alloc::<u8>(self.workspace_bytes)?;
        let accesses: Vec<_> =
            tensors.into_iter().chain([workspace.write(), self.plan.access()]).collect();
        stream.submit(accesses, |raw_stream, addresses| {
            let pointer =
                |place: usize| ptr::without_provenance_mut::<c_void>(addresses[place] as usize);
            let arguments = Descriptor::new(Kind::CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
                .set(
                    Name::CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                    &std::array::from_fn::<_, N, _>(|id| id as i64),
                )?
                .set(
                    Name::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                    &std::array::from_fn::<_, N, _>(pointer),
                )?
                .set(Name::CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[pointer(N)])?
                .finalize()?;
            // SAFETY: the handle and the plan are locked and of this context, the stream is live,
            // the workspace has the plan's size, and the caller vouches for the tensors.
            handle.with(|handle| unsafe {
                call!(cudnnSetStream(handle, raw_stream))?;
                call!(cudnnBackendExecute(handle, lock(&self.plan).raw(), arguments.raw()))
            })
        })?
    }
}

/// Engine configurations, the most promising first.
fn rank(graph: &Arc<Descriptor>, heuristic: Heuristic) -> Result<Vec<Arc<Descriptor>>> {
    Descriptor::new(Kind::CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .set_part(Name::CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)?
        .set(Name::CUDNN_ATTR_ENGINEHEUR_MODE, &[heuristic])?
        .into_part()?
        .get_parts(Name::CUDNN_ATTR_ENGINEHEUR_RESULTS, Kind::CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
}

/// Whether an engine with this note does worse than a plain sum in f32.
fn loses_precision(note: Note, dtype: DType) -> bool {
    match note {
        Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS
        | Note::CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION => true,
        // On f32 data the tensor cores work in TF32.
        Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE => dtype == DType::F32,
        // Transformed tiles spread one input's error, or its NaN, over outputs that do not use it.
        Note::CUDNN_NUMERICAL_NOTE_FFT | Note::CUDNN_NUMERICAL_NOTE_WINOGRAD => true,
        _ => false,
    }
}
