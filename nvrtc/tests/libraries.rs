//! The real NVRTC, with no GPU.

use std::{process::ExitCode, thread};

use cutwater_core::{ComputeCapability, ErrorKind::*};
use cutwater_nvrtc::{Program, Target};
use cutwater_testing::{Library, Need, Outcome, Suite, assert_refused, tests};

const AMPERE: ComputeCapability = ComputeCapability::new(8, 0);
const SOURCE: &str =
    "extern \"C\" __global__ void set(int* x) {\n    if constexpr (true) *x = VALUE;\n}\n";

fn ptx(program: Program) -> Result<String, Box<dyn std::error::Error>> {
    Ok(String::from_utf8(program.compile(Target::Ptx(AMPERE))?.as_bytes().into())?)
}

fn main() -> ExitCode {
    let tests = tests![
        a_cubin_is_an_elf_file,
        ptx_is_plain_text_that_obeys_options,
        an_error_carries_the_log,
        warnings_are_kept,
        a_file_from_windows_compiles_like_a_clean_one,
        the_language_can_be_chosen,
        bad_input_is_named,
        threads_compile_side_by_side,
    ];
    Suite::from_args().needing(&[Need::Library(Library::Nvrtc)], tests).run()
}

fn a_cubin_is_an_elf_file() -> Outcome {
    let compiled = Program::new(SOURCE).option("-DVALUE=1").compile(Target::Cubin(AMPERE))?;
    assert!(compiled.as_bytes().starts_with(b"\x7fELF"));
    assert_eq!((compiled.log(), compiled.target()), ("", Target::Cubin(AMPERE)));
    Ok(())
}

fn ptx_is_plain_text_that_obeys_options() -> Outcome {
    let text = ptx(Program::new(SOURCE).option(" -DVALUE=12345\r\n"))?;
    assert!(
        text.contains(".target sm_80") && text.contains("12345") && !text.contains('\0'),
        "{text}"
    );
    Ok(())
}

fn an_error_carries_the_log() -> Outcome {
    let outcome = Program::new(SOURCE).name("set.cu").compile(Target::Cubin(AMPERE));
    assert_eq!(outcome.as_ref().unwrap_err().status(), Some((Library::Nvrtc, 6)));
    assert_refused(outcome, CompileFailed, &["sm_80", "set.cu(2)", "\"VALUE\" is undefined"]);
    Ok(())
}

fn warnings_are_kept() -> Outcome {
    let compiled =
        Program::new("__global__ void idle() { int spare; }").compile(Target::Cubin(AMPERE))?;
    assert!(compiled.log().contains("spare"), "{}", compiled.log());
    Ok(())
}

fn a_file_from_windows_compiles_like_a_clean_one() -> Outcome {
    let clean = format!("// Größe\n#define VALUE \\\n 7\n{SOURCE}");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(ptx(Program::new(windows))?, ptx(Program::new(clean))?);
    Ok(())
}

fn the_language_can_be_chosen() -> Outcome {
    let source = "__device__ long long standard = __cplusplus;";
    assert!(ptx(Program::new(source))?.contains("201703"));
    assert!(ptx(Program::new(source).option("--std=c++14"))?.contains("201402"));
    Ok(())
}

fn bad_input_is_named() -> Outcome {
    let (program, target) = (|| Program::new(SOURCE).option("-DVALUE=1"), Target::Cubin(AMPERE));
    assert_refused(
        program().option("--no-such-option").compile(target),
        InvalidArgument,
        &["no-such-option"],
    );
    assert_refused(program().option("-arch=sm_75").compile(target), InvalidArgument, &["`Target`"]);
    assert_refused(program().option("-dlto").compile(target), InvalidArgument, &["-dlto"]);
    assert_refused(Program::new("a\0b").compile(target), InvalidArgument, &["byte 1", "UTF-8"]);
    let ancient = Target::Cubin(ComputeCapability::new(1, 3));
    assert_refused(program().compile(ancient), Unsupported, &["sm_13", "8.0"]);
    Ok(())
}

fn threads_compile_side_by_side() -> Outcome {
    thread::scope(|scope| {
        for value in 7001..7005 {
            let program = Program::new(SOURCE).option(format!("-DVALUE={value}"));
            scope.spawn(move || assert!(ptx(program).unwrap().contains(&value.to_string())));
        }
    });
    Ok(())
}
