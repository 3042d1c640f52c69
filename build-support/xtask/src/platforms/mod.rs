//! Tests with NVIDIA's real files, and for other platforms. None needs a GPU.

pub(crate) mod conda;
mod debian;
mod emulated;
mod installs;
mod toolchain;
mod wine;

use std::{env, ffi::OsStr, process::Command, time::Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::process;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Check {
    /// Real wheels of CUDA 11, 12 and 13, real drivers and the real stub
    Installs,
    /// The tests for Windows, under wine
    Windows,
    /// The tests for Linux on aarch64, under qemu
    Aarch64,
    /// Clippy for Windows with Microsoft's compiler
    Msvc,
    /// Clippy for macOS
    Macos,
}

/// Runs every check even if one fails, since they are slow to repeat.
pub(crate) fn run(named: &[Check]) -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "these checks need Debian 12 on x86-64; here, run `cargo test`"
    );
    let checks = if named.is_empty() { Check::value_variants() } else { named };
    let timed = |check: &Check| {
        eprintln!("\n=== {check:?}");
        let start = Instant::now();
        (check.run(), start.elapsed().as_secs())
    };
    let outcomes: Vec<_> = checks.iter().map(timed).collect();
    for (check, (outcome, seconds)) in checks.iter().zip(&outcomes) {
        match outcome {
            Ok(()) => eprintln!("{check:?}: passed in {seconds} s"),
            Err(error) => eprintln!("{check:?}: FAILED in {seconds} s: {error:#}"),
        }
    }
    ensure!(
        outcomes.iter().all(|(outcome, _)| outcome.is_ok()),
        "a check failed, for the cause beside its name; docs/platforms.md says what they need"
    );
    Ok(())
}

impl Check {
    fn run(self) -> Result<()> {
        match self {
            Self::Installs => installs::test(),
            Self::Windows => emulated::test_windows(),
            Self::Aarch64 => emulated::test_aarch64(),
            Self::Msvc => clippy("x86_64-pc-windows-msvc"),
            Self::Macos => clippy("aarch64-apple-darwin"),
        }
    }
}

fn clippy(target: &str) -> Result<()> {
    let mut clippy = toolchain::cargo("clippy", target)?;
    // criterion compiles a C file. Clippy links nothing, so code for this machine will do.
    clippy.envs([("TARGET_CC", "gcc"), ("TARGET_AR", "llvm-ar"), ("CRATE_CC_NO_DEFAULTS", "1")]);
    process::visibly(clippy.args(["--all-targets", "--", "-D", "warnings"]))
}

/// Leaves `VIRTUAL_ENV` as the first place that the tests search, and makes a library that does
/// not load a failure.
fn require_libraries_from(venv: impl AsRef<OsStr>, tests: &mut Command) -> &mut Command {
    eprintln!("With the libraries of {}", venv.as_ref().display());
    // The cache has no part in the search, and Wine's is set already.
    for (name, _) in env::vars_os().filter(|(name, _)| name != "CUTWATER_CACHE") {
        let prefixes = ["CUTWATER_", "CUDA_", "CUDNN_", "NCCL_", "NVHPC_"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            tests.env_remove(name);
        }
    }
    tests.env("VIRTUAL_ENV", venv).env("CUTWATER_REQUIRE", "libraries")
}
