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

/// Opens `first` and then `second` in a new namespace, of which glibc has about ten to give. Returns
/// what `then` makes of `second`, and the files that are in the namespace after that.
///
/// # Safety
///
/// The libraries' initialisers run.
#[cfg(target_env = "gnu")]
pub(super) unsafe fn use_apart<T>(
    first: &Path,
    second: &Path,
    then: impl FnOnce(libloading::Library) -> T,
) -> Option<(T, Vec<PathBuf>)> {
    /// The start of `struct link_map` in `link.h`.
    #[repr(C)]
    struct Link {
        _base: usize,
        name: *const std::ffi::c_char,
        _dynamic: *const c_void,
        next: *const Link,
    }
    let open = |namespace, path: &Path| {
        let path = std::ffi::CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string, and the caller accepts the initialisers.
        let handle = unsafe { libc::dlmopen(namespace, path.as_ptr(), libc::RTLD_NOW) };
        // SAFETY: the handle is open, and has no other owner.
        (!handle.is_null())
            .then(|| (handle, unsafe { libloading::os::unix::Library::from_raw(handle) }))
    };
    let (handle, _first) = open(libc::LM_ID_NEWLM, first)?;
    let (mut namespace, mut link): (libc::Lmid_t, *const Link) = (0, std::ptr::null());
    // SAFETY: for these requests the call writes one `Lmid_t` and one pointer.
    if unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LMID, (&raw mut namespace).cast()) != 0
            || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link).cast()) != 0
    } {
        return None;
    }
    let result = then(open(namespace, second)?.1.into());
    let mut files = Vec::new();
    // SAFETY: the list starts at `first`, which is still open, and no other thread knows of this
    // namespace, so none changes it.
    while let Some(Link { name, next, .. }) = unsafe { link.as_ref() } {
        // SAFETY: the name is a C string that lives as long as its entry.
        files.push(OsStr::from_bytes(unsafe { CStr::from_ptr(*name) }.to_bytes()).into());
        link = *next;
    }
    Some((result, files))
}

/// # Safety
///
/// Nothing is asked of the caller: only glibc has namespaces.
#[cfg(not(target_env = "gnu"))]
pub(super) unsafe fn use_apart<T>(
    _: &Path,
    _: &Path,
    _: impl FnOnce(libloading::Library) -> T,
) -> Option<(T, Vec<PathBuf>)> {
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
