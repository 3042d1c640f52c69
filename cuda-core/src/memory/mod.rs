//! Device memory: where it comes from, how it is named, and copies.

mod allocator;
mod buffer;
mod cache;
mod copy;
mod slice;
mod supply;

pub use allocator::MemoryStats;
pub(crate) use allocator::{Allocator, Block};
pub use buffer::Buffer;
pub use slice::{Slice, View, ViewMut};
