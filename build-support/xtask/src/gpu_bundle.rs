//! Packs everything that needs a GPU, for hosts that have no Rust.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process;

const LIMIT: u64 = 32 << 20;
const ARCHIVE: &str = "programs.tar.xz";
/// The test targets that need a GPU have these names, in any crate.
const TEST_TARGETS: [&str; 4] = ["gpu", "fault", "fuzz", "trials"];
/// With these, `doctor` and the test `trials` try the optional libraries too.
const FEATURES: &str =
    "cutwater-cli/cufft,cutwater-cli/curand,cutwater-cli/cusolver,cutwater-cli/cusparse";

pub(crate) fn run() -> Result<()> {
    let mut workspace = process::cargo();
    workspace.args(["build", "--bins", "--examples", "--bench", "speed", "--features", FEATURES]);
    workspace.args(TEST_TARGETS.iter().flat_map(|name| ["--test", name]));
    let mut peers = process::cargo();
    // One target folder, so that the two workspaces share what they both build.
    peers
        .args([
            "build",
            "--bins",
            "--examples",
            "--manifest-path",
            "benches/peers/Cargo.toml",
            "--target-dir",
        ])
        .arg(process::target());
    let programs = [executables(workspace)?, executables(peers)?].concat();

    let bundle = process::target().join("gpu-bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    for (place, built) in programs {
        let packed = bundle.join(place);
        fs::create_dir_all(packed.parent().unwrap_or(&bundle))?;
        process::output(process::command("strip").arg("-o").arg(&packed).arg(built))?;
    }
    for (from, to) in [
        ("benches/peers/torch_order.py", "bin/torch_order.py"),
        ("benches/peers/torch_peer.py", "bin/torch_peer.py"),
        ("benches/peers/gpt2_peer.py", "bin/gpt2_peer.py"),
        ("benches/peers/llama_peer.py", "bin/llama_peer.py"),
        ("benches/peers/llama_files.py", "bin/llama_files.py"),
    ] {
        fs::copy(process::root().join(from), bundle.join(to))
            .with_context(|| format!("cannot copy {from}"))?;
    }
    pack(&bundle)?;

    let size = fs::metadata(bundle.join(ARCHIVE))?.len();
    let mebibytes = size as f64 / f64::from(1 << 20);
    ensure!(
        size < LIMIT,
        "the bundle has grown to {mebibytes:.1} MiB; merge or shrink its programs"
    );
    println!("{} ({mebibytes:.1} MiB)", bundle.display());
    Ok(())
}

/// Compresses the programs, and adds the script that unpacks and runs them.
fn pack(bundle: &Path) -> Result<()> {
    fs::copy(process::root().join("build-support/xtask/bundle-run.sh"), bundle.join("run"))?;
    fs::write(bundle.join("commit"), process::commit())?;
    // The programs repeat much of each other, so the compressor's window spans several of them.
    let mut archive = process::command("tar");
    archive.env("XZ_OPT", "--lzma2=preset=1,dict=32MiB");
    archive.current_dir(bundle).args(["--create", "--xz", "--remove-files", "--file", ARCHIVE]);
    process::output(archive.args(["bin", "examples", "tests"]))?;
    Ok(())
}

/// Builds, and returns each program's place in the bundle with the file that cargo made.
fn executables(mut build: Command) -> Result<Vec<(String, PathBuf)>> {
    let messages =
        process::output(build.args(["--release", "--message-format=json-render-diagnostics"]))?;
    let mut programs = Vec::new();
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line)?;
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
        let library = text("/filenames/0").filter(|_| text("/target/kind/0") == Some("cdylib"));
        let (Some(file), Some(name), Some(manifest)) =
            (text("/executable").or(library), text("/target/name"), text("/manifest_path"))
        else {
            continue;
        };
        let folder =
            Path::new(manifest).parent().filter(|folder| *folder != process::root().join("tests"));
        let place = match (text("/target/kind/0"), folder.and_then(Path::file_name)) {
            (Some("test"), Some(package)) => format!("tests/{}-{name}", package.display()),
            (Some("test"), None) => format!("tests/cutwater-{name}"),
            (Some("cdylib"), _) => format!("tests/lib{name}.so"),
            // `run test` starts the other examples, which need no arguments.
            (Some("example"), _) if ["generate", "resnet", "train"].contains(&name) => {
                format!("bin/{name}")
            }
            (Some("example"), _) => format!("examples/{name}"),
            (Some("bench" | "bin"), _) => format!("bin/{name}"),
            _ => continue,
        };
        programs.push((place, file.into()));
    }
    Ok(programs)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{env, os::unix::fs::PermissionsExt};

    use super::*;

    /// Stands in for a test program with 12 tests, or for an example.
    const PROGRAM: &str = r#"#!/bin/bash
        names=$(seq -f 'sorts::%02g' 11; echo runs::long)
        [[ $1 == --list ]] && sed 's/$/: test/' <<<"$names" && exit
        [[ $1 == --overrun ]] && echo 'Invalid __global__ write of size 4'
        [[ $3 == --exact ]] && grep -vxFf <(printf '%s\n' "$@") <<<"$names" | sed "s|^|$0 |"
        echo "ran $0"
        [[ /$0 != */"$FAILING" ]]"#;
    const SANITIZER: &str = r#"#!/bin/bash
        while [[ $1 == --* ]]; do shift 2; done
        exec "$@""#;

    /// Packs such scripts, and returns the outcome of `run`.
    fn run_scripts(mode: &str, failing: &str, jobs: &str) -> (bool, String) {
        let bundle = tempfile::tempdir().unwrap();
        let tests = ["kernels-gpu", "cublas-gpu", "cudnn-gpu", "cufft-gpu", "cli-trials"].iter();
        let tests = tests.chain(&["nccl-gpu", "train-gpu", "cutwater-fault", "cutwater-fuzz"]);
        let others = ["bin/cutwater", "bin/compute-sanitizer", "examples/vecadd"].map(String::from);
        for name in tests.map(|name| format!("tests/{name}")).chain(others) {
            let file = bundle.path().join(&name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, if name.ends_with("sanitizer") { SANITIZER } else { PROGRAM })
                .unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        }
        pack(bundle.path()).unwrap();
        let mut run = Command::new("bash");
        run.arg(bundle.path().join("run")).arg(mode).env("JOBS", jobs).env("FAILING", failing);
        let output =
            run.env("PATH", format!("bin:{}", env::var("PATH").unwrap())).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn the_script_unpacks_the_programs_and_reports_each_failure() {
        for jobs in ["1", "3"] {
            let (passed, log) = run_scripts("test", "", jobs);
            assert!(passed && log.contains("== tests/cudnn-gpu\nran tests/cudnn-gpu\n"), "{log}");
            assert!(log.ends_with("ran tests/cutwater-fuzz\ntest: all passed\n"), "{log}");

            let (passed, log) = run_scripts("test", "examples/vecadd", jobs);
            assert!(!passed && log.contains("FAILED: examples/vecadd\n"), "{log}");
            assert_eq!(log.matches("FAILED").count(), 2, "it also runs without NVRTC: {log}");
        }
    }

    #[test]
    fn each_of_the_sanitizers_tools_runs_a_test_once() {
        let (passed, log) = run_scripts("sanitize", "tests/cufft-gpu", "3");
        assert!(!passed && log.contains("FAILED: tests/cufft-gpu from sorts::11\n"), "{log}");
        assert!(log.matches("FAILED").count() == 2 && !log.contains("runs::long"), "{log}");
        for number in 1..=11 {
            let count =
                |program| log.matches(&format!("tests/{program} sorts::{number:02}\n")).count();
            assert_eq!(["kernels-gpu", "nccl-gpu", "cutwater-fuzz"].map(count), [2, 1, 0], "{log}");
        }
    }
}
