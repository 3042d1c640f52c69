//! The kernels' results on a real GPU.

mod activations;
mod add;
mod attention;
mod branches;
mod cross_entropy;
mod dropout;
mod expressions;
mod few_rows;
mod gather;
mod index_add;
mod indexing;
mod large;
mod maps;
mod norm_gradients;
mod older_gpus;
mod optimizers;
mod packed;
mod pooling;
mod random;
mod reductions;
mod rotary;
mod rows;
mod sampling;
mod scans;
mod softmax_gradients;
mod sorts;

use std::process::ExitCode;

use cutwater_core::{bf16, f16};
use cutwater_testing::{Library, Need, Suite, Version, tests};

fn main() -> ExitCode {
    older_gpus::disguise_the_gpu().expect("the driver cannot be disguised");
    // The driver compiles only the PTX of an NVRTC that is no newer than itself.
    let nvrtc = cutwater_loader::load(Library::Nvrtc).map(|nvrtc| nvrtc.version());
    let takes_ptx = Need::Recent(Library::Driver, nvrtc.unwrap_or(Version::new(11, 0, 0)));
    let from_ptx_too = tests![
        add::is_exact_at_any_length_and_alignment::<f32>,
        add::is_exact_at_any_length_and_alignment::<f16>,
        add::is_exact_at_any_length_and_alignment::<bf16>,
        add::keeps_special_values::<f32>,
        add::keeps_special_values::<f16>,
        add::keeps_special_values::<bf16>,
        add::reaches_past_32_bit_indices,
        add::refuses_what_it_cannot_do,
    ];
    let specialised = tests![
        maps::random_layouts_agree::<1>,
        maps::random_layouts_agree::<2>,
        maps::random_layouts_agree::<3>,
        maps::copies_keep_every_element::<1>,
        maps::copies_keep_every_element::<2>,
        maps::copies_keep_every_element::<3>,
        maps::functions_agree_with_f64::<f32>,
        maps::functions_agree_with_f64::<f64>,
        maps::integers_wrap_and_never_trap,
        maps::a_negation_wraps_before_its_next_use,
        maps::casts_are_those_of_rust,
        maps::the_largest_expression_runs,
        maps::a_long_expression_agrees_in_any_layout,
        maps::fp8_rounds_to_the_nearest_finite_value,
        maps::what_does_not_fit_is_refused,
        activations::slopes_agree_with_f64_at_any_scale,
        activations::a_gated_products_gradients_agree_with_finite_differences,
        expressions::bits_move_as_in_rust_and_out_past_the_width,
        expressions::masks_need_no_type,
        expressions::coordinates_agree_in_any_layout,
        expressions::outputs_may_read_each_other::<1>,
        expressions::outputs_may_read_each_other::<2>,
        expressions::new_outputs_have_their_own_types_and_one_shape,
        reductions::random_layouts_agree::<1>,
        reductions::random_layouts_agree::<2>,
        reductions::random_layouts_agree::<3>,
        reductions::other_types_agree,
        reductions::integers_are_exact,
        reductions::expressions_agree::<1>,
        reductions::expressions_agree::<2>,
        reductions::an_expression_keeps_its_type_and_its_precision,
        reductions::long_axes_agree_and_repeat,
        reductions::special_values_are_as_in_pytorch,
        rows::random_layouts_agree::<1>,
        rows::random_layouts_agree::<2>,
        rows::random_layouts_agree::<3>,
        rows::long_rows_agree::<1>,
        rows::long_rows_agree::<2>,
        rows::special_values_are_as_in_pytorch,
        rows::a_large_mean_cancels_nothing,
        rows::what_does_not_fit_is_refused,
        softmax_gradients::random_layouts_agree,
        softmax_gradients::long_rows_agree,
        softmax_gradients::gradients_agree_with_finite_differences,
        softmax_gradients::what_does_not_fit_is_refused,
        norm_gradients::the_forward_pass_keeps_sums_and_statistics,
        norm_gradients::random_layouts_agree,
        norm_gradients::rows_of_any_length_agree,
        norm_gradients::gradients_agree_with_finite_differences,
        norm_gradients::many_rows_give_the_same_bits,
        norm_gradients::what_does_not_fit_is_refused,
        cross_entropy::random_layouts_agree,
        cross_entropy::any_vocabulary_agrees,
        cross_entropy::special_values_are_as_in_pytorch,
        cross_entropy::the_gradient_agrees_with_finite_differences,
        cross_entropy::a_replay_counts_its_own_labels,
        cross_entropy::what_does_not_fit_is_refused,
        gather::random_layouts_agree,
        gather::what_does_not_fit_is_refused,
        packed::every_kind_keeps_its_weights,
        packed::rows_are_looked_up_and_others_are_zeroes,
        packed::what_does_not_fit_is_refused,
        few_rows::dense_weights_agree::<false>,
        few_rows::dense_weights_agree::<true>,
        few_rows::whole_steps_agree::<false>,
        few_rows::whole_steps_agree::<true>,
        few_rows::packed_weights_agree::<1>,
        few_rows::packed_weights_agree::<2>,
        few_rows::packed_weights_agree::<4>,
        few_rows::packed_weights_agree::<14>,
        few_rows::packed_weights_agree::<39>,
        few_rows::tall_weights_agree,
        few_rows::a_chain_reads_nothing_early::<32>,
        few_rows::a_chain_reads_nothing_early::<64>,
        few_rows::a_replay_sees_weights_written_just_before,
        indexing::reads_agree_in_any_layout,
        indexing::writes_agree_and_the_last_repeat_counts,
        indexing::a_replay_follows_new_indices,
        indexing::new_results_are_those_worked_out_by_hand,
        indexing::concatenation_agrees_in_any_layout,
        indexing::what_does_not_fit_is_refused,
        scans::random_layouts_agree::<1>,
        scans::random_layouts_agree::<2>,
        scans::lines_of_any_length_and_alignment_agree,
        scans::columns_agree,
        scans::a_long_sum_is_right_and_repeats_its_bits,
        scans::special_values_spoil_only_later_sums,
        scans::what_does_not_fit_is_refused,
        sorts::every_type_agrees_in_any_layout,
        sorts::lines_of_any_length_agree::<2>,
        sorts::lines_of_any_length_agree::<4>,
        sorts::lines_of_any_length_agree::<8>,
        sorts::long_lines_agree,
        sorts::the_top_k_are_the_start_of_the_sort,
        sorts::the_top_k_may_lie_together,
        sorts::a_replay_sorts_anew_and_keeps_every_bit,
        sorts::another_threads_replays_leave_a_permutation,
        sorts::what_does_not_fit_is_refused,
        sampling::any_vocabulary_follows_the_rule,
        sampling::ties_and_special_values_follow_the_rule,
        sampling::random_layouts_follow_the_rule,
        sampling::each_replay_draws_anew_with_the_settings_of_the_time,
        sampling::what_does_not_fit_is_refused,
        attention::decoding_agrees_however_the_keys_are_split,
        attention::decoding_agrees_for_any_group_width_and_page,
        attention::a_few_tokens_agree,
        attention::prefill_agrees_in_chunks::<64>,
        attention::prefill_agrees_in_chunks::<128>,
        attention::prefill_agrees_in_chunks::<256>,
        attention::masks_caps_and_windows_agree::<1>,
        attention::masks_caps_and_windows_agree::<70>,
        attention::keys_need_no_cache,
        attention::any_layout_agrees,
        attention::indices_out_of_range_do_as_documented,
        attention::starts_that_decrease_stay_in_bounds,
        attention::one_graph_serves_every_step,
        attention::what_does_not_fit_is_refused,
        branches::an_early_kernel_waits_for_the_other_branch,
        rotary::random_layouts_agree,
        rotary::the_gradient_agrees_with_finite_differences,
        rotary::what_does_not_fit_is_refused,
        pooling::random_windows_agree::<1>,
        pooling::random_windows_agree::<2>,
        pooling::random_windows_agree::<3>,
        pooling::gradients_agree_with_finite_differences,
        pooling::each_tensor_has_its_own_type,
        pooling::vast_windows_and_steps_agree,
        pooling::special_values_and_refusals,
        random::philox_gives_its_published_answers,
        random::draws_follow_the_documented_rule,
        random::draws_have_their_moments,
        random::each_replay_draws_anew,
        dropout::random_layouts_follow_the_documented_rule,
        dropout::the_gradient_agrees_with_finite_differences,
        dropout::each_replay_has_new_masks_that_both_passes_share,
        dropout::each_draw_gives_a_library_a_seed_of_its_own,
        dropout::special_values_and_refusals,
        index_add::random_layouts_agree,
        index_add::runs_of_any_length_agree,
        index_add::millions_of_indices_are_counted_exactly,
        index_add::a_replay_follows_new_indices_and_repeats_its_bits,
        index_add::the_embeddings_gradient_agrees_with_finite_differences,
        index_add::what_does_not_fit_is_refused,
        optimizers::steps_agree_with_f64,
        optimizers::any_layout_agrees_and_a_skipped_step_leaves_it,
        optimizers::one_non_finite_element_skips_the_step,
        optimizers::the_norm_neither_overflows_nor_vanishes,
        optimizers::any_number_of_parameters_agrees,
        optimizers::a_graph_of_views_gives_the_bits_of_eager_steps,
        optimizers::listed_tensors_are_ordered_and_kept_alive,
        optimizers::what_does_not_fit_is_refused,
        large::every_kernel_reaches_past_32_bit_indices,
        large::a_line_reaches_past_32_bit_positions,
    ];
    Suite::from_args()
        // First, since they take the longest.
        .needing(
            &[Need::Gpu, Need::Library(Library::Nvrtc), Need::Hopper, takes_ptx],
            tests![older_gpus::kernels_agree_as_on_turing, older_gpus::kernels_agree_as_on_ampere],
        )
        .needing(&[Need::Gpu], from_ptx_too)
        .needing(&[Need::Gpu, Need::Library(Library::Nvrtc)], specialised)
        .run()
}
