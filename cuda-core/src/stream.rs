//! A queue of device work.
#![allow(unsafe_code)]

use std::{fmt, ops::Deref, ptr, sync::Arc};

use crate::{
    Device, Event, Result,
    driver::{call, call_relaxed, is_ready, log_failure},
    error,
    event::record_raw,
    memory::Allocator,
    order::{Lanes, Lease, Queue},
    sys::{CU_STREAM_PER_THREAD, CUstream},
    transfer::OpenSlots,
};

/// A queue of work on one GPU. Calls return once the work is queued, and it runs in order.
///
/// Any stream may use any buffer of its device: where two streams' work on a buffer conflicts,
/// the later one waits. Clones are the same queue, and threads may share it. Dropping a stream
/// neither waits for its work nor cancels it.
#[derive(Clone)]
#[doc(alias = "CUstream")]
pub struct Stream(pub(crate) Arc<StreamState>);

/// What the clones of a stream share: its lease, and what frequent calls must reach with no lookup.
pub(crate) struct StreamState {
    lease: Lease,
    pub(crate) allocator: &'static Allocator,
    /// They belong to the lane, so the next import that gets it goes on filling them.
    pub(crate) open_slots: &'static OpenSlots,
}

impl Deref for StreamState {
    type Target = Queue;

    #[inline]
    fn deref(&self) -> &Queue {
        &self.lease
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        if let Some(own) = self.lane.as_queue() {
            log_failure("giving back a slot", self.open_slots.close(&own));
        }
    }
}

impl Device {
    /// An empty queue of work that runs beside this GPU's other streams, the default stream
    /// included.
    #[doc(alias = "cuStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(Lanes::of(self.0).lease(self.0, 0)?)
    }

    /// A stream whose kernels get free multiprocessors before those of streams with a greater
    /// number. Ordinary streams have 0, and the number is clamped to what the GPU has.
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn stream_with_priority(&self, priority: i32) -> Result<Stream> {
        let _current = self.0.enter()?;
        let (mut least_urgent, mut most_urgent) = (0, 0);
        // SAFETY: each pointer is valid for one `int`.
        unsafe { call!(cuCtxGetStreamPriorityRange(&mut least_urgent, &mut most_urgent)) }?;
        Stream::new(Lanes::of(self.0).lease(self.0, priority.min(least_urgent).max(most_urgent))?)
    }
}

impl Stream {
    fn new(lease: Lease) -> Result<Self> {
        let (allocator, open_slots) = (Allocator::of(lease.lane.context)?, lease.lane.locals.get());
        Ok(Self(Arc::new(StreamState { lease, allocator, open_slots })))
    }

    /// Works on a stream that other code owns, at the same speed as on one of our own. Null is
    /// the legacy default stream. The per-thread default stream is refused, because its handle
    /// means a different queue on each thread.
    ///
    /// # Safety
    ///
    /// `stream` must be a CUDA stream. It must not be destroyed, or put into capture mode, until
    /// the result and its clones have been dropped, and every [borrow](crate::Buffer::borrow_raw)
    /// through it has ended. While that lasts for the legacy default stream, no blocking stream of
    /// the context may be in capture mode either, since that makes the legacy one unusable.
    ///
    /// A graph launch on `stream`, which a replay and autotuning make, must not overlap another
    /// thread's call on it, or the driver can lose its order. The result and its clones see to that
    /// among themselves, but cannot for the owner or for a second import. Using or dropping memory
    /// that they have used counts as a call.
    pub unsafe fn borrow_raw(device: &Device, stream: CUstream) -> Result<Self> {
        if stream == CU_STREAM_PER_THREAD {
            return Err(error!(
                InvalidArgument,
                "the per-thread default stream cannot be shared between threads; create a stream"
            ));
        }
        let _current = device.0.enter()?;
        let mut owner = ptr::null_mut();
        // SAFETY: the caller vouches for the stream, and the pointer is valid for one handle.
        unsafe { call!(cuStreamGetCtx(stream, &mut owner)) }?;
        if owner != device.as_raw() {
            return Err(error!(
                InvalidArgument,
                "the stream belongs to context {owner:?}, not to that of {device}; import its \
                 context with `Device::borrow_raw`"
            ));
        }
        // SAFETY: the caller keeps the stream alive for as long as the lease.
        Self::new(unsafe { Lanes::of(device.0).adopt(device.0, stream) }?)
    }

    /// The driver's handle. Do not destroy it. Work that touches a [`Buffer`](crate::Buffer)
    /// goes through [`submit`](Self::submit) instead.
    pub fn as_raw(&self) -> CUstream {
        self.0.raw()
    }

    /// The GPU that this stream runs on.
    pub fn device(&self) -> Device {
        Device(self.0.lane.context)
    }

    /// Blocks until all work queued so far has finished.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.require_eager("waiting for a stream")?;
        // Waits for an event. Waiting on the stream itself would need a turn for the whole wait,
        // which would hold up other threads' replays.
        self.0.lane.mark_end()?.synchronize()
    }

    /// Whether all work queued so far has finished.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        is_ready(self.enqueue_eager("asking after a stream", [], |stream| unsafe {
            call_relaxed!(cuStreamQuery(stream))
        })?)
    }

    /// Marks the end of the work queued so far.
    #[doc(alias = "cuEventRecord")]
    pub fn record(&self) -> Result<Event> {
        // SAFETY: `enqueue` gives a live stream of the current context.
        self.enqueue_eager("recording an event", [], |stream| unsafe {
            record_raw(self.device(), stream)
        })?
    }

    /// Makes later work on this stream wait for `event`, which may be of another device.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: `enqueue` gives a live stream of the current context.
        self.enqueue_eager("waiting for an event", [], |stream| unsafe {
            event.make_stream_wait(stream)
        })?
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.device())
            .field("raw", &self.as_raw())
            .finish()
    }
}
