//! Convolutions and attention on a real GPU, against f64.

mod attention;
mod convolutions;
mod layer;
mod training;

use std::{env, process::ExitCode};

use cutwater_testing::{Library, Need, Suite, tests};

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|mode| mode == "--attend") {
        attention::attend_in_this_process().unwrap();
        return ExitCode::SUCCESS;
    }
    let plain = tests![
        convolutions::plain_layers_need_no_kernels::<0>,
        convolutions::plain_layers_need_no_kernels::<1>,
        convolutions::plain_layers_need_no_kernels::<2>,
        convolutions::repeatable_gradients_have_the_same_bits,
        convolutions::a_frameworks_own_stream_and_memory_work,
        convolutions::a_refused_call_names_its_operands,
    ];
    let repacking = tests![
        convolutions::random_layers_agree::<1>,
        convolutions::random_layers_agree::<2>,
        convolutions::random_layers_agree::<3>,
        convolutions::random_layers_agree::<4>,
        convolutions::random_epilogues_agree::<1>,
        convolutions::random_epilogues_agree::<2>,
        convolutions::random_epilogues_agree::<3>,
        convolutions::random_epilogues_agree::<4>,
        convolutions::fused_network_layers_agree,
        convolutions::fused_outputs_of_one_pixel_are_written,
        convolutions::tuned_layers_agree,
        convolutions::winograd_layers_agree,
        convolutions::tuned_3d_gradients_with_stride_and_dilation_end,
        convolutions::gradients_agree_with_finite_differences,
        convolutions::empty_convolutions_succeed,
        convolutions::vast_steps_that_are_never_taken_work,
        convolutions::threads_and_captures_share_plans,
    ];
    let attention = tests![
        attention::random_attention_agrees::<1>,
        attention::random_attention_agrees::<2>,
        attention::random_attention_agrees::<3>,
        attention::gradients_agree_with_finite_differences::<1>,
        attention::gradients_agree_with_finite_differences::<2>,
        attention::a_shape_agrees_however_often_it_repeats,
        attention::plain_attention_needs_no_cache_folder,
        attention::repeatable_gradients_have_the_same_bits,
        attention::threads_and_captures_share_a_tuned_plan,
        attention::empty_attention_succeeds_and_a_bad_scale_does_not,
        attention::gradients_agree_at_any_length::<1>,
        attention::gradients_agree_at_any_length::<2>,
        training::a_fused_gradient_agrees_and_repeats,
        training::both_passes_have_one_mask::<0>,
        training::both_passes_have_one_mask::<1>,
        training::both_passes_have_one_mask::<2>,
        training::both_passes_have_one_mask::<3>,
        training::the_halves_of_a_large_call_have_masks_of_their_own,
        training::each_replay_drops_other_weights,
        training::packed_sequences_agree_for_any_starts::<0>,
        training::packed_sequences_agree_for_any_starts::<1>,
        training::packed_sequences_agree_for_any_starts::<2>,
        training::packed_sequences_agree_for_any_starts::<3>,
        training::packed_sequences_agree_for_any_starts::<4>,
        training::what_does_not_fit_is_refused,
    ];
    let needs = [Need::Gpu, Need::Library(Library::Cudnn), Need::Library(Library::Nvrtc)];
    Suite::from_args()
        .needing(&needs[..2], plain)
        .needing(&needs, repacking)
        .needing(&needs, attention)
        .run()
}
