//! Linux's dynamic loader.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, OsStr, c_int, c_void},
    io::Read,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{calls::Init, machine::Os};

pub(super) const OS: Os = Os::Linux;

/// Several times what a cold start of eight GPUs takes.
const REHEARSAL_LIMIT: Duration = Duration::from_secs(60);

pub(super) fn is_privileged() -> bool {
    // SAFETY: the call only reads what the kernel gave the process at its start.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub(super) fn system_folder() -> Option<PathBuf> {
    None
}

pub(super) fn in_process() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the vector given to it below.
        let (name, paths) = unsafe { ((*info).dlpi_name, &mut *paths.cast::<Vec<PathBuf>>()) };
        if !name.is_null() {
            // SAFETY: the name is a C string that lives as long as its library.
            paths.push(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into());
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `add` is called only during this call, and nothing else uses `paths` meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// # Safety
///
/// The library's initialisers run.
pub(super) unsafe fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // Binding now turns a missing function into an error here, not an exit at its first call.
    let flags = libc::RTLD_NOW | libc::RTLD_LOCAL;
    // SAFETY: passed on to the caller.
    unsafe { libloading::os::unix::Library::open(Some(path), flags) }.map(Into::into)
}

/// Opens the files in one new namespace, of which glibc has about ten to give.
///
/// # Safety
///
/// The libraries' initialisers run.
#[cfg(target_env = "gnu")]
pub(super) unsafe fn open_apart(paths: &[&Path]) -> Option<Vec<libloading::Library>> {
    let mut namespace = libc::LM_ID_NEWLM;
    let open = |path: &&Path| {
        let path = std::ffi::CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string, and the caller accepts the initialisers.
        let handle = unsafe { libc::dlmopen(namespace, path.as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            return None;
        }
        // SAFETY: the handle is open, and has no other owner.
        let library = unsafe { libloading::os::unix::Library::from_raw(handle) };
        // SAFETY: for this request the call writes one `Lmid_t`.
        let status =
            unsafe { libc::dlinfo(handle, libc::RTLD_DI_LMID, (&raw mut namespace).cast()) };
        (status == 0).then(|| library.into())
    };
    paths.iter().map(open).collect()
}

/// # Safety
///
/// Nothing is asked of the caller: only glibc has namespaces.
#[cfg(not(target_env = "gnu"))]
pub(super) unsafe fn open_apart(_: &[&Path]) -> Option<Vec<libloading::Library>> {
    None
}

/// Calls `init` in a child process, so that a driver which fails can still be closed in this one.
///
/// # Safety
///
/// `init` must be the `cuInit` of an open driver.
pub(super) unsafe fn rehearse_init(init: Init) -> Option<i32> {
    let (mut answers, child_end) = UnixStream::pair().ok()?;
    answers.set_read_timeout(Some(REHEARSAL_LIMIT)).ok()?;
    // SAFETY: the child runs no Rust code beyond these lines, and never returns. glibc makes its
    // allocator and loader usable after a fork; on any other lock the child can only stall, and
    // is then killed.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            let status = init(0).to_ne_bytes();
            libc::write(child_end.as_raw_fd(), status.as_ptr().cast(), status.len());
            libc::_exit(0);
        }
        child
    };
    if child < 0 {
        return None;
    }
    drop(child_end);
    let mut status = [0; size_of::<c_int>()];
    let answer = answers.read_exact(&mut status);
    let stalled = answer.as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock);
    // SAFETY: a stalled child still holds its socket, so the id is still its own. It may be stuck
    // in the kernel, so it is not waited for.
    unsafe {
        if stalled {
            libc::kill(child, libc::SIGKILL);
        }
        libc::waitpid(child, std::ptr::null_mut(), if stalled { libc::WNOHANG } else { 0 });
    }
    answer.ok().map(|()| c_int::from_ne_bytes(status))
}
