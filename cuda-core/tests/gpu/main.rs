//! The core on a real GPU. These need the driver alone: their kernels are written in PTX.
#![allow(unsafe_code)]

mod awaiting;
mod graphs;
mod growable;
mod heap;
mod launches;
mod long_use;
mod memory;
mod model;
mod peers;
mod processes;
mod server_threads;
mod streams;
mod threads;
mod transfers;

use std::{env, process::ExitCode, ptr};

use cutwater_core::{Device, Grid, Kernel, Module, Result, Slice, Stream, sys};
use cutwater_testing::{Need, Suite, tests};

fn main() -> ExitCode {
    if env::args().any(|argument| argument == processes::GUEST) {
        processes::guest().unwrap();
        return ExitCode::SUCCESS;
    }
    let tests = tests![
        memory::the_device_describes_itself,
        memory::reserved_memory_stays_near_the_peak_in_use,
        memory::foreign_memory_streams_and_contexts_work,
        transfers::copies_round_trip_at_any_length_and_alignment,
        transfers::uploads_behind_slow_work_keep_their_values,
        transfers::fills_take_any_value_at_any_alignment,
        transfers::pitched_copies_move_rows_and_leave_gaps,
        transfers::pinned_and_managed_memory_wait_for_slow_work,
        transfers::a_peer_copy_waits_for_and_outlives_its_source,
        heap::a_launch_allocates_nothing,
        model::random_programs_give_the_models_values,
        launches::arguments_arrive_whole,
        launches::bad_launches_and_modules_are_explained,
        streams::a_read_waits_for_a_slow_write,
        streams::a_write_and_a_free_wait_for_slow_reads,
        streams::events_time_and_order_work,
        server_threads::waiting_for_the_gpu_holds_no_other_thread_up,
        server_threads::a_new_stream_is_idle_and_its_uploads_do_not_wait,
        server_threads::a_download_is_not_torn_by_replays,
        long_use::the_limit_bounds_what_is_reserved,
        long_use::drops_spoil_no_capture,
        threads::replays_leave_another_threads_work_in_order,
        threads::other_calls_leave_another_threads_work_in_order,
        awaiting::a_stream_and_an_event_are_awaited,
        awaiting::a_download_gives_the_values_of_its_place_in_the_stream,
        graphs::graphs_that_share_temporaries_keep_their_results_apart,
        graphs::branches_wait_for_each_others_slow_work,
        growable::it_keeps_its_values_address_and_graphs_as_it_grows,
        growable::each_kind_of_work_crosses_its_chunks,
        growable::growing_and_dropping_spoil_no_capture,
        growable::too_much_is_refused_and_nothing_is_lost,
        peers::a_device_reaches_itself_but_no_other_context_of_its_gpu,
    ];
    let on_linux = tests![
        server_threads::awaited_work_keeps_no_core_busy,
        processes::another_process_reads_and_writes_a_shared_buffer,
    ];
    let on_two_gpus = tests![peers::a_kernel_reads_and_writes_each_kind_of_a_peers_memory];
    Suite::from_args()
        .needing(&[Need::Gpu], tests)
        .needing(&[Need::Gpu, Need::Linux], on_linux)
        .needing(&[Need::Gpu, Need::PeerGpu], on_two_gpus)
        .run()
}

/// About 10 ms.
const SLOW: u64 = 20_000_000;

/// A second context on the GPU, whose streams and accounts no other test shares.
fn private_context() -> Result<Device> {
    let (mut context, mut popped) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the pointers are valid, and the context is never destroyed.
    unsafe {
        assert_eq!(sys::cuCtxCreate_v2(&mut context, 0, 0)?, sys::CUresult::CUDA_SUCCESS);
        assert_eq!(sys::cuCtxPopCurrent_v2(&mut popped)?, sys::CUresult::CUDA_SUCCESS);
        Device::borrow_raw(context)
    }
}

/// Compares long lists, and reports the first difference alone.
#[track_caller]
fn assert_same(actual: &[u32], expected: &[u32], what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}: the length");
    if let Some(index) = actual.iter().zip(expected).position(|(one, other)| one != other) {
        panic!("{what}: element {index} is {}, not {}", actual[index], expected[index]);
    }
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
