//! How a profiler attaches to NVTX 3.
//!
//! It names a library in a variable. We open that library and call its initialiser, which asks us
//! for a table of *slots* for each group of NVTX's functions, and stores its own functions in them.

use std::{
    ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void},
    mem::{self, MaybeUninit},
    ptr::{self, NonNull},
    sync::{
        OnceLock,
        atomic::{AtomicPtr, Ordering},
    },
};

use cutwater_loader::environment;

use crate::sys::CUstream;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";
const VERSION: u32 = 3;

/// How many functions each group has. NVTX numbers both groups and functions from 1.
const FUNCTIONS: [usize; 6] = [15, 8, 14, 6, 15, 6];
/// The group and the number of each function that we call.
const MARK: [usize; 2] = [1, 2];
const PUSH: [usize; 2] = [1, 9];
const POP: [usize; 2] = [1, 11];
const NAME_STREAM: [usize; 2] = [2, 5];

type Slot = AtomicPtr<c_void>;

static SLOTS: [[Slot; 15]; FUNCTIONS.len()] =
    [const { [const { Slot::new(ptr::null_mut()) }; 15] }; FUNCTIONS.len()];

static ATTACHED: OnceLock<Option<Profiler>> = OnceLock::new();

/// Shows that a profiler has filled the slots. It leaves those empty that it has no use for.
#[derive(Clone, Copy)]
pub(super) struct Profiler(());

impl Profiler {
    #[inline]
    pub(super) fn attached() -> Option<Self> {
        ATTACHED.get().copied().unwrap_or_else(Self::first_use)
    }

    #[cold]
    fn first_use() -> Option<Self> {
        let mut warning = None;
        let attached = *ATTACHED.get_or_init(|| {
            let path = environment::read(VARIABLE).filter(|_| !environment::is_untrusted())?;
            let explain =
                |fault| warning = Some(format!("{VARIABLE} names {}, {fault}", path.display()));
            Self::attach(&path).map_err(explain).ok()
        });
        // Only now, since a logger may itself make marks.
        if let Some(warning) = warning {
            log::warn!("no profiler is attached: {warning}; unset it");
        }
        attached
    }

    fn attach(path: &OsStr) -> Result<Self, String> {
        type Initialise = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
        // SAFETY: whoever sets the variable vouches that it names a profiler's library, and has all
        // the rights that this program has.
        let library = unsafe { libloading::Library::new(path) }
            .map_err(|error| format!("which does not open: {error}"))?;
        // The slots will point into it.
        let library = Box::leak(Box::new(library));
        // SAFETY: NVTX defines the function with this signature.
        let initialise = unsafe { library.get::<Initialise>(c"InitializeInjectionNvtx2") }
            .map_err(|_| "which is no profiler's library")?;
        // SAFETY: `export_table` gives what NVTX defines for each number.
        match unsafe { initialise(export_table) } {
            0 => Err("which refused to start".into()),
            _ => Ok(Self(())),
        }
    }

    /// # Safety
    ///
    /// `F` is a pointer to a function with the signature that NVTX defines for this slot.
    unsafe fn function<F>(self, [group, number]: [usize; 2]) -> Option<F> {
        let address = NonNull::new(SLOTS[group - 1][number - 1].load(Ordering::Acquire))?;
        // SAFETY: the profiler stored such a function there.
        Some(unsafe { mem::transmute_copy(&address) })
    }

    pub(super) fn mark(self, name: &CStr) {
        // SAFETY: that is `nvtxMarkA`, which reads the name before it returns.
        unsafe {
            if let Some(mark) = self.function::<unsafe extern "C" fn(*const c_char)>(MARK) {
                mark(name.as_ptr());
            }
        }
    }

    pub(super) fn push(self, name: &CStr) {
        // SAFETY: that is `nvtxRangePushA`, which reads the name before it returns.
        unsafe {
            if let Some(push) = self.function::<unsafe extern "C" fn(*const c_char) -> c_int>(PUSH)
            {
                push(name.as_ptr());
            }
        }
    }

    pub(super) fn pop(self) {
        // SAFETY: that is `nvtxRangePop`, which only reports it if no range is open.
        unsafe {
            if let Some(pop) = self.function::<unsafe extern "C" fn() -> c_int>(POP) {
                pop();
            }
        }
    }

    /// # Safety
    ///
    /// The stream is live.
    pub(super) unsafe fn name_stream(self, stream: CUstream, name: &CStr) {
        type NameStream = unsafe extern "C" fn(CUstream, *const c_char);
        // SAFETY: that is `nvtxNameCuStreamA`, which reads the name before it returns.
        unsafe {
            if let Some(name_stream) = self.function::<NameStream>(NAME_STREAM) {
                name_stream(stream, name.as_ptr());
            }
        }
    }
}

/// Where the profiler wants an answer, if it does.
type Answer<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[repr(C)]
struct Callbacks {
    size: usize,
    slots_of: extern "C" fn(c_uint, Answer<'_, *const *const Slot>, Answer<'_, c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    tell_profilers_version: extern "C" fn(u32),
}

/// What the profiler may ask for, by NVTX's numbers.
extern "C" fn export_table(number: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), slots_of };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION,
        reserved: 0,
        tell_profilers_version: ignore,
    };
    match number {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// Gives the addresses of a group's slots, between two nulls. The count includes the first null.
extern "C" fn slots_of(
    group: c_uint,
    table: Answer<'_, *const *const Slot>,
    count: Answer<'_, c_uint>,
) -> c_int {
    let place = (group as usize).wrapping_sub(1);
    let Some(&functions) = FUNCTIONS.get(place) else { return 0 };
    if let Some(table) = table {
        let slots = SLOTS[place][..functions].iter().map(ptr::from_ref);
        let all = [ptr::null()].into_iter().chain(slots).chain([ptr::null()]);
        // The profiler may keep it.
        table.write(Vec::leak(all.collect()).as_ptr());
    }
    if let Some(count) = count {
        count.write(functions as c_uint + 1);
    }
    1
}
