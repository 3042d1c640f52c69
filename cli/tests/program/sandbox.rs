//! A folder to run the program in, with stand-ins for NVIDIA's libraries.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_cutwater");

const CUDNN_PARTS: [&str; 7] =
    ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

pub(crate) struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(tempfile::Builder::new().prefix("cutwater's tëst ").tempdir().unwrap())
    }

    pub(crate) fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    /// The program, with none of the tester's settings. It sees only what a test points it to,
    /// since an override of an empty folder hides what the machine itself has.
    pub(crate) fn cutwater(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments).env_clear().current_dir(self.0.path());
        command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command.env("CUTWATER_HOME", self.path("home"));
        for library in ["DRIVER", "NVRTC", "CUBLAS", "CUDNN", "NCCL"] {
            command.env(format!("CUTWATER_{library}"), self.path("nothing"));
        }
        command
    }

    /// Compiles `stand_in.c` to `file`, whose name is also its soname.
    pub(crate) fn library(&self, file: &str, macros: &[&str]) -> PathBuf {
        let (source, path) = (self.path("stand_in.c"), self.path(file));
        fs::write(&source, include_str!("stand_in.c")).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).args([&path, &source]).arg("-ldl");
        cc.arg(format!("-Wl,-soname,{}", path.file_name().unwrap().display()));
        assert!(cc.args(macros.iter().map(|it| format!("-D{it}"))).status().unwrap().success());
        path
    }

    pub(crate) fn cudnn(&self, folder: &str, cuda: &str) -> PathBuf {
        for part in CUDNN_PARTS {
            self.library(&format!("{folder}/libcudnn_{part}.so.9"), &["PART", cuda]);
        }
        self.library(&format!("{folder}/libcudnn.so.9"), &["FRONT"])
    }
}

/// Standard output, then standard error.
pub(crate) fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
pub(crate) fn assert_prints(command: &mut Command, code: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let text = printed(&output);
    assert_eq!(output.status.code(), Some(code), "{text}");
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

/// The `libraries` of a `doctor --json`.
pub(crate) fn libraries(output: &Output) -> serde_json::Value {
    let report = serde_json::from_slice::<serde_json::Value>(&output.stdout);
    report.unwrap_or_else(|_| panic!("{}: {}", output.status, printed(output)))["libraries"].take()
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
