//! Products on a real GPU, against f64.

mod case;
mod linear;
mod plans;
mod results;
mod training;

use std::{env, process::ExitCode};

use cutwater_testing::{Library, Need, Suite, tests};

fn main() -> ExitCode {
    let mode = env::args_os().nth(1).unwrap_or_default();
    if mode == "--tune" || mode == "--capture-tuned" {
        plans::tune_in_this_process(mode != "--tune").unwrap();
        return ExitCode::SUCCESS;
    }
    let plain = tests![
        results::plain_products_need_no_kernels,
        results::tf32_is_used_only_on_request,
        plans::captured_tuned_products_need_no_kernels,
        plans::a_graph_outlasts_its_plan_in_the_cache,
        plans::repeatable_products_give_the_same_bits,
        plans::a_frameworks_own_stream_and_memory_work,
    ];
    let repacking = tests![
        results::random_layouts_agree::<0>,
        results::random_layouts_agree::<1>,
        results::random_layouts_agree::<2>,
        results::random_epilogues_agree::<0>,
        results::random_epilogues_agree::<1>,
        results::random_epilogues_agree::<2>,
        results::random_epilogues_agree::<3>,
        results::odd_sizes_agree_within_any_workspace,
        results::a_narrow_output_does_not_narrow_the_epilogue,
        results::empty_products_succeed,
        linear::random_layers_agree::<0>,
        linear::random_layers_agree::<1>,
        linear::random_layers_agree::<2>,
        linear::thin_products_agree,
        linear::a_gate_keeps_products_past_the_inputs_range,
        linear::what_does_not_fit_is_refused,
        training::a_models_layers_agree,
        training::large_layers_agree_with_their_steps,
        training::random_layers_agree::<1>,
        training::random_layers_agree::<2>,
        training::random_layers_agree::<3>,
        training::repeatable_layers_have_the_same_bits,
        training::gradients_agree_with_finite_differences,
        training::vast_values_before_the_activation_give_finite_results,
        training::what_does_not_fit_is_refused,
        plans::threads_and_captures_share_plans,
        plans::a_winner_serves_later_processes,
        plans::a_refused_call_names_its_operands,
    ];
    let eight_bits = tests![
        results::random_fp8_products_agree::<0>,
        results::random_fp8_products_agree::<1>,
        results::random_fp8_products_agree::<2>,
        results::large_8_bit_layers_agree,
        results::scales_for_each_row_and_column_agree,
    ];
    let needs =
        [Need::Gpu, Need::Library(Library::CublasLt), Need::Library(Library::Nvrtc), Need::Hopper];
    Suite::from_args()
        .needing(&needs[..2], plain)
        .needing(&needs[..3], repacking)
        .needing(&needs, eight_bits)
        .run()
}
