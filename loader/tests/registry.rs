//! The process-wide state. It cannot be reset, so each test has a library to itself.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_int, c_void},
    ptr::{self, NonNull},
    sync::Barrier,
    thread,
};

use cutwater_loader::{
    Error, ErrorKind, Library, Version, disable_search, explain, functions, gpus, is_available,
    load, set_path, supply,
};

extern "C" fn init(_: c_int) -> c_int {
    0
}

extern "C" fn count(count: &mut c_int) -> c_int {
    *count = 2;
    0
}

extern "C" fn get(device: &mut c_int, ordinal: c_int) -> c_int {
    *device = ordinal;
    0
}

extern "C" fn attribute(value: &mut c_int, which: c_int, device: c_int) -> c_int {
    *value = if which == 75 { 8 + device } else { 6 };
    0
}

fn driver(name: &CStr) -> Option<NonNull<c_void>> {
    NonNull::new(match name.to_bytes() {
        b"cuInit" => init as *mut c_void,
        b"cuDeviceGetCount" => count as *mut c_void,
        b"cuDeviceGet" => get as *mut c_void,
        b"cuDeviceGetAttribute" => attribute as *mut c_void,
        _ => ptr::null_mut(),
    })
}

#[allow(non_snake_case, unreachable_pub)]
mod sys {
    super::functions! { Driver;
        fn cuInit(flags: u32) -> i32;
        fn cuFromTheFuture() -> i32;
    }
}

/// Keeps the other tests from loading a real driver before its own test has run.
fn without_real_driver() {
    match disable_search(Library::Driver) {
        Ok(()) => {}
        Err(error) => assert_eq!(error.kind(), ErrorKind::AlreadyLoaded),
    }
}

#[test]
fn a_driver_supplied_after_a_failed_search_is_the_driver() {
    without_real_driver();
    assert!(!is_available());
    assert_eq!(load(Library::Driver).unwrap_err().kind(), ErrorKind::LibraryMissing);

    // SAFETY: each function above has the signature of its name.
    let supply_driver = || unsafe { supply(Library::Driver, Version::new(12, 4, 0), driver) };
    supply_driver().unwrap();
    assert!(is_available());
    let capabilities: Vec<_> =
        gpus().iter().map(|gpu| gpu.compute_capability).map(|it| (it.major, it.minor)).collect();
    assert_eq!(capabilities, [(8, 6), (9, 6)]);
    assert_eq!(load(Library::Driver).unwrap().path(), None);
    assert!(explain(Library::Driver).candidates.is_empty());
    assert_eq!(supply_driver().unwrap_err().kind(), ErrorKind::AlreadyLoaded);

    // SAFETY: the first takes any flags, and the second is never reached.
    let (present, absent) = unsafe { (sys::cuInit(0), sys::cuFromTheFuture()) };
    assert_eq!(present.unwrap(), 0);
    let error = absent.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SymbolMissing);
    assert!(error.to_string().contains("12.4 has no function `cuFromTheFuture`"), "{error}");
}

#[test]
fn a_failure_stands_until_a_setting_changes() {
    without_real_driver();
    for name in ["first-absent-folder", "second-absent-folder"] {
        // SAFETY: nothing is there to be run.
        unsafe { set_path(Library::Nvrtc, std::env::temp_dir().join(name)) }.unwrap();
        let error = load(Library::Nvrtc).unwrap_err();
        assert_eq!((error.kind(), error.library()), (ErrorKind::LibraryMissing, Library::Nvrtc));
        assert!(error.to_string().ends_with(error.remedy().unwrap()), "{error}");
        let is_searched = cfg!(any(target_os = "linux", windows));
        assert_eq!(error.to_string().contains(name), is_searched, "{error}");
    }
}

#[test]
fn a_setting_comes_too_late_once_either_of_a_pair_is_loaded() {
    // SAFETY: it gives no addresses.
    unsafe { supply(Library::CublasLt, Version::new(12, 0, 0), |_| None) }.unwrap();
    let error = disable_search(Library::Cublas).unwrap_err();
    assert_eq!((error.kind(), error.library()), (ErrorKind::AlreadyLoaded, Library::CublasLt));
}

#[test]
fn threads_that_race_to_load_and_supply_agree_on_one_library() {
    without_real_driver();
    disable_search(Library::Cudnn).unwrap();
    let start = Barrier::new(16);
    let race = |minor| {
        start.wait();
        let early = load(Library::Cudnn).ok().map(|it| it.version());
        // SAFETY: it gives no addresses.
        let won = unsafe { supply(Library::Cudnn, Version::new(9, minor, 0), |_| None) }.is_ok();
        let version = load(Library::Cudnn).unwrap().version();
        assert!(early.is_none_or(|early| early == version));
        assert_eq!(won, version.minor == minor);
        version
    };
    let versions: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|minor| scope.spawn(move || race(minor))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(versions.iter().all(|version| *version == versions[0]));
}

#[test]
fn an_error_is_the_size_of_a_pointer() {
    assert_eq!(size_of::<Error>(), size_of::<usize>());
}
