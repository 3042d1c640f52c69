//! cutwater inside PyTorch's process.

use std::{
    env::{self, consts},
    process::{Command, ExitCode},
};

use cutwater_testing::{Need, Outcome, Suite, tests};

fn main() -> ExitCode {
    let tests = tests![tensors_cross_with_no_copy_and_no_second_library];
    Suite::from_args().needing(&[Need::Gpu, Need::PyTorch], tests).run()
}

fn tensors_cross_with_no_copy_and_no_second_library() -> Outcome {
    let name = format!("{}cutwater_torch_bridge{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let library = env::current_exe()?.with_file_name(name);
    let output = Command::new("python3")
        .args(["-c", include_str!("test_bridge.py")])
        .arg(library)
        .output()?;
    assert!(
        output.status.success(),
        "{}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
