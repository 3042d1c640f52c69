//! Every kernel compiles with the real NVRTC, with no GPU.

use std::process::ExitCode;

use cutwater_core::ComputeCapability;
use cutwater_kernels::internal::{Sample, add_sample, long_maps, samples};
use cutwater_nvrtc::{Cache, Program, Target};
use cutwater_testing::{Library, Need, Outcome, Suite, Version, tests};

fn main() -> ExitCode {
    let tests = tests![
        add_compiles_cleanly_with_wide_accesses,
        every_kernel_compiles::<0>,
        every_kernel_compiles::<1>,
        a_long_expression_compiles_to_little_code,
    ];
    Suite::from_args().needing(&[Need::Library(Library::Nvrtc)], tests).run()
}

/// The generations to try with the NVRTC at hand. CI has one of each major, and tries a GPU with the
/// oldest that knows it, and again wherever a newer NVRTC takes other code.
fn targets() -> Outcome<Vec<Target>> {
    let nvrtc = cutwater_loader::load(Library::Nvrtc)?.version();
    let wanted: &[u32] = match nvrtc.major {
        11 if nvrtc.minor == 0 => &[75, 80],
        11 => &[60, 75, 80, 86, 89, 90],
        12 => &[100, 120],
        _ => &[89, 90],
    };
    // The first release makes no machine code.
    let target = if nvrtc < Version::new(11, 1, 0) { Target::Ptx } else { Target::Cubin };
    let wanted = wanted.iter().map(|both| ComputeCapability::new(both / 10, both % 10));
    let is_known = |&generation: &_| Program::new("").compile(Target::Ptx(generation)).is_ok();
    Ok(wanted.filter(is_known).map(target).collect())
}

/// In two halves, which run at once.
fn every_kernel_compiles<const HALF: usize>() -> Outcome {
    let targets = targets()?;
    assert!(!targets.is_empty(), "NVRTC compiles nothing");
    // Early releases miss the `return` in each branch of an `if constexpr`.
    let nvrtc = cutwater_loader::load(Library::Nvrtc)?.version();
    let warns_falsely = nvrtc < Version::new(11, 8, 0);
    for target in targets {
        let has_clusters = matches!(target, Target::Cubin(generation) if generation.major >= 9);
        for Sample { source, program, target: own, .. } in
            samples(has_clusters)?.into_iter().skip(HALF).step_by(2)
        {
            let is_own =
                |own: &Target| nvrtc.major >= 12 && own.to_string() == format!("{target}a");
            if !own.as_ref().is_none_or(is_own) {
                continue;
            }
            let target = own.unwrap_or(target);
            // NVRTC warns that the oldest GPUs are on their way out.
            let compiled = program.cache(Cache::Off).compile(target)?;
            let mut warnings = compiled.log().lines().filter(|line| !line.contains("deprecated"));
            assert!(
                warns_falsely || warnings.next().is_none(),
                "{source} for {target}:\n{}",
                compiled.log()
            );
        }
    }
    Ok(())
}

/// The time to compile follows the amount of code.
fn a_long_expression_compiles_to_little_code() -> Outcome {
    for Sample { source, program, .. } in long_maps()? {
        let compiled =
            program.cache(Cache::Off).compile(Target::Ptx(ComputeCapability::new(8, 0)))?;
        let instructions = compiled.as_bytes().iter().filter(|&&byte| byte == b';').count();
        assert!(instructions < 20_000, "{instructions} instructions for {source}");
    }
    Ok(())
}

fn add_compiles_cleanly_with_wide_accesses() -> Outcome {
    let program = add_sample().program;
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
