//! The core on a real GPU. These need the driver alone: their kernels are written in PTX.
#![allow(unsafe_code)]

mod launches;
mod memory;
mod streams;

use std::process::ExitCode;

use cutwater_core::{Device, Grid, Kernel, Module, Result, Slice, Stream};
use cutwater_testing::{Need, Suite, tests};

fn main() -> ExitCode {
    let tests = tests![
        memory::the_device_describes_itself,
        memory::copies_round_trip_at_any_length_and_alignment,
        memory::running_out_is_recoverable,
        memory::foreign_memory_streams_and_contexts_work,
        launches::arguments_arrive_whole,
        launches::bad_launches_and_modules_are_explained,
        streams::a_read_waits_for_a_slow_write,
        streams::a_write_and_a_free_wait_for_slow_reads,
        streams::events_time_and_order_work,
    ];
    Suite::from_args().needing(&[Need::Gpu], tests).run()
}

fn kernel(gpu: &Device, name: &str) -> Result<Kernel> {
    // SAFETY: PTX is text, which the driver parses.
    unsafe { Module::load(gpu, include_bytes!("kernels.ptx")) }?.kernel(name)
}

/// A kernel that dawdles, then does `to[i] = from[i] + addend`, so that a missing wait shows.
struct SlowAdd(Kernel);

impl SlowAdd {
    fn new(gpu: &Device) -> Result<Self> {
        kernel(gpu, "slow_add").map(Self)
    }

    fn run(
        &self,
        stream: &Stream,
        cycles: u64,
        from: &Slice<u32>,
        addend: u32,
        to: &mut Slice<u32>,
    ) -> Result<()> {
        let len = from.len().min(to.len());
        // SAFETY: the kernel touches `len` elements of each slice, and writes only `to`.
        unsafe { stream.launch(&self.0, Grid::covering(len), (to, from, len, addend, cycles)) }
    }
}
