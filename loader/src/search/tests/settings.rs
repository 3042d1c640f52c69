//! Variables as people type them, overrides, and what must never be searched.

use super::{
    layout::{Kind, Layout, SYSTEM},
    outcome::{ALL_FOUR, TOOLKIT},
};
use crate::{
    Library::{self, Cublas, CublasLt, Cudnn, Driver, Nvrtc},
    search::Session,
};

const DEFAULT: &str = "/usr/local/cuda/lib64";

fn with_default() -> Layout {
    Layout::linux("12.4").toolkit(DEFAULT, "12.4")
}

#[test]
fn values_work_as_people_type_them() {
    let root = "/home/zoë/my cuda 工具";
    let layout = with_default().toolkit(&format!("{root}/lib64"), "12.1").var("HOME", "/home/zoë/");
    let spellings = [
        format!("{root}//"),
        format!("\"{root}\""),
        format!(" '{root}/' "),
        format!("\u{feff}{root}\r\n"),
        format!("{root}/lib64/../lib64/."),
        "~/my cuda 工具".into(),
    ];
    for value in &spellings {
        for variable in ["CUDA_HOME", "CONDA_PREFIX", "CUTWATER_NVRTC"] {
            layout.clone().var(variable, value).run().takes(&[Nvrtc], root);
        }
    }
    layout.var("CUDA_HOME", &format!(":/gone:{root}")).run().takes(TOOLKIT, root);
}

#[test]
fn a_quoted_entry_of_the_windows_path_is_searched() {
    let layout = Layout::windows("12.4").toolkit("D:/My Tools/bin", "12.4");
    layout.var("PATH", r#";.;bin;"d:\my tools\bin\""#).run().takes(TOOLKIT, "D:/My Tools");
}

// The described machine panics at any use of a relative path.
#[test]
fn empty_and_relative_entries_never_reach_the_current_folder() {
    for value in [".", "lib", "::", ":.:", "./lib64:", "~", "$ORIGIN", "\"\""] {
        let mut layout =
            with_default().text("/etc/ld.so.conf", &format!("{value}\ninclude {value}"));
        for variable in [
            "LD_LIBRARY_PATH",
            "PATH",
            "CUDA_HOME",
            "CUDNN_LIB",
            "VIRTUAL_ENV",
            "HOME",
            "CUTWATER_HOME",
        ] {
            layout = layout.var(variable, value);
        }
        layout.run().takes(TOOLKIT, DEFAULT);
    }
    let outcome = with_default().var("CUDNN_HOME", "cudnn").var("CUDA_HOME", "/gone").run();
    outcome.fails(
        Cudnn,
        &["CUDNN_HOME names cudnn", "not an absolute path", "/gone, which does not exist"],
    );
}

#[test]
fn entries_past_the_limit_are_ignored_with_a_note() {
    let path = "/nowhere:".repeat(1024) + "/opt/lib";
    let layout = Layout::linux("12.4").nvrtc("/opt/lib", "12.4").var("LD_LIBRARY_PATH", &path);
    layout.run().fails(Nvrtc, &["/opt/lib", "past entry 1024"]);
}

#[test]
fn an_override_may_name_a_file_and_moves_only_its_own_family() {
    let layout = with_default().toolkit("/other", "12.1");
    let nvrtc = layout.clone().var("CUTWATER_NVRTC", "/other/libnvrtc.so.12");
    nvrtc.run().takes(&[Nvrtc], "/other").takes(&[Cublas], DEFAULT);
    for file in ["/other/libcublas.so.12", "/other/libcublasLt.so.12"] {
        let cublas = layout.clone().var("CUTWATER_CUBLAS", file);
        cublas.run().takes(&[Cublas, CublasLt], "/other").takes(&[Nvrtc], DEFAULT);
    }
    layout.var("CUTWATER_NVRTC", " ").run().takes(TOOLKIT, DEFAULT);
}

#[test]
fn a_wrong_override_is_an_error_and_not_a_fallback() {
    let stubs = format!("{DEFAULT}/stubs");
    let layout = with_default()
        .toolkit(&stubs, "12.4")
        .driver(&stubs, "12.4", "12.4")
        .change(&stubs, |file| file.kind = Kind::Stub)
        .toolkit("/new", "13.0")
        .text("/empty/README", "");
    let faults = [
        (Driver, stubs.as_str(), "stub"),
        (Cublas, &stubs, "stub"),
        (Driver, "libcuda.so.1", "not an absolute path"),
        (Driver, "/new/libnvrtc.so.13", "not the library that was sought"),
        (Nvrtc, "/gone", "does not exist"),
        (Nvrtc, "/empty", "libnvrtc.so.12"),
        (Nvrtc, "/empty/README", "not a shared library"),
        (Nvrtc, "/new", "needs a CUDA 13 driver"),
        (Nvrtc, "/new/libcublas.so.13", "really libcublas.so.13"),
    ];
    for (library, value, words) in faults {
        let variable = library.spec().variable;
        layout
            .clone()
            .var(variable, value)
            .run()
            .fails(library, &[variable, value, words, "unset"]);
    }
}

#[test]
fn a_path_from_code_outranks_the_variable() {
    let layout = with_default().nvrtc("/code", "12.1").var("CUTWATER_NVRTC", DEFAULT);
    let mut session = Session::default();
    session.set_path(Nvrtc, "/code".into());
    session.set_path(Cudnn, "/code".into());
    layout.run_with(&session, Library::ALL).takes(&[Nvrtc], "/code").fails(Cudnn, &["set_path"]);
}

#[test]
fn with_the_search_off_only_code_and_the_process_give_libraries() {
    let layout = with_default()
        .wheels("/w", "12.1")
        .var("CUTWATER_CUDNN", "/w")
        .preload("/w/nvidia/cublas/lib/libcublas.so.12");
    let mut session = Session::default();
    ALL_FOUR.iter().for_each(|&library| session.disable_search(library));
    layout
        .run_with(&session, Library::ALL)
        .takes(&[Driver], SYSTEM)
        .takes(&[Cublas, CublasLt], "/w")
        .fails(Nvrtc, &["turned the search off"])
        .fails(Cudnn, &["turned the search off"]);
    session.set_path(Nvrtc, "/w".into());
    layout.run_with(&session, &[Nvrtc]).takes(&[Nvrtc], "/w");
}

#[test]
fn a_setuid_program_ignores_all_that_its_user_controls() {
    let mut layout =
        Layout { is_setuid: true, exe: Some("/mine/program".into()), ..with_default() }
            .driver("/mine", "580.1", "13.0")
            .toolkit("/mine", "12.4")
            .cudnn("/mine", "9.8.0", "12")
            .wheels("/mine/.local/lib/python3.12/site-packages", "12.4")
            .wheels("/mine/v1/x86_64/1-cuda12", "12.4");
    let overrides = Library::ALL.iter().map(|library| library.spec().variable);
    for variable in
        overrides.chain(["LD_LIBRARY_PATH", "CUDA_HOME", "CUDNN_HOME", "HOME", "CUTWATER_HOME"])
    {
        layout = layout.var(variable, "/mine");
    }
    let outcome = layout.run();
    outcome
        .takes(&[Driver], SYSTEM)
        .takes(TOOLKIT, DEFAULT)
        .fails(Cudnn, &["setuid", "for the whole system"]);
    assert!(outcome.machine.ever_opened().iter().all(|file| !file.path.starts_with("/mine")));
}
