//! The real NVRTC, with no GPU.

mod libraries {
    pub(crate) mod cache;
    pub(crate) mod compiling;
    pub(crate) mod cuda_headers;
    pub(crate) mod exit;
    pub(crate) mod host_libraries;
    pub(crate) mod includes;
    pub(crate) mod layout;
    pub(crate) mod nvcc;
    pub(crate) mod rare_names;
    pub(crate) mod syntax;
}
mod support;

use std::{error::Error, fs, path::PathBuf, process::ExitCode};

use cutwater_core::ComputeCapability;
use cutwater_nvrtc::{Program, Target};
use cutwater_testing::{Library, Need};
use libraries::{
    cache, compiling, cuda_headers, exit, host_libraries, includes, layout, nvcc, rare_names,
    syntax,
};

const AMPERE: ComputeCapability = ComputeCapability::new(8, 0);

fn main() -> ExitCode {
    if let Some(status) = exit::play_scene() {
        return status;
    }
    let groups = [compiling::TESTS, includes::TESTS, nvcc::TESTS, cache::TESTS, exit::TESTS];
    let groups = [
        &groups[..],
        &[layout::TESTS, syntax::TESTS],
        rare_names::TESTS,
        cuda_headers::TESTS,
        host_libraries::TESTS,
    ]
    .concat();
    support::run(&[Need::Library(Library::Nvrtc)], &groups)
}

fn ptx(program: Program) -> Result<String, Box<dyn Error>> {
    Ok(String::from_utf8(program.compile(Target::Ptx(AMPERE))?.as_bytes().into())?)
}

/// Ends a source whose headers define VALUE.
const SHOW_VALUE: &str = "\n__device__ int value = VALUE;\n";

/// Reads back what [`SHOW_VALUE`] stored.
#[track_caller]
fn value(program: &Program) -> u32 {
    let ptx = ptx(program.clone()).unwrap_or_else(|error| panic!("{error}"));
    let (_, rest) = ptx.split_once("value = ").expect(&ptx);
    rest[..rest.find(';').unwrap()].parse().unwrap()
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self::named("cutwater's test, =")
    }

    fn named(prefix: &str) -> Self {
        Self(tempfile::Builder::new().prefix(prefix).tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A program whose source is `src/main.cu`, and that searches `first` and `second`.
    fn program(&self, includes: &str) -> Program {
        Program::from_file(self.write("src/main.cu", [includes, SHOW_VALUE].concat()))
            .unwrap()
            .include_folder(self.path("first/"))
            .include_folder(self.path("second"))
            .cache(cutwater_nvrtc::Cache::Off)
    }
}
