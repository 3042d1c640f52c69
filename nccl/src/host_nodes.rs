//! Keeps a graph from calling into NCCL after an abort.
//!
//! Over a network, each captured group has a host node that hands its transfers to a thread of NCCL's,
//! through a queue of one or two thousand places. An abort ends that thread, but not the replays that
//! are queued. Their nodes would fill the queue, and then wait for ever. So each node is made to call
//! a function of ours, which calls NCCL's only while the connection lasts.
#![allow(unsafe_code)]

use std::{collections::HashSet, ffi::c_void, ptr, sync::Arc};

use cutwater_core::{
    Result,
    internal::{Handle, check_driver},
    sys::{self, CUDA_HOST_NODE_PARAMS, CUgraphNode, CUgraphNodeType, CUhostFn, CUstream},
};

use crate::connection::Connection;

/// Calls a function of the driver's, and checks its status. The call still needs an `unsafe` block.
macro_rules! call_driver {
    ($function:ident($($argument:expr),*)) => {
        check_driver(stringify!($function), sys::$function($($argument),*))
    };
}

/// What NCCL meant one node to call.
pub(crate) struct HostCall {
    function: CUhostFn,
    argument: Handle<c_void>,
    connection: Arc<Connection>,
}

unsafe extern "C" fn call_unless_aborted(call: *mut c_void) {
    // SAFETY: `guard` gave the node a `HostCall` that outlasts the graph.
    let call = unsafe { &*call.cast::<HostCall>() };
    if let (Some(function), Ok(())) = (call.function, call.connection.failure()) {
        // SAFETY: this is the call that the driver would have made.
        unsafe { function(call.argument.0) }
    }
}

/// Runs `capture`, and guards the host nodes that it adds to the graph of `stream`.
///
/// # Safety
///
/// `stream` is capturing, its context is current, and no other thread adds to its graph once `capture`
/// has succeeded. What this adds to `calls` must be kept for as long as that graph can run.
pub(crate) unsafe fn guard(
    stream: CUstream,
    connection: &Arc<Connection>,
    calls: &mut Vec<Arc<HostCall>>,
    capture: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    let earlier = HashSet::<_>::from_iter(unsafe { nodes(stream) }?);
    capture()?;
    // SAFETY: as above.
    for node in unsafe { nodes(stream) }?.into_iter().filter(|node| !earlier.contains(node)) {
        let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the node is live, and the pointer is valid for one type.
        unsafe { call_driver!(cuGraphNodeGetType(node, &mut kind)) }?;
        if kind != CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST {
            continue;
        }
        let mut given = CUDA_HOST_NODE_PARAMS { fn_: None, userData: ptr::null_mut() };
        // SAFETY: it is a host node, and the pointer is valid for its parameters.
        unsafe { call_driver!(cuGraphHostNodeGetParams(node, &mut given)) }?;
        let (function, argument) = (given.fn_, Handle(given.userData));
        let call = Arc::new(HostCall { function, argument, connection: connection.clone() });
        let guarded = CUDA_HOST_NODE_PARAMS {
            fn_: Some(call_unless_aborted),
            userData: Arc::as_ptr(&call).cast_mut().cast(),
        };
        calls.push(call);
        // SAFETY: a graph's nodes may be changed during its capture, and the caller keeps the call.
        unsafe { call_driver!(cuGraphHostNodeSetParams(node, &guarded)) }?;
    }
    Ok(())
}

/// # Safety
///
/// `stream` is capturing, its context is current, and no other thread is adding to its graph.
unsafe fn nodes(stream: CUstream) -> Result<Vec<CUgraphNode>> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut graph, mut count) = (ptr::null_mut(), 0);
    let (id, ends, how_many) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the null pointers are optional, and the others are valid, the list's for `count` nodes.
    // A capture that has been spoilt gives a null graph, which the driver refuses.
    unsafe {
        call_driver!(cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            id,
            &mut graph,
            ends,
            how_many
        ))?;
        call_driver!(cuGraphGetNodes(graph, ptr::null_mut(), &mut count))?;
        let mut nodes = vec![ptr::null_mut(); count];
        if count > 0 {
            call_driver!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
        }
        Ok(nodes)
    }
}
