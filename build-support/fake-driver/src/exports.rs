//! The driver's functions, over [`Gpu`].
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_void},
    ptr::{self, NonNull, without_provenance_mut as handle},
};

use cutwater_cuda_sys::{self as sys, loader::Version, *};

use crate::{
    RESUMED, VERSION,
    gpu::{GLOBAL_BYTES, Gpu, Outcome, Work, context_of, mappings::PAGE, owner},
    gpus,
    host::HostCopy,
};

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    static CAPTURE_MODE: Cell<CUstreamCaptureMode> =
        const { Cell::new(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    pub(crate) static BEFORE_LAUNCH: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    pub(crate) static BEFORE_WAIT: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

fn status(outcome: Outcome) -> CUresult {
    outcome.err().unwrap_or(CUresult::CUDA_SUCCESS)
}

/// Runs a call that needs no context.
fn anywhere(call: impl FnOnce() -> Outcome) -> Outcome {
    call()
}

/// Whether a capture in global mode may forbid `function` to every thread that is in that mode too.
/// NVIDIA gives no list, so this takes in all that wait, ask after work, allocate, free or use a pool.
fn can_spoil_a_capture(function: &str) -> bool {
    let kinds = [
        "Synchronize",
        "Query",
        "Alloc",
        "Free",
        "MemPool",
        "MemGetInfo",
        "Destroy",
        "MemAddress",
        "MemCreate",
        "MemRelease",
        "MemMap",
        "MemUnmap",
        "Access",
        "Ipc",
    ];
    let is_of_a_kind = kinds.iter().any(|kind| function.contains(kind));
    is_of_a_kind && !matches!(function, "cuEventDestroy_v2" | "cuStreamDestroy_v2")
        || matches!(function, "cuGraphInstantiate_v2" | "cuModuleLoadDataEx" | "cuModuleUnload")
}

/// The current context's GPU, and that of `peer`.
fn with_current(peer: CUcontext) -> Outcome<(usize, usize)> {
    owner(CURRENT.get()).zip(owner(peer.addr())).ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)
}

/// The GPU that `access` names, and whether it may read and write.
fn granted(access: &CUmemAccessDesc) -> (usize, bool) {
    (
        access.location.id as usize,
        access.flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    )
}

/// Runs a call on the GPU of the current context.
fn on_current(function: &'static str, call: impl FnOnce(&mut Gpu) -> Outcome) -> Outcome {
    // Gives other threads their chance between any two calls.
    std::thread::yield_now();
    if matches!(function, "cuLaunchKernel" | "cuGraphLaunch") {
        BEFORE_LAUNCH.take().into_iter().for_each(|interlude| interlude());
    } else if function.ends_with("Synchronize")
        || matches!(function, "cuMemFree_v2" | "cuMemFreeHost" | "cuModuleUnload")
    {
        // The slot is gone while a thread ends.
        BEFORE_WAIT.try_with(Cell::take).into_iter().flatten().for_each(|interlude| interlude());
    }
    let ordinal = owner(CURRENT.get()).ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
    let mut gpus = gpus();
    let checker = gpus[ordinal].checked_by;
    let gpu = &mut gpus[checker];
    gpu.begin(function)?;
    if gpu.has_global_capture
        && CAPTURE_MODE.get() == CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL
        && can_spoil_a_capture(function)
    {
        gpu.violations.push(format!("{function} spoils another library's capture"));
    }
    call(gpu)
}

/// Defines the exports with the CUDA version that brought each. A body after `|gpu|` needs a
/// current context.
macro_rules! exports {
    ($($major:literal $minor:literal fn $name:ident($($argument:ident: $type:ty),*) $(|$gpu:ident|)? $body:block)*) => {
        $(unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            const _MATCHES_THE_BINDING: unsafe fn($($type),*) -> Result<CUresult, loader::Error> = sys::$name;
            // SAFETY: a body uses its pointers only as the real function does, so the caller's
            // promises to the driver cover it.
            #[allow(unused_unsafe, unused_variables)]
            status(unsafe { exports!(@body $name $($gpu)? $body) })
        })*

        pub(crate) fn resolve(name: &CStr) -> Option<NonNull<c_void>> {
            let (since, address) = match name.to_str().ok()? {
                $(stringify!($name) => (Version::new($major, $minor, 0), $name as *mut c_void),)*
                _ => return None,
            };
            NonNull::new(address).filter(|_| VERSION.get().is_some_and(|version| *version >= since))
        }
    };
    (@body $name:ident $body:block) => { anywhere(|| { $body; Ok(()) }) };
    (@body $name:ident $gpu:ident $body:block) => { on_current(stringify!($name), |$gpu| { $body; Ok(()) }) };
}

exports! {
    11 0 fn cuInit(_flags: u32) {}
    11 0 fn cuGetErrorName(code: CUresult, text: *mut *const c_char) {
        if code.0 > CUresult::CUDA_ERROR_UNKNOWN.0 {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        *text = c"CUDA_ERROR".as_ptr()
    }
    11 0 fn cuDeviceGetCount(count: *mut i32) { *count = gpus().len() as i32 }
    11 0 fn cuDeviceGet(device: *mut CUdevice, ordinal: i32) { *device = ordinal }
    11 0 fn cuDeviceGetName(name: *mut c_char, _size: i32, _device: CUdevice) {
        ptr::copy(c"Fake".as_ptr(), name, 5)
    }
    11 0 fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) {
        *bytes = gpus()[device as usize].model.memory
    }
    11 0 fn cuDeviceGetAttribute(value: *mut i32, which: CUdevice_attribute, device: CUdevice) {
        *value = match which {
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => {
                resolve(c"cuMemPoolCreate").ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?;
                gpus()[device as usize].model.pools.into()
            }
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => gpus()[device as usize].model.generation as i32 / 10,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => gpus()[device as usize].model.generation as i32 % 10,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => gpus()[device as usize].model.virtual_memory.into(),
            _ => 1024,
        }
    }

    11 0 fn cuDeviceCanAccessPeer(can: *mut i32, device: CUdevice, peer: CUdevice) {
        let gpus = gpus();
        *can = (device != peer && gpus[device as usize].checked_by == gpus[peer as usize].checked_by).into()
    }
    11 0 fn cuCtxEnablePeerAccess(peer: CUcontext, _flags: u32) |gpu| {
        if !gpu.peer_contexts.insert(with_current(peer)?) {
            return Err(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        }
    }
    11 0 fn cuCtxDisablePeerAccess(peer: CUcontext) |gpu| { gpu.peer_contexts.remove(&with_current(peer)?) }

    11 0 fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) {
        *context = handle(context_of(device as usize))
    }
    11 0 fn cuDevicePrimaryCtxRelease_v2(_device: CUdevice) {}
    11 0 fn cuCtxGetCurrent(context: *mut CUcontext) { *context = handle(CURRENT.get()) }
    11 0 fn cuCtxSetCurrent(context: CUcontext) { CURRENT.set(context.addr()) }
    11 0 fn cuCtxGetFlags(flags: *mut u32) |gpu| {
        *flags = if gpu.waits_must_sleep { CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0 } else { 0 }
    }
    11 0 fn cuCtxGetDevice(device: *mut CUdevice) |_gpu| {
        *device = owner(CURRENT.get()).unwrap_or_default() as CUdevice
    }

    11 0 fn cuStreamCreate(stream: *mut CUstream, _flags: u32) |gpu| {
        *stream = handle(gpu.create_stream())
    }
    11 0 fn cuStreamCreateWithPriority(stream: *mut CUstream, _flags: u32, _priority: i32) |gpu| {
        *stream = handle(gpu.create_stream())
    }
    11 0 fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) |_gpu| { (*least, *greatest) = (0, -2) }
    11 0 fn cuStreamDestroy_v2(stream: CUstream) |gpu| { gpu.destroy_stream(stream.addr())? }
    11 0 fn cuStreamGetCtx(stream: CUstream, context: *mut CUcontext) {
        *context = handle(owner(stream.addr()).map_or(CURRENT.get(), context_of))
    }
    11 0 fn cuStreamSynchronize(stream: CUstream) |gpu| {
        let work = gpu.stream_clock(stream.addr())?;
        gpu.finish(&work)
    }
    11 0 fn cuCtxSynchronize() |gpu| { gpu.finish_all()? }
    11 0 fn cuStreamQuery(stream: CUstream) |gpu| {
        let work = gpu.stream_clock(stream.addr())?;
        gpu.query(&work)?
    }
    11 0 fn cuStreamWaitEvent(stream: CUstream, event: CUevent, _flags: u32) |gpu| {
        gpu.wait(stream.addr(), event.addr())?
    }

    11 0 fn cuEventCreate(event: *mut CUevent, flags: u32) |gpu| {
        let spins = flags & CUevent_flags::CU_EVENT_BLOCKING_SYNC.0 == 0;
        if spins && gpu.waits_must_sleep {
            gpu.violations.push("a wait for this event would spin".into());
        }
        let created = gpu.create_event();
        gpu.sleeping_events.extend((!spins).then_some(created));
        *event = handle(created)
    }
    11 0 fn cuEventDestroy_v2(event: CUevent) |gpu| { gpu.destroy_event(event.addr())? }
    11 0 fn cuEventRecord(event: CUevent, stream: CUstream) |gpu| { gpu.record(event.addr(), stream.addr())? }
    11 0 fn cuEventSynchronize(event: CUevent) {
        let ordinal = owner(event.addr()).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?;
        drop(RESUMED.wait_while(gpus(), |gpus| gpus[ordinal].stalls(event.addr())));
        on_current("cuEventSynchronize", |gpu| gpu.event_clock(event.addr()).map(|work| gpu.finish(&work)))?
    }
    11 0 fn cuEventQuery(event: CUevent) |gpu| {
        let work = gpu.event_clock(event.addr())?;
        gpu.query(&work)?
    }

    11 0 fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) |gpu| {
        (*free, *total) = (gpu.model.memory - gpu.used_memory, gpu.model.memory)
    }
    11 0 fn cuMemAlloc_v2(address: *mut u64, bytes: usize) |gpu| { *address = gpu.allocate(bytes, None)? }
    11 0 fn cuMemFree_v2(address: u64) |gpu| { gpu.free(address, None)? }
    11 2 fn cuMemPoolCreate(pool: *mut CUmemoryPool, _properties: *const CUmemPoolProps) |gpu| {
        *pool = handle(gpu.new_handle())
    }
    11 2 fn cuMemPoolSetAttribute(_pool: CUmemoryPool, _which: CUmemPool_attribute, _value: *mut c_void) |_gpu| {}
    11 3 fn cuMemPoolGetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *mut c_void) |gpu| {
        if which != CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT || gpu.most_reserved.is_none() {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        *value.cast() = gpu.pool(pool.addr()).reserved as u64
    }
    11 2 fn cuMemPoolSetAccess(pool: CUmemoryPool, grants: *const CUmemAccessDesc, count: usize) |gpu| {
        let peers = &mut gpu.pool(pool.addr()).peers;
        for (user, is_open) in std::slice::from_raw_parts(grants, count).iter().map(granted) {
            peers.retain(|&peer| peer != user);
            peers.extend(is_open.then_some(user));
        }
    }
    11 2 fn cuMemPoolTrimTo(pool: CUmemoryPool, bytes: usize) |gpu| { gpu.trim_pool(pool.addr(), bytes) }
    11 2 fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream) |gpu| {
        *address = gpu.allocate_from(pool.addr(), bytes, stream.addr())?
    }
    11 2 fn cuMemFreeAsync(address: u64, stream: CUstream) |gpu| { gpu.free(address, Some(stream.addr()))? }

    11 0 fn cuMemGetAllocationGranularity(
        page: *mut usize, _kind: *const CUmemAllocationProp, _which: CUmemAllocationGranularity_flags
    ) { *page = PAGE }
    11 0 fn cuMemAddressReserve(address: *mut u64, bytes: usize, _alignment: usize, _hint: u64, _flags: u64) |gpu| {
        *address = gpu.reserve(bytes)?
    }
    11 0 fn cuMemAddressFree(address: u64, bytes: usize) |gpu| { gpu.free_reservation(address, bytes)? }
    11 0 fn cuMemCreate(memory: *mut u64, bytes: usize, kind: *const CUmemAllocationProp, _flags: u64) |gpu| {
        *memory = gpu.create_memory(bytes, (*kind).location.id as usize)?
    }
    11 0 fn cuMemRelease(memory: u64) |gpu| { gpu.release_memory(memory)? }
    11 0 fn cuMemMap(address: u64, bytes: usize, _offset: usize, memory: u64, _flags: u64) |gpu| {
        gpu.map(address, bytes, memory)?
    }
    11 0 fn cuMemUnmap(address: u64, bytes: usize) |gpu| { gpu.unmap(address, bytes)? }
    11 0 fn cuMemSetAccess(address: u64, bytes: usize, grants: *const CUmemAccessDesc, count: usize) |gpu| {
        let mut grants = std::slice::from_raw_parts(grants, count).iter().map(granted);
        grants.try_for_each(|(user, is_open)| gpu.set_access(address, bytes, user, is_open))?
    }

    11 0 fn cuIpcGetMemHandle(shared: *mut CUipcMemHandle, address: u64) |gpu| {
        gpu.plain_size(address)?;
        shared.cast::<[u64; 8]>().write_unaligned([address; 8])
    }
    11 0 fn cuIpcOpenMemHandle(address: *mut u64, shared: CUipcMemHandle, _flags: u32) |gpu| {
        *address = (&raw const shared).cast::<u64>().read_unaligned();
        gpu.open_shared(*address)?
    }
    11 0 fn cuIpcCloseMemHandle(address: u64) |gpu| { gpu.close_shared(address)? }
    11 0 fn cuMemGetAddressRange_v2(_start: *mut u64, bytes: *mut usize, address: u64) |gpu| {
        *bytes = gpu.plain_size(address)?
    }

    11 0 fn cuMemAllocManaged(address: *mut u64, bytes: usize, _flags: u32) |gpu| {
        *address = gpu.allocate(bytes, None)?
    }
    11 0 fn cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, _flags: u32) |gpu| {
        *memory = gpu.pinned.allocate(bytes).ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?.cast()
    }
    11 0 fn cuMemFreeHost(memory: *mut c_void) |gpu| { gpu.free_pinned(memory.cast())? }

    11 0 fn cuMemsetD8Async(address: u64, _value: u8, bytes: usize, stream: CUstream) |gpu| {
        gpu.touch(stream.addr(), &[(address, bytes as u64, true)])?
    }
    11 0 fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: CUstream) |gpu| {
        gpu.touch(stream.addr(), &[(from, bytes as u64, false), (to, bytes as u64, true)])?
    }
    11 0 fn cuMemcpyPeerAsync(to: u64, _there: CUcontext, from: u64, _here: CUcontext, bytes: usize, stream: CUstream) |gpu| {
        gpu.lost_copies.iter_mut().for_each(|targets| _ = targets.insert(to));
        gpu.touch(stream.addr(), &[(from, bytes as u64, false), (to, bytes as u64, true)])?
    }
    11 0 fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream) |gpu| {
        let moment = gpu.run(stream.addr(), &[(to, bytes as u64, true)])?;
        gpu.note_host_copy(HostCopy::new(moment, from.cast(), bytes, true))
    }
    11 0 fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream) |gpu| {
        // cutwater uses it only for uploads.
        let moment = gpu.run(stream.addr(), &[(to, bytes as u64, true)])?;
        let from = std::ptr::with_exposed_provenance(from as usize);
        gpu.note_host_copy(HostCopy::new(moment, from, bytes, true))
    }
    11 0 fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream) |gpu| {
        let moment = gpu.run(stream.addr(), &[(from, bytes as u64, false)])?;
        let mut copy = HostCopy::new(moment, to.cast(), bytes, false);
        if gpu.lost_copies.as_ref().is_some_and(|targets| targets.contains(&from)) {
            copy.value = 0;
        }
        gpu.note_host_copy(copy)
    }

    11 0 fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) { *mode = CAPTURE_MODE.replace(*mode) }
    11 0 fn cuStreamBeginCapture_v2(stream: CUstream, _mode: CUstreamCaptureMode) |gpu| {
        gpu.begin_capture(stream.addr())?
    }
    11 0 fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) |gpu| {
        *graph = handle(gpu.end_capture(stream.addr())?)
    }
    11 0 fn cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus) |gpu| {
        *status = CUstreamCaptureStatus(gpu.is_capturing(stream.addr()).into())
    }
    11 3 fn cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, _id: *mut u64, _graph: *mut CUgraph,
        _ends: *mut *const CUgraphNode, _count: *mut usize
    ) |gpu| { *status = CUstreamCaptureStatus(gpu.is_capturing(stream.addr()).into()) }
    11 0 fn cuGraphGetNodes(_graph: CUgraph, _nodes: *mut CUgraphNode, count: *mut usize) |_gpu| { *count = 0 }
    11 0 fn cuGraphInstantiate_v2(
        executable: *mut CUgraphExec, graph: CUgraph, _node: *mut CUgraphNode, _log: *mut c_char, _size: usize
    ) |gpu| {
        *executable = handle(gpu.instantiate(graph.addr())?)
    }
    11 0 fn cuGraphLaunch(graph: CUgraphExec, stream: CUstream) |gpu| {
        gpu.launch_graph(graph.addr(), stream.addr())?
    }
    11 0 fn cuGraphDestroy(graph: CUgraph) |gpu| { gpu.destroy_graph(graph.addr())? }
    11 0 fn cuGraphExecDestroy(graph: CUgraphExec) |gpu| { gpu.destroy_graph(graph.addr())? }

    11 0 fn cuModuleLoadDataEx(
        module: *mut CUmodule, _image: *const c_void, _count: u32, _options: *mut CUjit_option,
        _values: *mut *mut c_void
    ) |gpu| {
        *module = handle(gpu.load_module()?)
    }
    11 0 fn cuModuleUnload(module: CUmodule) |gpu| { gpu.unload_module(module.addr())? }
    11 0 fn cuModuleGetFunction(kernel: *mut CUfunction, module: CUmodule, name: *const c_char) |gpu| {
        *kernel = handle(gpu.find_kernel(module.addr(), CStr::from_ptr(name).to_string_lossy().into())?)
    }
    11 0 fn cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: CUmodule, name: *const c_char) |_gpu| {
        if CStr::from_ptr(name) != c"state" {
            return Err(CUresult::CUDA_ERROR_NOT_FOUND);
        }
        (*address, *bytes) = (module.addr() as u64, GLOBAL_BYTES)
    }
    11 0 fn cuFuncGetAttribute(value: *mut i32, _which: CUfunction_attribute, _kernel: CUfunction) |_gpu| { *value = 0 }
    11 0 fn cuFuncSetAttribute(_kernel: CUfunction, _which: CUfunction_attribute, _value: i32) |_gpu| {}
    12 4 fn cuFuncGetParamInfo(kernel: CUfunction, index: usize, _offset: *mut usize, size: *mut usize) |gpu| {
        let (_, signature) = gpu.kernel(kernel.addr())?;
        if signature == crate::OPAQUE {
            return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
        }
        let mut sizes = signature.chars().flat_map(|kind| match kind {
            'g' => &[][..],
            '4' => &[4],
            _ => &[8, 8],
        });
        *size = *sizes.nth(index).ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?
    }
    11 0 fn cuLaunchKernel(
        kernel: CUfunction, _x: u32, _y: u32, _z: u32, _tx: u32, _ty: u32, _tz: u32, _shared: u32,
        stream: CUstream, parameters: *mut *mut c_void, _extra: *mut *mut c_void
    ) |gpu| {
        let (module, signature) = gpu.kernel(kernel.addr())?;
        let mut values = (0..).map(|index| *parameters.add(index).cast::<*const u64>());
        let mut next = || values.next().unwrap_or(ptr::null());
        let mut touches = Vec::new();
        for kind in signature.chars().filter(|_| signature != crate::OPAQUE) {
            match kind {
                'g' => touches.push((module as u64, GLOBAL_BYTES as u64, true)),
                '4' => _ = next(),
                _ => touches.push((next().read_unaligned(), next().read_unaligned(), kind == 'w')),
            }
        }
        gpu.queue(stream.addr(), Work { touches, module: Some(module) })?
    }
}
