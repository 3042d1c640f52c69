//! Single packages from conda-forge.

use std::path::PathBuf;

use anyhow::Result;

use crate::{downloads, process};

/// Unpacks `packages`, without their dependencies, into the folder `name`, and returns that.
pub(crate) fn unpack(name: &str, packages: &[&str]) -> Result<PathBuf> {
    downloads::folder(name, packages, |folder| {
        // Holds the package cache, and lies on the same disk so that files are linked, not copied.
        let cache = tempfile::tempdir_in(downloads::root()?)?;
        process::quietly(
            process::command("micromamba")
                .args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"])
                .args(["--channel", "conda-forge", "--root-prefix"])
                .arg(cache.path())
                .arg("--prefix")
                .arg(folder)
                .args(packages),
        )
    })
}
