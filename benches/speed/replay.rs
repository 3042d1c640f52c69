//! Times device work by CUDA events around graph replays, which keeps the host out of it.
#![allow(unsafe_code)]

use std::{error::Error, ptr, time::Duration};

use cutwater::{
    Stream, loader,
    sys::{self, CUresult, CUstream, CUstreamCaptureMode},
};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub(crate) fn check(status: Result<CUresult, loader::Error>) -> Outcome {
    match status? {
        CUresult::CUDA_SUCCESS => Ok(()),
        status => Err(format!("the driver answered {status:?}").into()),
    }
}

/// Several runs of some work as one graph, with the closure that owns what the work touches.
pub(crate) struct Replay<'a> {
    graph: sys::CUgraphExec,
    repeats: u32,
    _work: Box<dyn FnMut() -> Outcome + 'a>,
}

impl<'a> Replay<'a> {
    /// # Safety
    ///
    /// `work` has run before, and only queues work on `stream`, whose context is current. The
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
        Ok(Self { graph, repeats, _work: Box::new(work) })
    }

    /// The mean device time of one run, over `replays` replays.
    pub(crate) fn time(&self, stream: &Stream, replays: u64) -> Outcome<Duration> {
        // SAFETY: the graph is live, and so is what it touches.
        let replay =
            || check(stream.submit([], |raw, []| unsafe { sys::cuGraphLaunch(self.graph, raw) })?);
        // Keeps the GPU busy while the timed replays are queued.
        replay()?;
        let start = stream.record()?;
        (0..replays).try_for_each(|_| replay())?;
        Ok(stream
            .record()?
            .elapsed_since(&start)?
            .div_f64(replays as f64 * f64::from(self.repeats)))
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and `time` has waited for each replay.
        let _ = unsafe { sys::cuGraphExecDestroy(self.graph) };
    }
}
