//! The model's gradients, and whole runs of the program.

mod gradients;
mod runs;

use std::{env, process::ExitCode};

use cutwater_testing::{Library, Need, Suite, tests};

/// With this variable set, this executable is the program.
const AS_PROGRAM: &str = "TRAIN_TEST_AS_PROGRAM";

fn main() -> ExitCode {
    if env::var_os(AS_PROGRAM).is_some() {
        return cutwater_gpt2::program::main();
    }
    let libraries = [Library::CublasLt, Library::Cudnn, Library::Nvrtc].map(Need::Library);
    let one_rank = [&[Need::Gpu], &libraries[..]].concat();
    let two_ranks = [&one_rank[..], &[Need::Linux, Need::Library(Library::Nccl)]].concat();
    Suite::from_args()
        .needing(
            &one_rank,
            tests![
                gradients::agree_with_finite_differences,
                runs::it_learns_a_text,
                runs::a_resumed_run_has_the_bits_of_an_unbroken_one,
                runs::kills_during_saves_lose_nothing,
            ],
        )
        .needing(
            &two_ranks,
            tests![runs::two_ranks_match_a_doubled_batch, runs::a_dead_rank_ends_the_run],
        )
        .run()
}
