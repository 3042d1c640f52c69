//! Kernel arguments gathered one at a time.

use std::{ffi::c_void, fmt};

use smallvec::SmallVec;

use super::argument::{Argument, Arguments};
use crate::{order::Usage, sealed::Sealed};

const INLINE_ARGUMENTS: usize = 16;
const INLINE_WORDS: usize = 64;
const WORD: usize = size_of::<u64>();

/// Arguments gathered one at a time, for launches whose signature is known only at run time.
/// Up to 16 of them, of 512 bytes in all, stay off the heap. That makes the list large, so a launch
/// is a little faster with `&mut list` than with `list`.
#[derive(Default)]
pub struct ArgumentList<'a> {
    /// The arguments' bytes, each from the start of a word.
    words: SmallVec<[u64; INLINE_WORDS]>,
    /// Each argument's size in bytes.
    sizes: SmallVec<[usize; INLINE_ARGUMENTS]>,
    /// Only those of the arguments that touch memory.
    usages: SmallVec<[Option<Usage<'a>>; INLINE_ARGUMENTS]>,
}

impl<'a> ArgumentList<'a> {
    /// An empty list.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    #[inline]
    pub fn push(&mut self, argument: impl Argument + 'a) -> &mut Self {
        let bytes = argument.parameter().bytes;
        self.sizes.push(bytes.len());
        for part in bytes.chunks(WORD) {
            let mut word = [0; WORD];
            word[..part.len()].copy_from_slice(part);
            self.words.push(u64::from_ne_bytes(word));
        }
        if let usage @ Some(_) = argument.into_usage() {
            self.usages.push(usage);
        }
        self
    }
}

impl Sealed for ArgumentList<'_> {}
impl Arguments for ArgumentList<'_> {
    #[inline]
    fn with<R>(
        &self,
        launch: impl FnOnce(&[usize], &[Option<Usage<'_>>], &mut [*mut c_void]) -> R,
    ) -> R {
        let mut pointers = SmallVec::<[_; INLINE_ARGUMENTS]>::new();
        let mut next = self.words.as_ptr();
        // A loop, since collecting would copy the pointers once more.
        for size in &self.sizes {
            pointers.push(next.cast_mut().cast());
            next = next.wrapping_add(size.div_ceil(WORD));
        }
        launch(&self.sizes, &self.usages, &mut pointers)
    }
}

// Not for a shared reference, with which two threads could write through one `&mut` buffer at once.
impl Sealed for &mut ArgumentList<'_> {}
impl Arguments for &mut ArgumentList<'_> {
    #[inline]
    fn with<R>(
        &self,
        launch: impl FnOnce(&[usize], &[Option<Usage<'_>>], &mut [*mut c_void]) -> R,
    ) -> R {
        ArgumentList::with(self, launch)
    }
}

impl fmt::Debug for ArgumentList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArgumentList({} arguments)", self.sizes.len())
    }
}
