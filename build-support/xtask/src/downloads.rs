//! The folders that hold what the tasks download.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::process;

/// Where downloads are kept: `CUTWATER_DOWNLOADS`, or else `target/downloads`.
pub(crate) fn root() -> Result<PathBuf> {
    match env::var_os("CUTWATER_DOWNLOADS").filter(|folder| !folder.is_empty()) {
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
