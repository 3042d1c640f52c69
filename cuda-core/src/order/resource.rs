//! Resources. A resource is anything that queued work depends on, such as an allocation, a module
//! or a plan. It is released only after that work.
#![allow(unsafe_code)]

use std::{mem, sync::Arc};

use super::{Fences, Lane, Tracker, open_captures::drop_between_captures};
use crate::{
    Device, Event, Result, Stream,
    driver::log_failure,
    locks,
    memory::{Allocator, Block},
    sys::CUstream,
};

pub(crate) struct Resource {
    pub(crate) tracker: Tracker,
    release: Release,
    is_memory: bool,
}

/// What happens when the last handle is dropped.
pub(crate) enum Release {
    Nothing,
    /// The memory goes back to the allocator, which reuses it only after the work queued on it.
    Block(&'static Allocator, Block),
    /// For memory borrowed from other code, which uses it on this stream. The stream is made to
    /// wait for every other stream that used the memory.
    ToLender(Stream),
    /// The host waits for all work on the resource to finish, then drops this value.
    Owner(Box<dyn Send + Sync>),
    /// As `Owner`, for a value whose drop can make an open capture fail. The drop is put off until
    /// no capture is open.
    BetweenCaptures(Box<dyn Send + Sync>),
}

impl Resource {
    /// Device memory that work on `lane` may use at once. Other lanes first wait for that one.
    #[inline]
    pub(crate) fn memory(lane: &'static Lane, release: Release) -> Arc<Self> {
        Arc::new(Self { tracker: Tracker::new(lane.context, Some(lane)), release, is_memory: true })
    }

    /// A module, a plan or the like, which any stream may use at once.
    pub(crate) fn host_value(device: Device, release: Release) -> Arc<Self> {
        Arc::new(Self { tracker: Tracker::new(device.0, None), release, is_memory: false })
    }

    #[inline]
    pub(crate) fn is_memory(&self) -> bool {
        self.is_memory
    }

    /// Whether it is memory that the allocator gave.
    pub(crate) fn is_block(&self) -> bool {
        matches!(self.release, Release::Block(..))
    }

    pub(crate) fn device(&self) -> Device {
        Device(self.tracker.context)
    }

    /// Makes later users wait only for the work queued on `stream` so far, and not for what is
    /// queued on it afterwards.
    ///
    /// # Safety
    ///
    /// `stream` is live, of this resource's context, which is current, and has just been ordered
    /// for a write of it.
    pub(crate) unsafe fn settle(&self, stream: CUstream) -> Result<()> {
        let event = Event::untimed(self.device())?;
        // SAFETY: the caller's promise is the same.
        unsafe { event.record_on(stream) }?;
        self.tracker.settle(event);
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        let context = self.tracker.context;
        match mem::replace(&mut self.release, Release::Nothing) {
            Release::Nothing => Ok(()),
            Release::Block(allocator, block) => allocator.free(block, &mut self.tracker),
            Release::ToLender(stream) => {
                let _current = context.enter()?;
                // The lender may reuse the memory at once, so wait here if its stream cannot.
                self.tracker.write(&mut Fences::on(&stream.0)).or_else(|_| self.tracker.wait())
            }
            Release::Owner(owner) => self.after_all_users(owner, drop),
            Release::BetweenCaptures(value) => {
                self.after_all_users(value, |value| drop_between_captures(context, value))
            }
        }
    }

    /// Waits for all users, then calls `dispose` with the context current. On an error `value` leaks.
    #[inline(never)]
    fn after_all_users<T>(&self, value: T, dispose: impl FnOnce(T)) -> Result<()> {
        locks::check_may_block();
        let value = mem::ManuallyDrop::new(value);
        let _current = self.tracker.context.enter()?;
        self.tracker.wait()?;
        dispose(mem::ManuallyDrop::into_inner(value));
        Ok(())
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        log_failure("leaking a resource that the GPU may still use", self.release());
    }
}
