//! Launches stay off the heap.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use cutwater_core::ArgumentList;
use cutwater_testing::Outcome;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub(crate) fn a_launch_allocates_nothing() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, stream) = (SlowAdd::new(&gpu)?, gpu.stream()?);
    let (plain, mut gated) = (stream.zeros::<u32>(8)?, stream.zeros::<u32>(8)?);
    let (mut front, back) = gated.split_at_mut(4)?;
    let mut launches = || {
        slow_add.run(&stream, 0, &plain, 1, &mut front)?;
        let mut list = ArgumentList::new();
        list.push(&mut front).push(&back).push(4u64).push(1u32).push(0u64);
        // SAFETY: the kernel touches four elements of each half, and writes only the first.
        unsafe { stream.launch(&slow_add.0, Grid::covering(4), list) }
    };
    // A stream's first launch of a module is noted in a list.
    launches()?;
    let before = ALLOCATIONS.get();
    launches()?;
    assert_eq!((ALLOCATIONS.get(), before > 0), (before, true));
    Ok(())
}
