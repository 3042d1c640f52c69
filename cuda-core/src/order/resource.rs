//! Something that queued work depends on, and that outlives that work.

use std::mem;

use super::{Fences, Tracker};
use crate::{Result, Stream, context::Context, driver::log_failure, memory::Block};

pub(crate) struct Resource {
    pub(crate) context: &'static Context,
    pub(crate) tracker: Tracker,
    pub(crate) release: Release,
}

/// What happens when the last handle is dropped.
pub(crate) enum Release {
    Nothing,
    /// The memory goes back to the allocator, in stream order.
    Block(Block),
    /// The stream that lent foreign memory waits for its other users.
    ToLender(Stream),
    /// The host waits for all users, then drops this.
    Owner(Box<dyn Send + Sync>),
}

impl Resource {
    fn release(&mut self) -> Result<()> {
        match mem::replace(&mut self.release, Release::Nothing) {
            Release::Nothing => Ok(()),
            Release::Block(block) => {
                self.context.allocator.free(self.context, block, &mut self.tracker)
            }
            Release::ToLender(stream) => {
                let _current = self.context.enter()?;
                // The lender may reuse the memory at once, so wait here if its stream cannot.
                self.tracker.write(&mut Fences::on(&stream.0)).or_else(|_| self.tracker.wait())
            }
            Release::Owner(owner) => {
                let owner = mem::ManuallyDrop::new(owner);
                let _current = self.context.enter()?;
                self.tracker.wait()?;
                drop(mem::ManuallyDrop::into_inner(owner));
                Ok(())
            }
        }
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        log_failure("leaking a resource that the GPU may still use", self.release());
    }
}
