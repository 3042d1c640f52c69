//! Trains a GPT-2 on the bytes of a file: one graph for each step, with no `unsafe`.

fn main() -> std::process::ExitCode {
    cutwater_gpt2::program::main()
}
