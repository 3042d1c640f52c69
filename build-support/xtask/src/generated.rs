//! Generated files are committed. A task either writes them or checks that they are current.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process;

#[derive(clap::Args)]
pub(crate) struct Output {
    /// Write nothing, and fail if a committed file differs
    #[arg(long)]
    check: bool,
}

impl Output {
    /// Stores `text` at `path`, relative to the root. `task` is the name that regenerates it.
    pub(crate) fn store(&self, path: &str, text: &str, task: &str) -> Result<()> {
        let file = process::root().join(path);
        // By line, because git may check files out with CRLF.
        if fs::read_to_string(&file).is_ok_and(|stored| stored.lines().eq(text.lines())) {
            return Ok(());
        }
        ensure!(!self.check, "{path} is out of date; run `cargo xtask {task}` and commit it");
        if let Some(folder) = file.parent() {
            fs::create_dir_all(folder)?;
        }
        eprintln!("Writing {path}");
        fs::write(&file, text).with_context(|| format!("cannot write {path}"))
    }
}
