//! The real files that `cargo xtask platforms installs` has gathered.

use std::{
    env,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

pub(crate) struct Installs {
    downloads: PathBuf,
    pub(crate) program: PathBuf,
}

impl Installs {
    pub(crate) fn from_environment() -> Option<Self> {
        let downloads = env::var_os("CUTWATER_TEST_INSTALLS")?.into();
        let program = env::var_os("CUTWATER_TEST_PROGRAM").expect("the task sets both variables");
        Some(Self { downloads, program: program.into() })
    }

    /// The venv with the wheels of this CUDA major.
    pub(crate) fn venv(&self, major: u32) -> PathBuf {
        self.downloads.join(format!("venv-cu{major}"))
    }

    /// The library `stem`, such as `cudnn`, in that venv.
    pub(crate) fn library(&self, major: u32, stem: &str) -> PathBuf {
        only_file(&self.venv(major), &format!("lib{stem}.so."))
    }

    /// The driver of this release, by the name that its package gives it.
    pub(crate) fn driver(&self, release: u32) -> PathBuf {
        only_file(&self.downloads.join(format!("driver-{release}")), "libcuda.so.")
    }

    /// An NCCL for CUDA 11 of this minor version, which is in no venv.
    pub(crate) fn old_nccl(&self, minor: u32) -> PathBuf {
        only_file(&self.downloads.join(format!("nccl-2.{minor}")), "libnccl.so.")
    }

    pub(crate) fn stub(&self) -> PathBuf {
        only_file(&self.downloads.join("driver-stub"), "libcuda.so")
    }
}

/// The one file below `folder`, links aside, whose name starts with `prefix`.
fn only_file(folder: &Path, prefix: &str) -> PathBuf {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap);
    let found: Vec<_> = entries
        .filter(|it| {
            it.file_type().is_file() && it.file_name().to_string_lossy().starts_with(prefix)
        })
        .collect();
    assert_eq!(found.len(), 1, "{prefix}* in {}: {found:?}", folder.display());
    found[0].path().into()
}
