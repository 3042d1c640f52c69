//! The search order.

use std::fmt;

use crate::{Library, machine::Os};

/// What led the search to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Code,
    Override(&'static str),
    InProcess,
    BesideExecutable,
    Variable(&'static str),
    RunPath,
    /// A place that follows from the user's settings without being in one, with its description.
    Implied(&'static str),
    /// A place that nobody named, with its description.
    Usual(&'static str),
}

impl Origin {
    /// Whether a copy from here is taken even if a better-fitting one lies elsewhere.
    pub(super) fn is_binding(self) -> bool {
        matches!(self, Self::Code | Self::Override(_) | Self::InProcess | Self::BesideExecutable)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Code => "the program's call of set_path",
            Self::InProcess => "the libraries already in the process",
            Self::BesideExecutable => "the program's folder",
            Self::RunPath => "the program's run path",
            Self::Override(text) | Self::Variable(text) => text,
            Self::Implied(text) | Self::Usual(text) => text,
        })
    }
}

/// How far a search goes. It is repeated with the fallbacks only if it finds nothing usable without
/// them, so a Python or a module that happens to be around never displaces a copy that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reach {
    Main,
    Fallbacks,
    /// The rarer Pythons. They are searched along with the fallbacks, but never outrank one.
    LastResorts,
}

/// One step of the search. In patterns, `*` is any text, `#` a version, and `{arch}` the processor.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The installs that a variable names, at their root or at any folder of theirs.
    Roots(&'static str),
    /// The same, for one library alone.
    RootsOf(Library, &'static str),
    /// The folders on the system's search path.
    SearchPath(&'static str),
    /// The folders just below those, where an installer listed the parent.
    BelowSearchPath(&'static str),
    /// The toolkits whose `bin` is on `PATH`.
    ToolkitsOnPath,
    BesideExecutable,
    RunPath,
    /// The folders in `ld.so.conf` and `ld.so.cache`.
    LoaderConfiguration,
    /// Folders that hold libraries. A pattern may start with `$VARIABLE`.
    Folders(Origin, &'static [&'static str]),
    /// Roots of installs. A pattern may start with `$VARIABLE`.
    Installs(&'static str, &'static [&'static str]),
    /// The driver that Windows shares with WSL.
    WslMount,
    /// `nvcuda.dll` in `System32`.
    WindowsDriver,
    Setup,
    /// The installs from which other libraries were, or are told to be, taken.
    Neighbours,
    /// The installs that a cluster's loaded modules point to.
    Modules,
    /// The folders that Python would import wheels from.
    Python,
}

pub(super) const LD_LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub(super) const DRIVER_FOLDERS: Origin = Origin::Usual("the usual driver folders");
pub(super) const WSL_MOUNT: Origin = Origin::Usual("the WSL driver folder");

/// What [`Reach::Fallbacks`] adds, for every library but the driver.
pub(super) const FALLBACKS: &[Step] = &[Step::Modules, Step::Python];

/// What is searched after overrides and the copies already in the process.
pub(super) fn steps(os: Os, library: Library) -> impl Iterator<Item = Step> {
    let own_roots = Library::EVERY.iter().flat_map(|&library| {
        library.spec().roots.iter().map(move |variable| Step::RootsOf(library, variable))
    });
    let named = [Step::BesideExecutable].into_iter().chain(own_roots).chain(NAMED.iter().copied());
    let rest: &[Step] = match (os, library) {
        (Os::Linux, Library::Driver) => LINUX_DRIVER,
        (Os::Windows, Library::Driver) => &[Step::WindowsDriver],
        (Os::Linux, _) => LINUX,
        (Os::Windows, _) => WINDOWS,
    };
    named.filter(move |_| library != Library::Driver).chain(rest.iter().copied())
}

const SYSTEM_FOLDERS: Step = Step::Folders(
    Origin::Usual("the system's library folders"),
    &[
        "/usr/lib/{arch}-linux-gnu",
        "/lib/{arch}-linux-gnu",
        "/usr/lib64",
        "/lib64",
        "/usr/lib",
        "/lib",
    ],
);

const LINUX_DRIVER: &[Step] = &[
    Step::WslMount,
    Step::SearchPath(LD_LIBRARY_PATH),
    Step::RunPath,
    Step::LoaderConfiguration,
    SYSTEM_FOLDERS,
    Step::Folders(
        DRIVER_FOLDERS,
        &[
            "/usr/local/nvidia/lib64",
            "/usr/local/nvidia/lib",
            "/run/opengl-driver/lib",
            "/.singularity.d/libs",
            "/usr/lib/{arch}-linux-gnu/nvidia/current",
            "/usr/lib/{arch}-linux-gnu/nvidia/*",
            "/usr/lib/{arch}-linux-gnu/nvidia",
            "/usr/lib/{arch}-linux-gnu/tegra",
            "/usr/lib64/nvidia",
            "/usr/lib64-nvidia",
            "/run/nvidia/driver/usr/lib/{arch}-linux-gnu",
            "/run/nvidia/driver/usr/lib64",
        ],
    ),
];

const NAMED: &[Step] = &[
    Step::Roots("CUDA_HOME"),
    Step::Roots("CUDA_PATH"),
    Step::Roots("CUDA_ROOT"),
    Step::Roots("NVHPC_ROOT"),
    Step::Roots("VIRTUAL_ENV"),
    Step::Roots("CONDA_PREFIX"),
];

const DEFAULT_TOOLKITS: &str = "the default toolkit folders";
const USER_PACKAGES: &str = "the user's Python packages";

const LINUX: &[Step] = &[
    Step::SearchPath(LD_LIBRARY_PATH),
    Step::RunPath,
    Step::LoaderConfiguration,
    SYSTEM_FOLDERS,
    Step::Installs(
        DEFAULT_TOOLKITS,
        &["/usr/local/cuda", "/usr/local/cuda-#", "/opt/cuda", "/opt/cuda-#"],
    ),
    Step::ToolkitsOnPath,
    Step::BelowSearchPath(LD_LIBRARY_PATH),
    Step::Installs("the HPC SDK's folder", &["/opt/nvidia/hpc_sdk/Linux_{arch}/#"]),
    Step::Setup,
    Step::Installs(USER_PACKAGES, &["$PYTHONUSERBASE", "$HOME/.local"]),
    Step::Installs("the system's Python packages", &["/usr/local", "/opt/conda"]),
    Step::Neighbours,
];

const WINDOWS: &[Step] = &[
    Step::SearchPath("PATH"),
    Step::BelowSearchPath("PATH"),
    Step::Installs(
        DEFAULT_TOOLKITS,
        &["$ProgramFiles/NVIDIA GPU Computing Toolkit/CUDA/v#", "$ProgramFiles/NVIDIA/CUDNN/v#"],
    ),
    Step::Setup,
    Step::Installs(
        USER_PACKAGES,
        &["$APPDATA/Python/Python#/site-packages", "$LOCALAPPDATA/Programs/Python/Python#"],
    ),
    Step::Neighbours,
];
