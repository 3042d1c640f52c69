//! Which of its Pythons pyenv would run.

use std::path::{Component, Path, PathBuf};

use super::{glob, names, values};
use crate::machine::Machine;

/// How many of the versions in one selection are looked at.
pub(super) const MOST_VERSIONS: usize = 16;

/// The prefixes of the selected versions of the pyenv at `root`, in its own order.
pub(super) fn selected(machine: &dyn Machine, root: &Path) -> Vec<PathBuf> {
    let versions = root.join("versions");
    if !machine.is_folder(&versions) {
        return Vec::new();
    }
    let selection = match values::var(machine, "PYENV_VERSION") {
        Some(list) => list.to_string_lossy().replace(':', "\n"),
        None => local_selection(machine)
            .or_else(|| values::settings_file(machine, &root.join("version")))
            .unwrap_or_default(),
    };
    let first_words = selection.lines().filter_map(|line| line.split_whitespace().next());
    first_words
        .filter(|word| !word.starts_with('#'))
        .take(MOST_VERSIONS)
        .filter_map(|word| installed(machine, &versions, word.trim_matches(['"', '\''])))
        .collect()
}

/// The nearest `.python-version` at or above the current folder.
fn local_selection(machine: &dyn Machine) -> Option<String> {
    // `PWD` has other parents than the current folder where a shell came through a link.
    let [pyenv_dir, pwd] = ["PYENV_DIR", "PWD"].map(|name| values::absolute_path(machine, name));
    [pyenv_dir, machine.current_folder(), pwd].iter().flatten().find_map(|start| {
        let mut folders = start.ancestors().filter(|folder| machine.is_absolute(folder));
        folders.find_map(|folder| values::settings_file(machine, &folder.join(".python-version")))
    })
}

/// The version called `name`, or else the latest release that starts with it, as 3.12.4 does with
/// 3.12.
pub(super) fn installed(machine: &dyn Machine, versions: &Path, name: &str) -> Option<PathBuf> {
    // A file of versions comes with any download, so it may only choose among what is installed.
    let stays_inside =
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if name.is_empty() || !stays_inside {
        return None;
    }
    let plain = name.strip_prefix("python-").unwrap_or(name);
    let exact = [name, plain].map(|name| versions.join(name));
    exact.into_iter().find(|prefix| machine.is_folder(prefix)).or_else(|| {
        // A final `t` asks for a free-threaded build.
        let (start, end) = plain.strip_suffix('t').map_or((plain, ""), |start| (start, "t"));
        glob::folders(machine, versions, &["*"]).into_iter().find(|prefix| {
            let name = prefix.file_name().unwrap_or_default().to_string_lossy();
            let rest = name.strip_prefix(start).and_then(|rest| rest.strip_prefix(['.', '-']));
            let rest = rest.and_then(|rest| rest.strip_suffix(end));
            rest.is_some_and(|rest| names::dotted(&rest.replace('-', ".")).is_some())
        })
    })
}
