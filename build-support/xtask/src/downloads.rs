//! The folders that hold what the tasks download.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::process;

/// Where downloads are kept: `CUTWATER_DOWNLOADS`, or else `target/downloads`.
pub(crate) fn root() -> Result<PathBuf> {
    match setting("CUTWATER_DOWNLOADS") {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(process::target().join("downloads")),
    }
}

/// Returns the folder `name`, after `fill` has made it unless it was made from these `pins` already.
pub(crate) fn folder(
    name: &str,
    pins: &[&str],
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = root()?.join(name);
    // Written last, so that an interrupted or outdated install is made again.
    let stamp = folder.join("pins.txt");
    let pins = pins.join("\n");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(folder);
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent).with_context(|| {
        format!("cannot create {}; set CUTWATER_DOWNLOADS to another folder", parent.display())
    })?;
    eprintln!("Installing into {}", folder.display());
    fill(&folder).with_context(|| format!("cannot install {name}"))?;
    fs::write(&stamp, pins)?;
    Ok(folder)
}

/// Deletes a large `folder` after its last use, on a CI machine: its disk is small, and nothing
/// runs there twice. `CUTWATER_DOWNLOADS` is a cache, and keeps all.
pub(crate) fn finish_with(folder: &Path) -> Result<()> {
    if setting("CI").is_none() || setting("CUTWATER_DOWNLOADS").is_some() {
        return Ok(());
    }
    fs::remove_dir_all(folder).with_context(|| format!("cannot delete {}", folder.display()))
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
