//! Graphs: work that is captured once and replayed many times.
#![allow(unsafe_code)]

use std::{fmt, ptr, sync::Arc};

use crate::{
    Device, Error, Result, Stream,
    driver::{call, call_relaxed, log_failure},
    handle::Handle,
    order::{
        Escort, Mode, Resident, Usage, check_device,
        recording::{self, Captured, Session, Touched},
    },
    sys::{CUgraphExec_st, CUstream},
};

/// Work that [`Stream::capture`] recorded, and that [`Stream::replay`] queues in one call.
///
/// It keeps alive all that the work touches: buffers, kernels, plans and workspaces. Dropping it
/// waits for the streams that replayed it.
#[doc(alias = "CUgraphExec")]
pub struct Graph {
    executable: Resident<Executable>,
    touched: Touched,
}

/// Dropped with its context current. The escort outlasts the driver's graph, and leaks if that does.
struct Executable(Handle<CUgraphExec_st>, Option<Arc<dyn Escort>>);

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: we own the graph, and a `Resident` is dropped after the work that uses it.
        log_failure("destroying a graph", unsafe { call_relaxed!(cuGraphExecDestroy(self.0.0)) });
    }
}

impl Graph {
    /// The GPU that this graph runs on.
    pub fn device(&self) -> Device {
        self.executable.device()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", &self.device()).finish_non_exhaustive()
    }
}

/// An open capture, made by [`Stream::begin_capture`]. Dropping it ends the capture with no graph.
///
/// It gives no graph inside the closure of [`Stream::submit`], and ends when that returns. If it is
/// forgotten, it stays open until its thread ends, and no module or plan is freed meanwhile.
#[must_use = "dropping a capture ends it"]
pub struct Capture {
    session: Session,
    stream: Stream,
}

impl Capture {
    /// Lets the rest of this capture reuse the temporaries of `graph`, which must be of the same
    /// device. See [`Stream::capture_sharing`].
    pub fn share_temporaries(&self, graph: &Graph) -> Result<()> {
        check_device(&self.stream, graph.device())?;
        recording::inherit(&self.stream, &graph.touched)
    }

    /// Ends the capture, and returns the work that it recorded.
    pub fn end(self) -> Result<Graph> {
        let (captured, touched) = self.session.end()?;
        self.stream.instantiate(&captured, touched)
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("stream", &self.stream).finish_non_exhaustive()
    }
}

impl Stream {
    /// Records, without running it, the work that `step` queues on this stream from this thread.
    /// Returns the graph and what `step` returned. Other threads go on using the stream.
    ///
    /// `step` may allocate, drop, upload, copy, launch and run plans. Each replay works on the
    /// same buffers: give it new input by writing to them. An upload inside `step` repeats the
    /// values that it had here. Buffers that `step` allocates and drops are reused within the
    /// graph; one that it returns holds the result of the latest replay. That one may share memory
    /// with earlier temporaries, so allocate inputs and lasting state before the capture.
    ///
    /// What involves the host is refused inside `step`, with
    /// [`ErrorKind::NotCapturable`](crate::ErrorKind::NotCapturable): downloads, pinned buffers,
    /// waiting, events, peer copies, replays and captures. So is another stream that has not been
    /// [forked](Self::fork).
    ///
    /// For a step with an error type of your own, use [`try_capture`](Self::try_capture).
    ///
    /// ```no_run
    /// # let stream = cutwater_core::Device::new(0)?.stream()?;
    /// let mut input = stream.zeros::<f32>(2)?;
    /// let (graph, output) = stream.capture(|| {
    ///     let mut output = stream.alloc(2)?;
    ///     stream.copy(&input, &mut output)?;
    ///     Ok(output)
    /// })?;
    /// stream.upload_into(&[1.0, 2.0], &mut input)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [1.0, 2.0]);
    /// # Ok::<(), cutwater_core::Error>(())
    /// ```
    #[doc(alias = "cuStreamBeginCapture")]
    #[doc(alias = "cuStreamEndCapture", alias = "cuGraphInstantiate")]
    pub fn capture<R>(&self, step: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(step)
    }

    /// [`capture`](Self::capture) for a step that has its own error type. An error of `step` ends the
    /// capture and comes back as it was. A failure of the capture itself is converted.
    ///
    /// ```no_run
    /// # let stream = cutwater_core::Device::new(0)?.stream()?;
    /// type AnyError = Box<dyn std::error::Error>;
    ///
    /// let (graph, zeros) = stream.try_capture(|| -> Result<_, AnyError> {
    ///     let len = "1024".parse()?;
    ///     Ok(stream.zeros::<f32>(len)?)
    /// })?;
    /// # Ok::<(), AnyError>(())
    /// ```
    pub fn try_capture<R, E: From<Error>>(
        &self,
        step: impl FnOnce() -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let capture = self.begin_capture()?;
        let returned = step()?;
        Ok((capture.end()?, returned))
    }

    /// [`capture`](Self::capture) for a graph that shares its temporaries with `graphs`, which must
    /// be of the same device. What `step` allocates may lie in memory that their steps allocated and
    /// dropped. Capture the largest first, and the others then need little or no memory of their own.
    ///
    /// The graphs may be replayed and dropped in any order, and on any streams. Replays that share
    /// memory run one after the other. A buffer that `step` returns may lie in such memory too, and
    /// then holds its result only until another of the graphs is replayed. For a result that lasts,
    /// allocate the buffer before the capture.
    ///
    /// ```no_run
    /// # let stream = cutwater_core::Device::new(0)?.stream()?;
    /// let (mut output, mut graphs) = (stream.alloc::<f32>(64 * 4096)?, Vec::new());
    /// for batch in [64, 16, 4, 1] {
    ///     let (graph, ()) = stream.capture_sharing(&graphs, || {
    ///         let hidden = stream.zeros(batch * 4096)?;
    ///         stream.copy(&hidden, &mut *output.slice_mut(..hidden.len())?)
    ///     })?;
    ///     graphs.push(graph);
    /// }
    /// # Ok::<(), cutwater_core::Error>(())
    /// ```
    #[doc(alias = "graph_pool_handle")]
    pub fn capture_sharing<'a, R>(
        &self,
        graphs: impl IntoIterator<Item = &'a Graph>,
        step: impl FnOnce() -> Result<R>,
    ) -> Result<(Graph, R)> {
        let capture = self.begin_capture()?;
        graphs.into_iter().try_for_each(|graph| capture.share_temporaries(graph))?;
        let returned = step()?;
        Ok((capture.end()?, returned))
    }

    /// [`capture`](Self::capture) for a step that cannot be a closure: it records this thread's work
    /// until [`Capture::end`].
    pub fn begin_capture(&self) -> Result<Capture> {
        Ok(Capture { session: Session::begin(self)?, stream: self.clone() })
    }

    /// Lets `branch`, another stream of this device, take part in this thread's capture of this one,
    /// so that their work can overlap in the graph. Outside a capture it does nothing, and neither
    /// does a second call.
    ///
    /// The branch starts after the work that this stream has captured so far, and the graph ends
    /// after both. In between they are ordered as any two streams are: where their work on a buffer
    /// conflicts, the later one waits for all that the other has been given by then.
    ///
    /// ```no_run
    /// # let gpu = cutwater_core::Device::new(0)?;
    /// let (stream, side) = (gpu.stream()?, gpu.stream()?);
    /// let (mut left, mut right) = (stream.alloc::<f32>(1024)?, stream.alloc::<f32>(1024)?);
    /// let (graph, ()) = stream.capture(|| {
    ///     stream.fork(&side)?;
    ///     stream.fill(&mut left, 1.0)?;
    ///     side.fill(&mut right, 2.0)?; // May run beside the first.
    ///     stream.copy(&right, &mut left) // Waits for both.
    /// })?;
    /// # Ok::<(), cutwater_core::Error>(())
    /// ```
    pub fn fork(&self, branch: &Stream) -> Result<()> {
        check_device(branch, self.device())?;
        match Mode::current() {
            Mode::Capturing => recording::fork(self, branch),
            Mode::Eager | Mode::InSubmit => self.require_eager("a fork"),
        }
    }

    fn instantiate(&self, captured: &Captured, touched: Touched) -> Result<Graph> {
        let device = self.device();
        let _current = device.0.enter()?;
        let (mut raw, no_node, no_log) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the graph is live, the first pointer is valid, and the others are optional.
        unsafe {
            call_relaxed!(cuGraphInstantiate_v2(&mut raw, captured.raw(), no_node, no_log, 0))
        }?;
        let executable =
            Resident::freed_during_captures(&device, Executable(Handle(raw), captured.escort()));
        // The driver's graphs are not thread-safe. Each replay declares a write of this resource,
        // so its gate lets only one thread launch the graph at a time.
        executable.resource().tracker.require_gate();
        Ok(Graph { executable, touched })
    }

    /// Whether this thread is [capturing](Self::capture) this stream, so that work is only recorded.
    #[doc(alias = "cuStreamIsCapturing")]
    pub fn is_capturing(&self) -> bool {
        recording::is_of(self)
    }

    /// Queues the work of `graph`, which any stream of its device may do. It is ordered with
    /// other work on its buffers like any call. It first waits for other threads that are
    /// queueing work on this stream, but not for those that wait for the GPU.
    ///
    /// A graph with a communicator's operations in it can also wait for the other ranks, and gives
    /// that communicator's error.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the graph is live, and so is the stream of `in_replays_turn`, which declares all
        // that the graph touches.
        let launch = |stream| unsafe { call!(cuGraphLaunch(graph.executable.0.0, stream)) };
        let Some(escort) = &graph.executable.1 else { return self.in_replays_turn(graph, launch) };
        self.require_eager("a replay")?;
        check_device(self, graph.device())?;
        escort.replay(self, &|in_turn| {
            self.in_replays_turn(graph, |stream| in_turn((&|| launch(stream), stream)))
        })
    }

    #[inline]
    fn in_replays_turn(
        &self,
        graph: &Graph,
        launch: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        let touched =
            graph.touched.iter().map(|(hold, writes)| Usage::new(hold.resource(), *writes));
        let usages = touched.chain([Usage::new(graph.executable.resource(), true)]);
        self.enqueue_replay(graph.device(), usages, launch)?
    }
}
