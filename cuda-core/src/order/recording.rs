//! The state of a capture while it is open.
//!
//! A capture belongs to one thread. That thread's work is redirected from the user's stream to a
//! *hidden stream*, which is the one that the driver captures. The hidden stream has no lane, so no
//! other thread queues work on it or waits for it. Nothing that they do can get into the graph or
//! make the capture fail. Each stream that is forked into the capture has a hidden stream too.
#![allow(unsafe_code)]

use std::{
    any::Any,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    marker::PhantomData,
    mem, ptr,
    sync::Arc,
};

use super::{
    Escort, Lane, Mode, Resource, Usage,
    arena::Arena,
    branches::Branches,
    lane::create_stream,
    open_captures::OpenCapture,
    refuse_inside_submit,
    temporary::{Hold, Temporary},
};
use crate::{
    Device, Error, Event, Result, Stream,
    context::Context,
    driver::{call, call_relaxed, log_failure},
    error,
    handle::Handle,
    locals::Locals,
    locks::{Mutex, rank},
    sys::{self, CUdeviceptr, CUstream, CUstreamCaptureMode},
};

/// A hidden stream. It has library handles of its own, because a library may keep extra streams in
/// a handle, and pull those into a capture.
struct Recorder {
    stream: Handle<sys::CUstream_st>,
    locals: Locals,
}

#[derive(Default)]
struct IdleRecorders(Mutex<rank::IdleRecorders, Vec<&'static Recorder>>);

pub(crate) struct Recording {
    context: &'static Context,
    /// The lane and the hidden stream of each branch. The capture began on the first.
    streams: Vec<(&'static Lane, &'static Recorder)>,
    /// Empty until the first fork.
    branches: Branches<*const Resource>,
    escort: Option<Arc<dyn Escort>>,
    /// Each resource that the captured work uses, and whether it writes it. They are sorted by
    /// address, which is the order in which a replay must lock their gates.
    touched: BTreeMap<*const Resource, (Hold, bool)>,
    /// The memory allocated during the capture.
    own: Arena<Arc<Temporary>>,
    /// The temporaries of the graphs that this one may share with.
    inherited: Arena<Arc<Temporary>>,
    /// Which those are, since several graphs may bring the same one.
    offered: BTreeSet<*const Temporary>,
    /// Its work may write what it declares as read.
    has_undeclared_writes: bool,
    /// Its session was dropped inside `submit`, so it ends when that returns.
    is_abandoned: bool,
    _open: OpenCapture,
}

/// A thread's capture, if it has one. It ends with the thread at the latest.
struct ThreadsRecording(RefCell<Option<Recording>>);

impl Drop for ThreadsRecording {
    fn drop(&mut self) {
        drop(self.0.take().map(Recording::end));
    }
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    static RECORDING: ThreadsRecording = const { ThreadsRecording(RefCell::new(None)) };
}

/// Runs `change` on this thread's capture. A thread that is ending may have destroyed the place for
/// one, and then this gives `None`.
fn with_recording<R>(change: impl FnOnce(&mut Option<Recording>) -> R) -> Option<R> {
    RECORDING.try_with(|recording| change(&mut recording.0.borrow_mut())).ok()
}

/// The driver's description of captured work, and the work's escort, which must outlast it.
pub(crate) struct Captured(&'static Context, sys::CUgraph, Option<Arc<dyn Escort>>);

impl Captured {
    pub(crate) fn raw(&self) -> sys::CUgraph {
        self.1
    }

    pub(crate) fn escort(&self) -> Option<Arc<dyn Escort>> {
        self.2.clone()
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: we own the description, and no executable graph refers to it.
        let destroyed =
            self.0.enter().and_then(|_current| unsafe { call_relaxed!(cuGraphDestroy(self.1)) });
        log_failure("destroying a captured graph", destroyed);
    }
}

/// The resources that a graph uses, once each and sorted by address, with whether it writes them.
pub(crate) type Touched = Vec<(Hold, bool)>;

/// Keeps this thread capturing. Dropping it, as a panic does, ends the capture.
pub(crate) struct Session {
    this_thread_only: PhantomData<*const ()>,
}

impl Session {
    pub(crate) fn begin(stream: &Stream) -> Result<Self> {
        stream.require_eager("a capture")?;
        if with_recording(|_| ()).is_none() {
            return Err(error!(
                NotCapturable,
                "a thread that is ending cannot capture; capture earlier"
            ));
        }
        let recording = Recording::begin(stream.0.lane)?;
        with_recording(|own| *own = Some(recording));
        Mode::Capturing.set();
        Ok(Self { this_thread_only: PhantomData })
    }

    pub(crate) fn end(self) -> Result<(Captured, Touched)> {
        refuse_inside_submit()?;
        mem::forget(self);
        with_recording(Option::take).flatten().map_or_else(|| Err(no_recording()), Recording::end)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        with_recording(|own| own.iter_mut().for_each(|recording| recording.is_abandoned = true));
        end_if_abandoned();
    }
}

/// Ends a capture whose session is gone. That has to wait while a `submit` closure holds the hidden
/// stream, since what it queued there after the end would run, in no order with other work.
#[inline]
pub(super) fn end_if_abandoned() {
    if Mode::current() == Mode::Capturing {
        let abandoned = with_recording(|own| own.take_if(|recording| recording.is_abandoned));
        drop(abandoned.flatten().map(Recording::end));
    }
}

impl Recording {
    fn begin(lane: &'static Lane) -> Result<Self> {
        let context = lane.context;
        let open = OpenCapture::new(context);
        let _current = context.enter()?;
        let recorder = Recorder::take(context)?;
        // Relaxed, so that this thread and others may still allocate, load and wait elsewhere.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live, and ours alone.
        unsafe { call!(cuStreamBeginCapture_v2(recorder.stream.0, mode)) }
            .inspect_err(|_| recorder.give_back(context))?;
        Ok(Self {
            context,
            streams: vec![(lane, recorder)],
            branches: Branches::default(),
            escort: None,
            touched: BTreeMap::new(),
            own: Arena::default(),
            inherited: Arena::default(),
            offered: BTreeSet::new(),
            has_undeclared_writes: false,
            is_abandoned: false,
            _open: open,
        })
    }

    fn end(self) -> Result<(Captured, Touched)> {
        Mode::Eager.set();
        let (context, (_, trunk)) = (self.context, self.streams[0]);
        let _current = context.enter()?;
        let joined = self.streams[1..].iter().try_for_each(|(_, fork)| trunk.follow(fork, context));
        let mut raw = ptr::null_mut();
        // SAFETY: the stream is capturing, and the pointer is valid for one handle.
        let ended = unsafe { call!(cuStreamEndCapture(trunk.stream.0, &mut raw)) };
        for (_, recorder) in &self.streams {
            if ended.is_ok() || recorder.is_known_idle() {
                recorder.give_back(context);
            }
        }
        let captured = ended.map(|()| Captured(context, raw, self.escort))?;
        joined.map(|()| (captured, self.touched.into_values().collect()))
    }

    fn branch_of(&self, stream: &Stream) -> Option<usize> {
        self.streams.iter().position(|(lane, _)| ptr::eq(*lane, stream.0.lane))
    }

    /// Runs `change` on this thread's capture, which `stream` must be a branch of, and tells it which.
    fn of<R>(stream: &Stream, change: impl FnOnce(&mut Self, usize) -> R) -> Result<R> {
        let outcome = with_recording(|recording| {
            let recording = recording.as_mut().ok_or_else(no_recording)?;
            let branch = recording.branch_of(stream).ok_or_else(|| {
                error!(
                    NotCapturable,
                    "another stream was used inside a capture; `fork` it from the one being \
                     captured, or use it from another thread"
                )
            })?;
            Ok(change(recording, branch))
        });
        outcome.unwrap_or_else(|| Err(no_recording()))
    }

    /// Notes a use of `resource`. At the first, `hold` says how the graph keeps it alive.
    fn touch(&mut self, resource: &Arc<Resource>, writes: bool, hold: impl FnOnce() -> Hold) {
        // A replay reaches the memory without borrowing it, so a gate has to order its accesses. A
        // resource that nothing ever writes, such as a plan, needs no gate.
        if resource.is_memory() {
            resource.tracker.require_gate();
        }
        self.touched.entry(Arc::as_ptr(resource)).or_insert_with(|| (hold(), false)).1 |= writes;
    }

    /// Finds a block of at least `bytes` that only graphs hold, and as a temporary.
    fn reuse(&mut self, bytes: usize) -> Option<(Arc<Resource>, CUdeviceptr)> {
        let claim = |arena: &mut Arena<Arc<Temporary>>, largest: usize| loop {
            // A claim fails if another capture that shares the block has made a buffer of it.
            let temporary = arena.reuse(bytes..=largest, |temporary| temporary.is_unused())?;
            if let Some(block) = temporary.claim() {
                break Some((temporary.clone(), block));
            }
        };
        // An inherited block may be of any size: a graph of a small batch must fit into the blocks
        // of a large one.
        let (own, inherited) = match self.context.allocates_exactly {
            true => (bytes, bytes),
            false => (bytes.saturating_mul(2), usize::MAX),
        };
        let (temporary, (resource, address)) =
            claim(&mut self.own, own).or_else(|| claim(&mut self.inherited, inherited))?;
        self.touch(&resource, true, || Hold::Temporary(temporary));
        Some((resource, address))
    }
}

impl Recorder {
    /// An idle one, or else a new one. `context` must be current.
    fn take(context: &Context) -> Result<&'static Self> {
        if let Some(spare) = context.locals.get::<IdleRecorders>().0.lock().pop() {
            return Ok(spare);
        }
        let stream = create_stream(0)?;
        Ok(Box::leak(Box::new(Self { stream, locals: Locals::default() })))
    }

    fn give_back(&'static self, context: &Context) {
        context.locals.get::<IdleRecorders>().0.lock().push(self);
    }

    /// Puts its later work after what `earlier` has captured so far. That also draws an idle stream
    /// into the capture. `context` must be theirs, and current.
    fn follow(&self, earlier: &Self, context: &'static Context) -> Result<()> {
        let event = Event::untimed(Device(context))?;
        // SAFETY: hidden streams are never destroyed, and their context is current.
        unsafe {
            event.record_on(earlier.stream.0)?;
            event.make_stream_wait(self.stream.0)
        }
    }

    /// Whether the driver says that it is not capturing. Its context must be current.
    fn is_known_idle(&self) -> bool {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        // SAFETY: the stream is live, and the pointer is valid for one status.
        unsafe { call!(cuStreamIsCapturing(self.stream.0, &mut status)) }.is_ok()
            && status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    }
}

fn no_recording() -> Error {
    error!(NotCapturable, "the capture has ended; start another")
}

/// Notes what captured work touches, orders it after the other branches' conflicting work, and
/// returns the stream to queue it on. The context must be current.
pub(crate) fn redirect<'a>(
    stream: &Stream,
    usages: impl Iterator<Item = Usage<'a>>,
) -> Result<CUstream> {
    Recording::of(stream, |recording, branch| {
        let (_, recorder) = recording.streams[branch];
        for Usage { resource, writes, .. } in usages {
            recording.touch(resource, writes, || Hold::Direct(resource.clone()));
            if recording.streams.len() > 1 {
                let fence =
                    |other: usize| recorder.follow(recording.streams[other].1, recording.context);
                recording.branches.order(branch, Arc::as_ptr(resource), writes, fence)?;
            }
        }
        Ok(recorder.stream.0)
    })?
}

/// Makes `branch`, which is of the same device, part of the capture of `stream` unless it is already.
pub(crate) fn fork(stream: &Stream, branch: &Stream) -> Result<()> {
    Recording::of(stream, |recording, parent| {
        if recording.branch_of(branch).is_none() {
            let context = recording.context;
            let _current = context.enter()?;
            let recorder = Recorder::take(context)?;
            // After a failure it may be in the capture, so it is not given back.
            recorder.follow(recording.streams[parent].1, context)?;
            recording.streams.push((branch.0.lane, recorder));
        }
        Ok(())
    })?
}

/// The escort of the capture of `stream`. It is made at first use, and a graph has only one.
pub(crate) fn escort<T: Escort + Default>(stream: &Stream) -> Result<Arc<T>> {
    let escort: Arc<dyn Any + Send + Sync> = Recording::of(stream, |recording, _| {
        recording.escort.get_or_insert_with(|| Arc::<T>::default()).clone()
    })?;
    let mixed =
        |_| error!(NotCapturable, "two libraries need this graph's replays; capture them apart");
    escort.downcast().map_err(mixed)
}

/// Whether this thread is capturing `stream`.
pub(crate) fn is_of(stream: &Stream) -> bool {
    let is_its = |open: &Recording| open.branch_of(stream).is_some();
    with_recording(|open| open.as_ref().is_some_and(is_its)).unwrap_or(false)
}

/// Whether this thread is capturing `stream`, and none of the work so far writes `resource`.
pub(crate) fn has_not_written(stream: &Stream, resource: &Arc<Resource>) -> bool {
    let is_unwritten = |recording: &mut Recording, _| {
        let touched = recording.touched.get(&Arc::as_ptr(resource));
        !recording.has_undeclared_writes && touched.is_none_or(|(_, writes)| !writes)
    };
    Mode::current() == Mode::Capturing && Recording::of(stream, is_unwritten).unwrap_or(false)
}

/// Says that work in the capture of `stream` may write memory that it declares as read, as candle's
/// kernels do. No memory then counts as settled in that capture.
pub fn expect_undeclared_writes(stream: &Stream) -> Result<()> {
    Recording::of(stream, |recording, _| recording.has_undeclared_writes = true)
}

pub(crate) fn locals(stream: &Stream) -> Result<&'static Locals> {
    Recording::of(stream, |recording, branch| &recording.streams[branch].1.locals)
}

/// Lets the capture of `stream` reuse the temporaries among `touched`, which are of its device.
pub(crate) fn inherit(stream: &Stream, touched: &Touched) -> Result<()> {
    Recording::of(stream, |recording, _| {
        for (hold, _) in touched {
            if let Hold::Temporary(temporary) = hold
                && recording.offered.insert(Arc::as_ptr(temporary))
            {
                recording.inherited.offer(temporary.bytes, temporary.clone());
            }
        }
    })
}

/// Allocates `bytes` inside a capture. It reuses a block that only graphs still hold, or else calls
/// `allocate`. Reuse is safe because the block stays one resource: a branch's work runs in
/// sequence, and another branch's is fenced. Graphs that share a block all write it, so their
/// replays are ordered too.
pub(crate) fn reuse_or_allocate(
    stream: &Stream,
    bytes: usize,
    allocate: impl FnOnce() -> Result<(Arc<Resource>, CUdeviceptr)>,
) -> Result<(Arc<Resource>, CUdeviceptr)> {
    if let Some(spare) = Recording::of(stream, |recording, _| recording.reuse(bytes))? {
        return Ok(spare);
    }
    let (resource, address) = allocate()?;
    Recording::of(stream, |recording, _| {
        let temporary = Temporary::new(resource.clone(), address, bytes);
        recording.own.lend(bytes, temporary.clone());
        recording.touch(&resource, true, || Hold::Temporary(temporary));
    })?;
    Ok((resource, address))
}
