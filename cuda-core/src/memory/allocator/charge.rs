//! Counts memory that the driver gives outside the pools, as for growable and shared buffers.

use super::{Allocator, Block};
use crate::{Result, context::Context};

/// While this lives, its bytes count as in use and against the memory limit.
pub(crate) struct Charge {
    allocator: &'static Allocator,
    block: Block,
}

impl Charge {
    /// Makes room for `bytes` as any allocation does, and gets them by `take`, with the context
    /// current. If memory is short, `take` is called once more after the pools have been trimmed.
    pub(crate) fn taking<R>(
        context: &'static Context,
        bytes: usize,
        take: impl Fn() -> Result<R>,
    ) -> Result<(Self, R)> {
        let allocator = Allocator::of(context)?;
        let block = Block { address: 0, bytes, class: None };
        let taken = allocator.count_and_take(&block, |pool_limit| {
            if let Some(limit) = pool_limit {
                allocator.shrink_to(limit.saturating_sub(bytes))?;
            }
            take()
        })?;
        allocator.accounts.lock().outside_pools += bytes;
        Ok((Self { allocator, block }, taken))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut accounts = self.allocator.accounts.lock();
        accounts.remove_in_use(&self.block);
        accounts.outside_pools -= self.block.bytes;
    }
}
