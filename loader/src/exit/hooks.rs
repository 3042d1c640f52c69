//! Learns that the process is exiting, before the libraries' exit handlers run.
//!
//! A handler of our own is not enough. Handlers run from the last registered to the first, and the
//! libraries register theirs at any time: while they open, and when a call first reaches some part
//! of them. So the two ways into `exit` are watched as well.
#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    ops::Range,
    ptr, slice,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use super::pause::stop_calls;
use crate::Library;

/// `exit` runs its thread's destructors before any handler, and nothing else runs those of the main
/// thread. This sees `main` return, in a program of any language.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        stop_calls(None);
    }
}

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

/// The main thread may never call the libraries itself.
#[used]
// SAFETY: the section holds functions to call at start-up, and this one needs nothing of `main`.
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = watch_main_thread;

extern "C" fn watch_main_thread() {
    // SAFETY: the call takes nothing and cannot fail.
    if unsafe { libc::syscall(libc::SYS_gettid) } as u32 == std::process::id() {
        // It fails only once the destructor has run.
        MAIN_THREAD.try_with(|_| ()).ok();
    }
}

/// Watches the ways into `exit`. It is called at each thread's first call.
pub(super) fn install() {
    // For a shared library that another thread opened.
    watch_main_thread();
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, Ordering::Relaxed) {
        watch_process_exit();
    }
}

/// Registers a handler that closes `library`, and so runs before all that it has registered so far.
/// A later exit handler of the program gets an error from the library, and not a crash.
#[cold]
pub(super) fn close_before_handlers(library: Library) {
    extern "C" fn close<const LIBRARY: usize>() {
        stop_calls(Library::EVERY.get(LIBRARY).copied());
    }
    // A handler takes no argument, so each library has its own. Some are spare.
    macro_rules! handlers {
        ($($index:literal)*) => { &[$(close::<$index>),*] };
    }
    const HANDLERS: &[extern "C" fn()] = handlers![0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15];
    const { assert!(Library::EVERY.len() <= HANDLERS.len()) };
    // SAFETY: the C library runs the handler before it unloads this code. The call fails only with
    // no memory or after the last handler, and the other hooks remain.
    unsafe { libc::atexit(HANDLERS[library as usize]) };
}

type ExitFunction = unsafe extern "C" fn(c_int) -> !;

static REAL_EXIT: OnceLock<ExitFunction> = OnceLock::new();

extern "C" fn stop_calls_and_exit(status: c_int) -> ! {
    stop_calls(None);
    // SAFETY: this is the call that `process::exit` was making.
    unsafe { REAL_EXIT.wait()(status) }
}

/// Sees `process::exit` on any thread, by pointing this program's own import of `exit` at
/// [`stop_calls_and_exit`]. No other file's is changed. Where the import is not found, as in a
/// program that was linked for lazy binding, the handlers of [`close_before_handlers`] remain.
fn watch_process_exit() {
    let real = *REAL_EXIT.get_or_init(|| libc::exit) as usize;
    let (hook, caller) = (stop_calls_and_exit as ExitFunction, std::process::exit as fn(_) -> _);
    // If the standard library is in another file, this one could be unloaded before it.
    let Some(imports) = relocated_constants([hook as usize, caller as usize]) else { return };
    // SAFETY: the call only reads a setting.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let word = size_of::<usize>();
    for address in (imports.start.next_multiple_of(word)..imports.end / word * word).step_by(word) {
        let slot = ptr::with_exposed_provenance_mut::<usize>(address);
        // SAFETY: the segment is mapped and readable, and nothing else writes to it.
        if unsafe { slot.read_volatile() } != real {
            continue;
        }
        let page = address / page_size * page_size;
        // The system leaves the segment's last page writable if other data shares it.
        let is_protected = page + page_size <= imports.end;
        let page = ptr::with_exposed_provenance_mut(page);
        // SAFETY: the page is this program's, and stays readable throughout. The word is a pointer
        // to `exit`, and another thread sees either that or a function which ends in calling it.
        unsafe {
            if libc::mprotect(page, page_size, libc::PROT_READ | libc::PROT_WRITE) == 0 {
                AtomicUsize::from_ptr(slot).store(hook as usize, Ordering::Release);
                if is_protected {
                    libc::mprotect(page, page_size, libc::PROT_READ);
                }
            }
        }
    }
}

/// The segment (`PT_GNU_RELRO`) that holds the imports of the loaded file with both `functions`.
fn relocated_constants(functions: [usize; 2]) -> Option<Range<usize>> {
    type Search = ([usize; 2], Option<Range<usize>>);
    unsafe extern "C" fn visit(
        file: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record with that many headers, and the search below.
        let (base, headers, (functions, found)) = unsafe {
            let headers = slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
            ((*file).dlpi_addr as usize, headers, &mut *data.cast::<Search>())
        };
        let segments = |kind| {
            headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
                let start = base.wrapping_add(header.p_vaddr as usize);
                start..start + header.p_memsz as usize
            })
        };
        let holds = |function| segments(libc::PT_LOAD).any(|segment| segment.contains(function));
        let is_sought = functions.iter().all(holds);
        if is_sought {
            *found = segments(libc::PT_GNU_RELRO).next();
        }
        is_sought.into()
    }
    let mut search: Search = (functions, None);
    // SAFETY: `visit` is called only during this call, and nothing else uses `search` meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
