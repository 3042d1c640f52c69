//! What kind of Linux system this is.

use std::path::{Path, PathBuf};

use super::{glob, names, values};
use crate::machine::{Machine, Os};

pub(super) fn has(machine: &dyn Machine, path: &str) -> bool {
    machine.platform().os == Os::Linux && machine.exists(Path::new(path))
}

fn text(machine: &dyn Machine, path: &str) -> String {
    let text = has(machine, path).then(|| values::settings_file(machine, Path::new(path)));
    text.flatten().unwrap_or_default()
}

/// The folders on `PATH`. Under WSL, those on Windows' drives are left out: they hold no Linux
/// programs, and each look at one takes about a millisecond.
pub(super) fn program_folders(machine: &dyn Machine) -> Vec<PathBuf> {
    let mut folders = values::absolute_paths(machine, "PATH");
    if is_wsl(machine) {
        folders.retain(|folder| {
            let drive = folder.strip_prefix("/mnt").ok().and_then(|rest| rest.iter().next());
            drive.is_none_or(|name| name.len() > 1)
        });
    }
    folders
}

pub(super) fn is_jetson(machine: &dyn Machine) -> bool {
    has(machine, "/etc/nv_tegra_release")
}

pub(super) fn is_flatpak(machine: &dyn Machine) -> bool {
    has(machine, "/.flatpak-info") || values::var(machine, "FLATPAK_ID").is_some()
}

pub(super) fn is_wsl(machine: &dyn Machine) -> bool {
    has(machine, "/dev/dxg")
        || text(machine, "/proc/sys/kernel/osrelease").to_lowercase().contains("microsoft")
}

pub(super) fn is_container(machine: &dyn Machine) -> bool {
    let files =
        ["/.dockerenv", "/run/.containerenv", "/.singularity.d", "/var/run/secrets/kubernetes.io"];
    // containerd leaves no file, and the last two mean something only to a container's runtime.
    let variables =
        ["KUBERNETES_SERVICE_HOST", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_VISIBLE_DEVICES"];
    files.iter().any(|path| has(machine, path))
        || variables.iter().any(|name| values::var(machine, name).is_some())
        || is_lxc(machine)
}

/// LXC, which Proxmox and Incus use. The name counts, since WSL and Flatpak leave these marks too.
pub(super) fn is_lxc(machine: &dyn Machine) -> bool {
    text(machine, "/run/systemd/container").starts_with("lxc")
        || values::var(machine, "container").is_some_and(|name| name == "lxc")
}

pub(super) fn gpu_devices(machine: &dyn Machine) -> Vec<PathBuf> {
    glob::expand(machine, Path::new("/dev"), "nvidia#")
}

pub(super) fn has_kernel_module(machine: &dyn Machine) -> bool {
    has(machine, "/proc/driver/nvidia/version") || has(machine, "/sys/module/nvidia")
}

/// The release of NVIDIA's kernel module, such as `535.183.01`, if it is loaded.
pub(super) fn kernel_module(machine: &dyn Machine) -> Option<String> {
    let text = text(machine, "/proc/driver/nvidia/version");
    let is_release = |word: &&str| names::dotted(word).is_some_and(|numbers| numbers.len() > 1);
    text.lines().next()?.split_whitespace().find(is_release).map(str::to_owned)
}
