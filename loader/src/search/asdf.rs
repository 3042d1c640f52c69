//! Which of its Pythons asdf would run, or mise, which keeps them in the same way.

use std::path::{Path, PathBuf};

use super::{pyenv, values};
use crate::machine::Machine;

/// The files that select versions, the strongest first. asdf reads only the last.
const FILES: &[&str] =
    &["mise.local.toml", "mise.toml", ".mise.toml", ".config/mise/config.toml", ".tool-versions"];

/// The prefixes of the selected versions of the asdf or mise at `root`, in its own order.
pub(super) fn selected(machine: &dyn Machine, root: &Path) -> Vec<PathBuf> {
    let versions = root.join("installs").join("python");
    if !machine.is_folder(&versions) {
        return Vec::new();
    }
    let is_mise = root.ends_with("mise")
        || values::absolute_path(machine, "MISE_DATA_DIR").is_some_and(|it| it == root);
    let (variable, files) = match is_mise {
        true => ("MISE_PYTHON_VERSION", FILES),
        false => ("ASDF_PYTHON_VERSION", &FILES[FILES.len() - 1..]),
    };
    let selection = values::var(machine, variable).map(|it| it.to_string_lossy().into_owned());
    let selection = selection.or_else(|| {
        // The global selection is in the home folder, which by default also holds `root`.
        let home = values::path(machine, "~".as_ref());
        let home = if machine.is_absolute(&home) { home } else { root.into() };
        let starts = [machine.current_folder(), Some(home)];
        let folders = starts.iter().flatten().flat_map(|start| start.ancestors());
        let folders = folders.filter(|folder| machine.is_absolute(folder));
        let mut paths = folders.flat_map(|folder| files.iter().map(|file| folder.join(file)));
        paths.find_map(|path| python_entry(&values::settings_file(machine, &path)?))
    });
    let selection = selection.unwrap_or_default();
    let names = selection.split(is_separator).filter(|name| !name.is_empty());
    let names = names.take(pyenv::MOST_VERSIONS);
    names.filter_map(|name| pyenv::installed(machine, &versions, name)).collect()
}

/// What follows the tool's name in `python 3.12.4 3.11.9` or in `python = ["3.12", "3.11"]`.
fn python_entry(text: &str) -> Option<String> {
    text.lines().find_map(|line| {
        let entry = line.split('#').next()?.trim_start_matches(is_separator);
        let (tool, versions) = entry.split_once(is_separator)?;
        (tool == "python").then(|| versions.into())
    })
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || "=,\"'[]{}".contains(character)
}
