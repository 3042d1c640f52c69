//! The promises that the types keep. Error codes are compared rather than messages, which change
//! with the compiler.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use cutwater_core::{
    Buffer, Device, Error, Event, Graph, Kernel, Module, Pinned, Stream, TensorMap, View, ViewMut,
};

const PROGRAMS: &str = include_str!("programs.rs");

const _HANDLES_CROSS_THREADS: () = {
    const fn crosses<T: Send + Sync + 'static>() {}
    crosses::<(Device, Stream, Event, Module, Kernel, Error, Graph, TensorMap, Pinned<f32>)>();
    crosses::<(Buffer<f32>, View<'static, f32>, ViewMut<'static, f32>)>();
};

fn error_code(line: &str) -> Option<&str> {
    line.split_once("error[")?.1.split(']').next()
}

#[test]
fn misuse_does_not_compile() -> std::io::Result<()> {
    let core = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/lib.rs"), PROGRAMS)?;
    fs::copy(core.join("../Cargo.lock"), project.join("Cargo.lock"))?;
    let manifest = format!(
        "[package]\nname = 'misuse'\nedition = '2024'\n[workspace]\n\
         [dependencies]\ncutwater-core.path = {core:?}\n"
    );
    fs::write(project.join("Cargo.toml"), manifest)?;
    let output = Command::new(env!("CARGO"))
        .args([
            "check",
            "--offline",
            "--message-format=short",
            "--color=never",
            "--target-dir=target",
        ])
        .current_dir(&project)
        .output()?;

    let report = String::from_utf8_lossy(&output.stderr);
    let found: BTreeSet<(usize, _)> = report
        .lines()
        .filter_map(|line| Some((line.split(':').nth(1)?.parse().ok()?, error_code(line)?)))
        .collect();
    let marked =
        (1..).zip(PROGRAMS.lines()).filter_map(|(number, line)| Some((number, error_code(line)?)));
    assert_eq!(found, marked.collect(), "{report}");
    Ok(())
}
