//! Single packages from Debian 12, non-free included. apt is given sources and lists of its own, so
//! the machine's stay as they are.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{downloads, process};

const RELEASE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks `packages`, without their dependencies, into the folder `name`, and returns that. They
/// have no pinned versions, because Debian keeps only the latest of each.
pub(super) fn unpack(name: &str, architecture: &str, packages: &[&str]) -> Result<PathBuf> {
    downloads::folder(name, &[&[architecture], packages].concat(), |folder| {
        let state = folder.join("apt");
        let archives = state.join("fetched");
        for inside in ["lists/partial", "fetched", "sources.list.d"] {
            fs::create_dir_all(state.join(inside))?;
        }
        let source = format!("deb [signed-by={KEYRING}] {} {RELEASE} main non-free\n", mirror()?);
        fs::write(state.join("sources.list"), source)?;
        let apt = || apt_get(&state, architecture);
        process::quietly(apt().args(["update", "--error-on=any"]))?;
        process::quietly(apt().arg("download").args(packages).current_dir(&archives))?;
        for archive in fs::read_dir(&archives)? {
            let mut extract = process::command("dpkg-deb");
            process::quietly(extract.arg("--extract").arg(archive?.path()).arg(folder))?;
        }
        Ok(fs::remove_dir_all(state)?)
    })
}

/// The mirror that this machine takes Debian from.
fn mirror() -> Result<String> {
    let mirrors = process::output(
        process::command("apt-get")
            .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
            .args([&format!("Release: {RELEASE}"), "Component: main"]),
    )?;
    let first = mirrors.lines().next().map(str::to_owned);
    first.with_context(|| format!("apt has no source for {RELEASE}; run this on Debian 12"))
}

fn apt_get(state: &Path, architecture: &str) -> Command {
    let mut apt = process::command("apt-get");
    let places = [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "sources.list.d"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", "."),
    ];
    for (setting, place) in places {
        let mut option = OsString::from(format!("--option={setting}="));
        option.push(state.join(place));
        apt.arg(option);
    }
    for setting in ["APT::Architecture", "APT::Architectures"] {
        apt.arg(format!("--option={setting}={architecture}"));
    }
    apt
}
