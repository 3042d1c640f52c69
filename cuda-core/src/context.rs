//! The one shared state per CUDA context. It lives until the process ends.
#![allow(unsafe_code)]

use std::{marker::PhantomData, ptr};

use crate::{
    Properties, Result,
    allocator_setting::wants_exact_allocations,
    driver::{call, log_failure},
    handle::Handle,
    locals::Locals,
    locks::{Mutex, rank},
    properties,
    sys::{CUcontext, CUctx_flags, CUctx_st},
};

pub(crate) struct Context {
    pub(crate) raw: Handle<CUctx_st>,
    pub(crate) ordinal: usize,
    pub(crate) properties: Properties,
    /// Whether its owner has asked that threads sleep, and not spin, while they wait for the GPU.
    pub(crate) waits_sleep: bool,
    /// Whether `CUTWATER_ALLOCATOR` was `exact` when it was opened.
    pub(crate) allocates_exactly: bool,
    /// What the modules above keep for it, such as its lanes and its allocator.
    pub(crate) locals: Locals,
}

static CONTEXTS: Mutex<rank::Contexts, Vec<&'static Context>> = Mutex::new(Vec::new());
/// The members of `CONTEXTS` whose primary context we hold a reference to.
static PRIMARIES: Mutex<rank::Contexts, Vec<&'static Context>> = Mutex::new(Vec::new());

impl Context {
    pub(crate) fn primary(ordinal: usize) -> Result<&'static Self> {
        if let Some(context) = PRIMARIES.lock().iter().find(|c| c.ordinal == ordinal) {
            return Ok(context);
        }
        let device = properties::device_at(ordinal)?;
        let mut raw = ptr::null_mut();
        // No lock is held: this takes a good part of a second, and GPUs open side by side.
        // SAFETY: the pointer is valid for one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        // SAFETY: the reference taken above is kept for ever once this succeeds.
        let context = unsafe { Self::shared(raw) }.inspect_err(|_| {
            // SAFETY: gives back the reference taken above, which nothing uses.
            let released = unsafe { call!(cuDevicePrimaryCtxRelease_v2(device)) };
            log_failure("releasing a context", released);
        })?;
        PRIMARIES.lock().push(context);
        Ok(context)
    }

    /// # Safety
    ///
    /// `raw` is a context that is never destroyed or reset.
    pub(crate) unsafe fn shared(raw: CUcontext) -> Result<&'static Self> {
        let mut contexts = CONTEXTS.lock();
        if let Some(context) = contexts.iter().find(|context| context.raw.0 == raw) {
            return Ok(context);
        }
        // SAFETY: the caller vouches for `raw`.
        let _current = unsafe { Current::enter(raw) }?;
        let mut device = 0;
        // SAFETY: the pointer is valid for one device.
        unsafe { call!(cuCtxGetDevice(&mut device)) }?;
        let ordinal = properties::ordinal_of(device)?;
        let mut flags = 0;
        // SAFETY: the pointer is valid for one set of flags.
        log_failure("reading a context's flags", unsafe { call!(cuCtxGetFlags(&mut flags)) });
        let context = Box::leak(Box::new(Self {
            raw: Handle(raw),
            ordinal,
            properties: Properties::of(ordinal)?,
            waits_sleep: flags & CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0 != 0,
            allocates_exactly: wants_exact_allocations()?,
            locals: Locals::default(),
        }));
        contexts.push(context);
        Ok(context)
    }

    /// Makes this context current on the calling thread.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Current> {
        // SAFETY: the context of a `Context` is never destroyed.
        unsafe { Current::enter(self.raw.0) }
    }
}

/// While this lives a context is current. Afterwards the one that it displaced is current again,
/// since other libraries in the process take their device from it.
#[must_use]
pub(crate) struct Current {
    displaced: CUcontext,
    this_thread_only: PhantomData<*const ()>,
}

impl Current {
    /// # Safety
    ///
    /// `raw` is a live context.
    #[inline]
    unsafe fn enter(raw: CUcontext) -> Result<Self> {
        // Asked each time, not cached, because other libraries change it.
        let mut displaced = ptr::null_mut();
        // SAFETY: the pointer is valid for one handle.
        unsafe { call!(cuCtxGetCurrent(&mut displaced)) }?;
        if displaced == raw {
            displaced = ptr::null_mut();
        } else {
            // SAFETY: the caller vouches for `raw`.
            unsafe { call!(cuCtxSetCurrent(raw)) }?;
        }
        Ok(Self { displaced, this_thread_only: PhantomData })
    }

    /// Out of line, so that the check before it is small enough to inline.
    #[inline(never)]
    fn restore(&self) {
        // SAFETY: the context was current on this thread a moment ago.
        let restored = unsafe { call!(cuCtxSetCurrent(self.displaced)) };
        log_failure("restoring the current context", restored);
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if !self.displaced.is_null() {
            self.restore();
        }
    }
}
