//! Points in a stream's work.
#![allow(unsafe_code)]

use std::{mem, ptr, time::Duration};

use crate::{
    Device, Result,
    driver::{call, call_relaxed, is_ready, log_failure},
    error,
    handle::Handle,
    locks,
    sys::{CUevent, CUevent_flags, CUevent_st, CUstream},
};

/// A point in a stream's work, made by [`Stream::record`](crate::Stream::record), for timing and for
/// waiting.
///
/// Buffers need no events to be used across streams.
#[derive(Debug)]
#[doc(alias = "CUevent")]
pub struct Event {
    device: Device,
    raw: Handle<CUevent_st>,
}

impl Event {
    /// An event with nothing recorded, which counts as complete. `device` must be current.
    pub(crate) fn unrecorded(device: Device, flags: CUevent_flags) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for one handle.
        unsafe { call!(cuEventCreate(&mut raw, flags.0)) }?;
        Ok(Self { device, raw: Handle(raw) })
    }

    /// An event for ordering alone, which costs less than one that keeps the time.
    pub(crate) fn untimed(device: Device) -> Result<Self> {
        let mut flags = CUevent_flags::CU_EVENT_DISABLE_TIMING;
        // Waiting for a stream obeys the context's choice to sleep, but waiting for an event obeys
        // only the event's own flag.
        if device.0.waits_sleep {
            flags.0 |= CUevent_flags::CU_EVENT_BLOCKING_SYNC.0;
        }
        Self::unrecorded(device, flags)
    }

    /// # Safety
    ///
    /// `stream` is a live stream of this event's context, which is current.
    pub(crate) unsafe fn record_on(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        unsafe { call!(cuEventRecord(self.raw.0, stream)) }
    }

    /// # Safety
    ///
    /// `stream` is a live stream, and its context is current.
    pub(crate) unsafe fn make_stream_wait(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event is live, and the caller vouches for the stream.
        unsafe { call!(cuStreamWaitEvent(stream, self.raw.0, 0)) }
    }

    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// Takes over an event that other code made, and destroys it when dropped.
    ///
    /// # Safety
    ///
    /// `event` must be a live event of `device`'s context that nothing else will destroy.
    pub unsafe fn from_raw(device: &Device, event: CUevent) -> Self {
        Self { device: *device, raw: Handle(event) }
    }

    /// The driver's handle, valid while this event lives.
    pub fn as_raw(&self) -> CUevent {
        self.raw.0
    }

    /// Gives the driver's handle to the caller, who must destroy it.
    pub fn into_raw(self) -> CUevent {
        mem::ManuallyDrop::new(self).as_raw()
    }

    /// Blocks until the work before this point has finished.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        locks::check_may_block();
        let _current = self.device.0.enter()?;
        // SAFETY: the event is live.
        unsafe { call_relaxed!(cuEventSynchronize(self.raw.0)) }
    }

    /// Whether the work before this point has finished.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let _current = self.device.0.enter()?;
        // SAFETY: the event is live.
        is_ready(unsafe { call_relaxed!(cuEventQuery(self.raw.0)) })
    }

    /// Waits for both events and returns the device time from `start` to this one, to about half
    /// a microsecond. It is zero if `start` came later.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        if start.device != self.device {
            return Err(error!(
                InvalidArgument,
                "events of {} and {} share no clock; record both on one device",
                start.device,
                self.device
            ));
        }
        start.synchronize()?;
        self.synchronize()?;
        let _current = self.device.0.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the pointer is valid for one `float`.
        unsafe { call_relaxed!(cuEventElapsedTime(&mut milliseconds, start.raw.0, self.raw.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let destroyed = self.device.0.enter().and_then(|_current| {
            // SAFETY: we own the event. The driver keeps it until pending waits are over.
            unsafe { call!(cuEventDestroy_v2(self.raw.0)) }
        });
        log_failure("destroying an event", destroyed);
    }
}

/// [`Stream::record`](crate::Stream::record) for use inside `submit`.
///
/// # Safety
///
/// `stream` is a live stream of `device`, whose context is current.
pub unsafe fn record_raw(device: Device, stream: CUstream) -> Result<Event> {
    let event = Event::unrecorded(device, CUevent_flags::CU_EVENT_DEFAULT)?;
    // SAFETY: the caller's promise is the same.
    unsafe { event.record_on(stream) }?;
    Ok(event)
}
