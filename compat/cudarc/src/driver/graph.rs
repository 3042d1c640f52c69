//! Stream capture, which is cutwater's: the graph keeps alive all that it touches.

use std::{cell::RefCell, sync::Arc};

use cutwater::{Capture, Graph};

use super::{
    CudaStream, DriverError,
    stream::{SPOILED_BY, unreported},
    sys,
};

thread_local! {
    static OPEN: RefCell<Option<Capture>> = const { RefCell::new(None) };
}

/// Whether this thread has begun a capture and not ended it.
pub(super) fn is_open() -> bool {
    OPEN.try_with(|open| open.borrow().is_some()).unwrap_or(false)
}

/// Captured work, which keeps its memory and its kernels alive.
#[derive(Debug)]
pub struct CudaGraph {
    inner: Graph,
    stream: Arc<CudaStream>,
}

impl CudaStream {
    /// Starts to record, without running it, the work that this thread queues on this stream.
    /// Other threads' work runs as usual, whatever the mode.
    ///
    /// Until the capture ends, this thread's downloads, waits, events and work on other streams
    /// fail. An upload is recorded with the values that it has now.
    pub fn begin_capture(&self, _mode: sys::CUstreamCaptureMode) -> Result<(), DriverError> {
        let capture = self.inner.begin_capture()?;
        SPOILED_BY.set(None);
        OPEN.try_with(|open| *open.borrow_mut() = Some(capture))
            .map_err(|_| DriverError::not_capturable("the work of a thread that is ending"))
    }

    /// Ends this thread's capture. The flags change nothing: they concern memory that a graph
    /// allocates as it runs, and ours is allocated already.
    pub fn end_capture(
        self: &Arc<Self>,
        _flags: sys::CUgraphInstantiate_flags,
    ) -> Result<Option<CudaGraph>, DriverError> {
        let open = self.inner.is_capturing().then(|| OPEN.try_with(RefCell::take).ok().flatten());
        let Some(capture) = open.flatten() else {
            return Err(DriverError::new(
                sys::CUresult::CUDA_ERROR_ILLEGAL_STATE,
                "this thread is not capturing this stream; end a capture on the thread that began it",
            ));
        };
        unreported()?;
        SPOILED_BY.take().map_or(Ok(()), Err)?;
        Ok(Some(CudaGraph { inner: capture.end()?, stream: self.clone() }))
    }

    /// Whether this thread is capturing this stream.
    pub fn capture_status(&self) -> Result<sys::CUstreamCaptureStatus, DriverError> {
        Ok(match self.inner.is_capturing() {
            true => sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
            false => sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
        })
    }
}

impl CudaGraph {
    /// Queues the work on the stream that it was captured from.
    pub fn launch(&self) -> Result<(), DriverError> {
        unreported()?;
        Ok(self.stream.inner.replay(&self.inner)?)
    }
}
