//! Trains a GPT-2 on the bytes of a file: one graph for each step, with no `unsafe`.

mod program;

fn main() -> std::process::ExitCode {
    program::main()
}
