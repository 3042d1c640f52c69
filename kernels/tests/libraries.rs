//! Every kernel compiles with the real NVRTC, with no GPU.

use std::process::ExitCode;

use cutwater_core::ComputeCapability;
use cutwater_nvrtc::{Program, Target};
use cutwater_testing::{Library, Need, Outcome, Suite, tests};

fn main() -> ExitCode {
    let tests = tests![add_compiles_cleanly_with_wide_accesses];
    Suite::from_args().needing(&[Need::Library(Library::Nvrtc)], tests).run()
}

fn add_compiles_cleanly_with_wide_accesses() -> Outcome {
    let program = Program::new(include_str!("../src/add.cu"));
    // One generation on each side of the bf16 instructions.
    for generation in [ComputeCapability::new(7, 5), ComputeCapability::new(8, 0)] {
        assert_eq!(program.compile(Target::Cubin(generation))?.log(), "");
        let ptx = String::from_utf8(program.compile(Target::Ptx(generation))?.as_bytes().into())?;
        let wide = |operation| {
            ptx.lines().filter(|line| line.contains(operation) && line.contains(".v4.")).count()
        };
        assert!(
            wide("ld.global") >= 6 && wide("st.global") >= 3 && !ptx.contains(".local"),
            "{ptx}"
        );
    }
    Ok(())
}
