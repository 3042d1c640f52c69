//! Running other programs from the repository's root.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// The repository's root.
pub(crate) fn root() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).expect("xtask lies two folders below the root")
}

/// The folder for everything that the tasks build or download.
pub(crate) fn target() -> PathBuf {
    root().join("target")
}

pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

/// The cargo that is running this task.
pub(crate) fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Runs `command` to its end and returns what it printed. Its errors go to the terminal.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start `{program}`; install it or put it on PATH"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    String::from_utf8(output.stdout).with_context(|| format!("`{program}` did not print text"))
}

/// Runs `command` to its end, and shows only its errors.
pub(crate) fn quietly(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::null())).map(drop)
}

/// Runs `command` to its end, and shows all that it prints.
pub(crate) fn visibly(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}
