//! Graphs through the bare driver, for the sides that have no safe ones.

use std::ptr;

use cutwater::{
    Stream, loader,
    sys::{self, CUresult, CUstream, CUstreamCaptureMode},
};

use crate::report::Outcome;

pub(crate) fn check(status: Result<CUresult, loader::Error>) -> Outcome {
    match status? {
        CUresult::CUDA_SUCCESS => Ok(()),
        status => Err(format!("the driver answered {status:?}").into()),
    }
}

/// Several runs of some work as one graph, with the closure that owns what the work touches.
pub(crate) struct RawGraph<'a> {
    graph: sys::CUgraphExec,
    _work: Box<dyn FnMut() -> Outcome + 'a>,
}

impl<'a> RawGraph<'a> {
    /// # Safety
    ///
    /// `work` only queues work on `stream`, whose context is current. The
    /// memory that it touches stays allocated, and is used by nothing else during a replay.
    pub(crate) unsafe fn capture(
        stream: CUstream,
        repeats: u32,
        mut work: impl FnMut() -> Outcome + 'a,
    ) -> Outcome<Self> {
        let (mut captured, mut graph) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller vouches for the stream, and each pointer is valid for one handle.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            ))?;
            let queued = (0..repeats).try_for_each(|_| work());
            check(sys::cuStreamEndCapture(stream, &mut captured)).and(queued)?;
            check(sys::cuGraphInstantiateWithFlags(&mut graph, captured, 0))?;
            check(sys::cuGraphDestroy(captured))?;
        }
        Ok(Self { graph, _work: Box::new(work) })
    }

    /// The caller waits for the replay before dropping the graph.
    pub(crate) fn launch(&self, stream: &Stream) -> Outcome {
        // SAFETY: the graph is live, and so is what it touches.
        check(unsafe { sys::cuGraphLaunch(self.graph, stream.as_raw()) })
    }
}

impl Drop for RawGraph<'_> {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and its replays have been waited for.
        let _ = unsafe { sys::cuGraphExecDestroy(self.graph) };
    }
}
