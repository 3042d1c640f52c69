//! The one copy of each library that this process uses.
#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    ffi::{CStr, c_void},
    fmt,
    path::{Path, PathBuf},
    ptr::NonNull,
    sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError},
};

use crate::{
    Error, ErrorKind, Explanation, Gpu, Library, Version,
    calls::Exports,
    catalog::ENDS_BY_ITSELF,
    exit::{Call, Purpose},
    host,
    search::{self, Found, Hardware, Session},
};

static LOADED: [OnceLock<Loaded>; Library::EVERY.len()] =
    [const { OnceLock::new() }; Library::EVERY.len()];

/// Held for a whole search, since what one search opens decides what the next may choose.
static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct State {
    session: Session,
    failures: HashMap<Library, Error>,
    explanations: HashMap<Library, Explanation>,
}

fn state() -> MutexGuard<'static, State> {
    // Every change to the state is a single insertion or removal, so a panic leaves it whole.
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A library that stays open until the process ends.
pub struct Loaded {
    version: Version,
    source: Source,
}

enum Source {
    File(Found),
    Supplied(fn(&CStr) -> Option<NonNull<c_void>>),
}

impl Loaded {
    /// The file that was opened, or `None` for a library given to [`supply`].
    ///
    /// This is the name under which it was found, and may be a symbolic link.
    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::File(found) => Some(&found.path),
            Source::Supplied(_) => None,
        }
    }

    /// The version that the library reports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The address of the export with exactly this name.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        match &self.source {
            Source::File(found) => found.handle.symbol(name),
            Source::Supplied(resolve) => resolve(name),
        }
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Loaded");
        fields.field("path", &self.path()).field("version", &self.version).finish()
    }
}

/// Returns this process's copy of `library`, which the first call searches for and opens.
///
/// Any library starts the driver, if there is one, to learn what fits. None needs it to load.
///
/// # Errors
///
/// No usable copy was found. The search is not repeated until [`set_path`], [`disable_search`] or
/// [`supply`] is called.
#[inline]
pub fn load(library: Library) -> Result<&'static Loaded, Error> {
    LOADED[library as usize].get().map_or_else(|| first_load(library), Ok)
}

#[cold]
fn first_load(library: Library) -> Result<&'static Loaded, Error> {
    let hardware = match library {
        Library::Driver => None,
        _ => load(Library::Driver).ok().map(|driver| Hardware::new(driver.version, gpus())),
    };
    let slot = &LOADED[library as usize];
    let outcome = |state: &State| {
        slot.get().map(Ok).or_else(|| state.failures.get(&library).cloned().map(Err))
    };
    // Each search leaves an exit handler, so a failure that is asked for again must not start one.
    if let Some(outcome) = outcome(&state()) {
        return outcome;
    }
    // Before the lock is taken, because an exit can pause the thread here.
    let _loading = Call::begin(library, Purpose::Loading, ENDS_BY_ITSELF)?;
    let mut state = state();
    if let Some(outcome) = outcome(&state) {
        return outcome;
    }
    let machine = host::machine().ok_or_else(|| host::unsupported(library))?;
    let (result, explanation) = search::find(machine, &state.session, hardware, library);
    state.explanations.insert(library, explanation);
    let found = result.inspect_err(|error| drop(state.failures.insert(library, error.clone())))?;
    Ok(slot.get_or_init(|| Loaded { version: found.version, source: Source::File(found) }))
}

/// Loads `library` if that has not been tried, and returns the record of its search.
///
/// The record of a library given to [`supply`] is empty.
pub fn explain(library: Library) -> Explanation {
    // A failure is part of the record.
    let _ = load(library);
    state().explanations.get(&library).cloned().unwrap_or_default()
}

/// Whether there is a working driver with at least one GPU. It opens the driver and nothing else.
///
/// Use it to choose between a GPU and a CPU path. Later calls reuse the answer.
pub fn is_available() -> bool {
    !gpus().is_empty()
}

/// The GPUs that this process can use, in the driver's order. Empty with no working driver.
pub fn gpus() -> &'static [Gpu] {
    static GPUS: OnceLock<Vec<Gpu>> = OnceLock::new();
    let Ok(driver) = load(Library::Driver) else { return &[] };
    if let Some(gpus) = GPUS.get() {
        return gpus;
    }
    let Ok(_starting) = Call::begin(Library::Driver, Purpose::Loading, ENDS_BY_ITSELF) else {
        return &[];
    };
    let resolve = |name: &CStr| driver.symbol(name);
    // SAFETY: the driver is NVIDIA's or was vouched for by `supply`, and is never closed.
    GPUS.get_or_init(|| unsafe { Exports::new(&resolve) }.gpus())
}

/// The folder in which `cutwater setup` keeps its installs for this user and architecture.
///
/// `None` if the environment names no home folder, or the system cannot run CUDA.
#[doc(hidden)]
pub fn setup_folder() -> Option<PathBuf> {
    search::setup_folder(host::machine()?)
}

/// The installs in which to look for CUDA's headers, in the order of the search. There are none if
/// the search for NVRTC is turned off.
#[doc(hidden)]
pub fn install_roots() -> Vec<PathBuf> {
    let roots = |machine| search::install_roots(machine, &state().session);
    host::machine().map(roots).unwrap_or_default()
}

/// What to do on this machine about a driver whose `cuInit` gave `status`, or that counts no GPU.
#[doc(hidden)]
pub fn start_remedy(status: i32) -> Option<String> {
    Some(search::when_not_started(host::machine()?, status))
}

/// Takes `library` from `path` and from nowhere else, whatever the environment says.
///
/// `path` is the absolute path of the file, of its folder or of an install's root. If it holds no
/// usable copy, loading fails. cuBLAS and cuBLASLt share one setting.
///
/// # Errors
///
/// The library is already loaded.
///
/// # Safety
///
/// What is found at `path` runs in this process. It must be NVIDIA's library or behave like it.
pub unsafe fn set_path(library: Library, path: impl Into<PathBuf>) -> Result<(), Error> {
    let path = path.into();
    configure(library, |session| session.set_path(library, path))
}

/// Turns off the search for `library`, and its override variable.
///
/// It then comes only from [`set_path`], from [`supply`] or from a copy that is already in the
/// process. cuBLAS and cuBLASLt share one setting.
///
/// # Errors
///
/// The library is already loaded.
pub fn disable_search(library: Library) -> Result<(), Error> {
    configure(library, |session| session.disable_search(library))
}

fn configure(library: Library, change: impl FnOnce(&mut Session)) -> Result<(), Error> {
    let mut state = state();
    let mut sharing =
        Library::EVERY.iter().filter(|other| other.spec().variable == library.spec().variable);
    if let Some(&loaded) = sharing.find(|&&other| LOADED[other as usize].get().is_some()) {
        return Err(too_late(loaded));
    }
    change(&mut state.session);
    state.failures.clear();
    Ok(())
}

/// Takes the functions of `library` from `resolve` instead of from a file: for a statically
/// linked library, an interposer or a test double. Call it before the library's first use.
///
/// # Errors
///
/// The library is already loaded.
///
/// # Safety
///
/// Each address that `resolve` returns must be a function with the signature and the behaviour
/// that NVIDIA documents for that name, and must stay valid until the process ends.
pub unsafe fn supply(
    library: Library,
    version: Version,
    resolve: fn(&CStr) -> Option<NonNull<c_void>>,
) -> Result<(), Error> {
    let mut state = state();
    let supplied = Loaded { version, source: Source::Supplied(resolve) };
    LOADED[library as usize].set(supplied).map_err(|_| too_late(library))?;
    state.failures.clear();
    state.explanations.remove(&library);
    Ok(())
}

fn too_late(library: Library) -> Error {
    let message = format!("{library} is already loaded; choose its source before its first use");
    Error::new(ErrorKind::AlreadyLoaded, library, message)
}
