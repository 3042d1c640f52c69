//! Single packages from conda-forge.

use std::path::PathBuf;

use anyhow::Result;

use crate::{downloads, process};

/// Unpacks `package`, without its dependencies, into the folder `name`, and returns that.
pub(super) fn unpack(name: &str, package: &str) -> Result<PathBuf> {
    downloads::folder(name, &[package], |folder| {
        process::quietly(
            process::command("micromamba")
                .args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"])
                .args(["--channel", "conda-forge", "--root-prefix"])
                .arg(downloads::root()?.join("micromamba"))
                .arg("--prefix")
                .arg(folder)
                .arg(package),
        )
    })
}
