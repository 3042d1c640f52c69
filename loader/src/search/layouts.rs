//! Where, below or around the root of an install, its libraries lie.

use std::path::{Path, PathBuf};

use super::glob;
use crate::machine::{Machine, Os};

/// Every folder matching one of `trees`, then one of `leaves`.
struct Layout {
    trees: &'static [&'static str],
    leaves: &'static [&'static str],
}

const LINUX: &[Layout] = &[
    // Toolkits, conda, distributions, cuDNN's archives and the HPC SDK.
    Layout {
        trees: &["", "#", "cuda", "cuda/#", "math_libs", "math_libs/#"],
        leaves: &["", "lib64", "lib", "targets/*/lib", "lib/{arch}-linux-gnu"],
    },
    // The HPC SDK's NCCL.
    Layout { trees: &["comm_libs", "comm_libs/#"], leaves: &["nccl/lib"] },
];

const LINUX_WHEELS: Layout = Layout {
    trees: &["", "lib/python#/*-packages", "lib64/python#/*-packages"],
    leaves: &["nvidia/*/lib", "torch/lib"],
};

const WINDOWS: &[Layout] = &[
    // Toolkits, conda, and cuDNN with its folder for each CUDA version.
    Layout {
        trees: &["", "bin", "Library/bin", "cuda/bin"],
        leaves: &["", "x64", "x86_64", "#", "#/x64"],
    },
];

const WINDOWS_WHEELS: Layout = Layout {
    trees: &["", "Lib/site-packages"],
    leaves: &["nvidia/*/bin", "nvidia/*/bin/x86_64", "torch/lib"],
};

/// The names of the folders between an install's root and its files.
const INNER_FOLDERS: &[&str] =
    &["bin", "include", "lib", "lib64", "library", "scripts", "stubs", "targets", "x64", "x86_64"];

impl Layout {
    fn of_wheels(machine: &dyn Machine) -> Self {
        match machine.platform().os {
            Os::Linux => LINUX_WHEELS,
            Os::Windows => WINDOWS_WHEELS,
        }
    }

    fn folders(&self, machine: &dyn Machine, root: &Path) -> Vec<PathBuf> {
        let trees = glob::folders(machine, root, self.trees);
        trees.iter().flat_map(|tree| glob::folders(machine, tree, self.leaves)).collect()
    }
}

/// The existing library folders at and below `root`.
pub(super) fn below(machine: &dyn Machine, root: &Path) -> Vec<PathBuf> {
    [native_below(machine, root), Layout::of_wheels(machine).folders(machine, root)].concat()
}

/// Like `below`, without the wheels.
pub(super) fn native_below(machine: &dyn Machine, root: &Path) -> Vec<PathBuf> {
    let layouts = match machine.platform().os {
        Os::Linux => LINUX,
        Os::Windows => WINDOWS,
    };
    layouts.iter().flat_map(|layout| layout.folders(machine, root)).collect()
}

/// The folders into which the Python at `prefix` installs packages, those of `version` first.
pub(super) fn sites(machine: &dyn Machine, prefix: &Path, version: Option<&str>) -> Vec<PathBuf> {
    // Debian's pip installs below `local`, and on Ubuntu 22.04 even in a virtualenv.
    let patterns = [&["local/lib/python#/dist-packages"], &Layout::of_wheels(machine).trees[1..]];
    let mut sites = glob::folders(machine, prefix, &patterns.concat());
    if let Some(own) = version.map(|version| format!("python{version}")) {
        sites.sort_by_key(|site| !site.parent().is_some_and(|parent| parent.ends_with(&own)));
    }
    sites
}

/// The library folders of the wheels in one folder of Python packages.
pub(super) fn wheels_in(machine: &dyn Machine, site: &Path) -> Vec<PathBuf> {
    glob::folders(machine, site, Layout::of_wheels(machine).leaves)
}

/// Like `below`, for an entry of the search path. There can be many entries, so it looks less
/// thoroughly.
pub(super) fn just_below(machine: &dyn Machine, folder: &Path) -> Vec<PathBuf> {
    let name = folder.file_name().unwrap_or_default();
    match machine.platform().os {
        Os::Linux => glob::folders(machine, folder, &["lib64", "lib"]),
        Os::Windows if name.eq_ignore_ascii_case("bin") => {
            glob::folders(machine, folder, WINDOWS[0].leaves)
        }
        Os::Windows => Vec::new(),
    }
}

/// The other roots of the install that `folder` is in, nearest first.
pub(super) fn around(machine: &dyn Machine, folder: &Path) -> Vec<PathBuf> {
    let root = install_root(folder);
    let mut roots = vec![root.to_owned()];
    // Each wheel has its own folder in `nvidia`.
    let wheels = root.ancestors().take(2).find(|folder| folder.ends_with("nvidia"));
    roots.extend(wheels.and_then(Path::parent).map(Path::to_owned));
    // The HPC SDK keeps cuBLAS in `math_libs/<version>` and NCCL in `comm_libs/<version>/nccl`,
    // beside `cuda/<version>`.
    for root in [Some(root.to_owned()), machine.real_path(root)].into_iter().flatten() {
        if let Some(cuda) = root.ancestors().take(2).find(|folder| folder.ends_with("cuda")) {
            let sibling = |name| {
                let mut sibling = cuda.with_file_name(name);
                sibling.extend(root.strip_prefix(cuda).into_iter().flatten());
                sibling
            };
            roots.extend([sibling("math_libs"), sibling("comm_libs").join("nccl")]);
        }
    }
    roots.retain(|root| root != folder && root.parent().is_some() && machine.is_folder(root));
    roots
}

/// The root of the install that `folder` is in, going by names alone.
pub(super) fn install_root(folder: &Path) -> &Path {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_inner = |path: &Path| {
        let (name, parent) = (name(path), path.parent().map(name).unwrap_or_default());
        let is_version = name.starts_with(|first: char| first.is_ascii_digit());
        INNER_FOLDERS.contains(&name.as_str())
            || parent == "targets"
            || (is_version && matches!(parent.as_str(), "bin" | "lib" | "include"))
    };
    folder.ancestors().find(|path| !is_inner(path)).unwrap_or(folder)
}
