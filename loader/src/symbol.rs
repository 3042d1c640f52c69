//! Functions that are looked up at their first call.

use std::{
    ffi::{CStr, c_void},
    ptr::NonNull,
    sync::{
        OnceLock,
        atomic::{AtomicPtr, Ordering},
    },
};

use crate::{
    Error, ErrorKind, Library,
    catalog::patience,
    exit::{Call, PlainCall, Purpose},
    load,
};

/// The state behind one function of [`functions!`](crate::functions).
#[derive(Debug)]
pub struct Symbol {
    address: AtomicPtr<c_void>,
    missing: OnceLock<Error>,
}

impl Symbol {
    /// A symbol that has not been looked up.
    #[expect(clippy::new_without_default, reason = "only ever initialises a static")]
    pub const fn new() -> Self {
        Self { address: AtomicPtr::new(std::ptr::null_mut()), missing: OnceLock::new() }
    }

    /// The address of the export `name`, which ends with a NUL.
    #[inline]
    pub fn address(&self, library: Library, name: &str) -> Result<NonNull<c_void>, Error> {
        match NonNull::new(self.address.load(Ordering::Acquire)) {
            Some(address) => Ok(address),
            None => self.resolve(library, name),
        }
    }

    /// Runs `call` with the [`address`](Self::address), while an exit of the process is kept waiting.
    #[inline]
    pub fn call<R>(
        &self,
        library: Library,
        name: &str,
        call: impl FnOnce(NonNull<c_void>) -> R,
    ) -> Result<R, Error> {
        if let Some(address) = NonNull::new(self.address.load(Ordering::Acquire))
            && let Some(_announced) = PlainCall::try_begin(patience(library, name))
        {
            return Ok(call(address));
        }
        let (address, _announced) = self.begin_slowly(library, name)?;
        Ok(call(address))
    }

    #[cold]
    fn begin_slowly(&self, library: Library, name: &str) -> Result<(NonNull<c_void>, Call), Error> {
        let is_first = self.address.load(Ordering::Relaxed).is_null();
        let purpose = if is_first { Purpose::FirstCall } else { Purpose::LaterCall };
        Ok((self.address(library, name)?, Call::begin(library, purpose, patience(library, name))?))
    }

    #[cold]
    fn resolve(&self, library: Library, name: &str) -> Result<NonNull<c_void>, Error> {
        if let Some(error) = self.missing.get() {
            return Err(error.clone());
        }
        let loaded = load(library)?;
        let exported = CStr::from_bytes_with_nul(name.as_bytes()).ok();
        if let Some(address) = exported.and_then(|name| loaded.symbol(name)) {
            self.address.store(address.as_ptr(), Ordering::Release);
            return Ok(address);
        }
        let place = loaded.path().map(|path| format!(" ({})", path.display())).unwrap_or_default();
        let message = format!(
            "{library} {}{place} has no function `{}`; install a version that has it",
            loaded.version(),
            name.trim_end_matches('\0'),
        );
        let error = Error::new(ErrorKind::SymbolMissing, library, message);
        Err(self.missing.get_or_init(|| error).clone())
    }
}

/// Declares C functions of one [`Library`], each resolved by its exact name at its first call.
#[doc(hidden)]
#[macro_export]
macro_rules! functions {
    ($library:ident; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $output:ty;)*) => {$(
        /// # Errors
        ///
        /// The library cannot be loaded, its version lacks this function, or the process is exiting
        /// and has shut it down. What the function itself returns, a failing status included, is in
        /// the `Ok` value.
        ///
        /// # Safety
        ///
        /// The caller must keep the contract that NVIDIA documents for the C function of this name.
        #[inline]
        pub unsafe fn $name($($argument: $type),*) -> ::core::result::Result<$output, $crate::Error> {
            static SYMBOL: $crate::Symbol = $crate::Symbol::new();
            // SAFETY: the signature comes from NVIDIA's header for this exact symbol, the library
            // is never closed, and the caller keeps the function's contract.
            SYMBOL.call($crate::Library::$library, concat!(stringify!($name), "\0"), move |address| unsafe {
                ::core::mem::transmute::<
                    ::core::ptr::NonNull<::core::ffi::c_void>,
                    unsafe extern "C" fn($($type),*) -> $output,
                >(address)($($argument),*)
            })
        }
    )*};
}
