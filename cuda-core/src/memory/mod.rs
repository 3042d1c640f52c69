//! Device memory: the allocator, and the buffers, slices and views that refer to its memory.

mod allocator;
mod budget;
mod buffer;
mod cache;
mod foreign;
mod growable;
mod mapping;
mod queued_frees;
mod shared;
mod slice;
mod supply;

pub use allocator::MemoryStats;
pub(crate) use allocator::{Allocator, Block};
pub use buffer::Buffer;
pub(crate) use buffer::allocation_size;
pub use growable::GrowableBuffer;
pub(crate) use mapping::Chunks;
pub use shared::IpcHandle;
pub(crate) use slice::within;
pub use slice::{Slice, View, ViewMut};
