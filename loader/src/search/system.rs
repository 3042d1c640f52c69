//! What kind of Linux system this is.

use std::path::Path;

use super::names;
use crate::machine::{Machine, Os};

pub(super) fn has(machine: &dyn Machine, path: &str) -> bool {
    machine.platform().os == Os::Linux && machine.real_path(Path::new(path)).is_some()
}

fn text(machine: &dyn Machine, path: &str) -> String {
    let contents = has(machine, path).then(|| machine.read(Path::new(path))).flatten();
    String::from_utf8_lossy(&contents.unwrap_or_default()).into_owned()
}

pub(super) fn is_wsl(machine: &dyn Machine) -> bool {
    has(machine, "/dev/dxg")
        || text(machine, "/proc/sys/kernel/osrelease").to_lowercase().contains("microsoft")
}

pub(super) fn is_container(machine: &dyn Machine) -> bool {
    ["/.dockerenv", "/run/.containerenv", "/.singularity.d", "/var/run/secrets/kubernetes.io"]
        .iter()
        .any(|path| has(machine, path))
}

/// The release of NVIDIA's kernel module, such as `535.183.01`, if it is loaded.
pub(super) fn kernel_module(machine: &dyn Machine) -> Option<String> {
    let text = text(machine, "/proc/driver/nvidia/version");
    let is_release = |word: &&str| names::dotted(word).is_some_and(|numbers| numbers.len() > 1);
    text.lines().next()?.split_whitespace().find(is_release).map(str::to_owned)
}
