//! Every kernel compiles with the real NVRTC, with no GPU.

#![allow(
    dead_code,
    unreachable_pub,
    unused_imports,
    reason = "of the crate's own modules, only the plans are used"
)]

// The choice of a kernel is private, so its source is built into this test.
#[path = "../../src/add.rs"]
mod add;
#[path = "../../src/gather.rs"]
mod gather;
#[path = "../../src/map/mod.rs"]
mod map;
#[path = "../../src/pad.rs"]
mod pad;
#[path = "../../src/pool/mod.rs"]
mod pool;
#[path = "../../src/random.rs"]
mod random;
#[path = "../../src/reduce/mod.rs"]
mod reduce;
#[path = "../../src/rows/mod.rs"]
mod rows;
#[path = "../../src/tensor.rs"]
mod tensor;
#[path = "../../src/variant.rs"]
mod variant;
#[path = "../../src/walk.rs"]
mod walk;
#[path = "../../src/window.rs"]
mod window;

mod catalogue;

use std::process::ExitCode;

use cutwater_core::ComputeCapability;
use cutwater_nvrtc::{Cache, Program, Target};
use cutwater_testing::{Library, Need, Outcome, Suite, tests};
use map::{Expr, copy, map};

fn main() -> ExitCode {
    let tests = tests![
        add_compiles_cleanly_with_wide_accesses,
        every_kernel_compiles_for_the_oldest_gpu,
        every_kernel_compiles_for_the_newest_gpu,
    ];
    Suite::from_args().needing(&[Need::Library(Library::Nvrtc)], tests).run()
}

fn generations() -> impl DoubleEndedIterator<Item = ComputeCapability> {
    let all = (60..=150).map(|both| ComputeCapability::new(both / 10, both % 10));
    all.filter(|&generation| Program::new("").compile(Target::Ptx(generation)).is_ok())
}

fn every_kernel_compiles_for_the_oldest_gpu() -> Outcome {
    every_kernel_compiles(generations().next().ok_or("NVRTC compiles nothing")?)
}

fn every_kernel_compiles_for_the_newest_gpu() -> Outcome {
    every_kernel_compiles(generations().next_back().ok_or("NVRTC compiles nothing")?)
}

fn every_kernel_compiles(generation: ComputeCapability) -> Outcome {
    for (name, program) in catalogue::programs(generation.major >= 9)? {
        // NVRTC 12 warns that the oldest GPUs are on their way out.
        let compiled = program.cache(Cache::Off).compile(Target::Cubin(generation))?;
        let mut warnings = compiled.log().lines().filter(|line| !line.contains("deprecated"));
        assert!(warnings.next().is_none(), "{name} for {generation}:\n{}", compiled.log());
    }
    Ok(())
}

fn add_compiles_cleanly_with_wide_accesses() -> Outcome {
    let program = add::program();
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
