//! What needs several of the crates at once, on a real GPU.
#![allow(unsafe_code)]

mod exit;
mod graphs;
mod launches;
mod pitches;
mod profiler;
mod tensors;

use std::process::ExitCode;

use cutwater_testing::{Library, Need, Suite, Version, tests};

fn main() -> ExitCode {
    if let Some(status) = exit::play_scene().or_else(profiler::play_scene) {
        return status;
    }
    Suite::from_args()
        .needing(
            &[Need::Gpu],
            tests![
                pitches::rows_may_be_more_than_2_gib_apart,
                tensors::views_are_copied_in_row_major_order,
                tensors::a_printout_is_short
            ],
        )
        .needing(
            &[Need::Gpu, Need::Library(Library::CublasLt), Need::Library(Library::Cudnn)],
            tests![
                graphs::an_unchanged_step_replays_after_its_handles_are_gone,
                tensors::libraries_allocate_what_they_would_write,
                exit::a_process_may_exit_while_threads_work
            ],
        )
        .needing(
            &[Need::Gpu, Need::Library(Library::Nvrtc)],
            tests![
                launches::all_of_shared_memory_can_be_used,
                launches::a_cooperative_launch_fills_the_gpu_and_no_more,
                launches::globals_are_read_and_written,
                tensors::kernels_allocate_what_they_would_write,
                tensors::an_expression_decides_its_results_layout,
                tensors::a_restored_generator_repeats_its_draws,
            ],
        )
        .needing(
            &[Need::Gpu, Need::Library(Library::Nvrtc), Need::Program("ncu")],
            tests![profiler::nsight_compute_picks_kernels_by_their_range],
        )
        .needing(
            &[Need::Gpu, Need::Library(Library::Nvrtc), Need::Hopper],
            tests![launches::clusters_and_dependent_launches_run],
        )
        .needing(
            &[
                Need::Gpu,
                Need::Library(Library::Nvrtc),
                Need::Hopper,
                Need::Recent(Library::Nvrtc, Version::new(12, 0, 0)),
            ],
            tests![launches::a_tensor_map_loads_tiles],
        )
        .run()
}
