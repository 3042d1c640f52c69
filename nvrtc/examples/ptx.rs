//! Prints a source file as PTX, to ship to hosts that have only a driver. It needs no GPU.
//!
//! `cargo run -p cutwater-nvrtc --example ptx -- FILE.cu MAJOR MINOR`

use std::{env, error::Error, fs, io::Write, process::ExitCode};

use cutwater_core::ComputeCapability;
use cutwater_nvrtc::{Program, Target};

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [file, major, minor] = &arguments[..] else {
        return Err(
            "give a source file and the oldest compute capability, as in `add.cu 7 5`".into()
        );
    };
    let oldest =
        ComputeCapability::new(major.to_string_lossy().parse()?, minor.to_string_lossy().parse()?);
    let source =
        fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?;
    let compiled =
        Program::new(source).name(file.to_string_lossy()).compile(Target::Ptx(oldest))?;
    Ok(std::io::stdout().write_all(compiled.as_bytes())?)
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
