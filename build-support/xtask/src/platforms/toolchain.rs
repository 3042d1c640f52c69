//! A copy of the Rust toolchain that has the standard library's source, and so builds for any
//! target. The machine's own toolchain is only read.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use super::conda;
use crate::{downloads, process};

/// `cargo SUBCOMMAND` for `target`.
pub(super) fn cargo(subcommand: &str, target: &str) -> Result<Command> {
    let programs = install()?.join("bin");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([programs.clone()].into_iter().chain(env::split_paths(&inherited)))?;
    let mut cargo = process::command(programs.join("cargo"));
    cargo
        .args([subcommand, "-Zbuild-std", "--locked", "--target", target, "--target-dir"])
        // Apart, so that it never makes the machine's toolchain rebuild.
        .arg(process::target().join("platforms"))
        .env("RUSTC_BOOTSTRAP", "1")
        // Each would take gigabytes over the four targets.
        .envs([("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")])
        .env("PATH", path)
        .env("CARGO", programs.join("cargo"))
        .env("RUSTC", programs.join("rustc"))
        // rustc finds its source beside its own libraries, and this would lead to the originals.
        .env_remove("LD_LIBRARY_PATH");
    Ok(cargo)
}

fn install() -> Result<PathBuf> {
    let rustc = |arguments: &[&str]| process::output(process::command("rustc").args(arguments));
    let description = rustc(&["--version"])?;
    let version = description.split_whitespace().nth(1).context("rustc gave no version")?;
    downloads::folder("toolchain", &[&description], |copy| {
        let original = PathBuf::from(rustc(&["--print", "sysroot"])?.trim_end());
        // Any other shares its `bin` and `lib` with the rest of the system.
        ensure!(
            original.join("lib/rustlib/multirust-config.toml").exists(),
            "{} is not a toolchain of rustup; install Rust with rustup",
            original.display()
        );
        let source = conda::unpack("rust-src", &[&format!("rust-src=={version}")])?;
        fs::create_dir(copy)?;
        let parts = [original.join("bin"), original.join("lib"), source.join("lib")];
        for part in parts {
            process::quietly(process::command("cp").arg("-RL").arg(part).arg(copy))?;
        }
        Ok(())
    })
}
