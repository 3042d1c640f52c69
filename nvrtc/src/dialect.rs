//! The readings of a source that are tried, one after another, until one compiles.
//!
//! NVRTC and nvcc take slightly different languages, and code is written for each. What helps one
//! breaks the other: a source for NVRTC may define its own `int64_t` or `std::is_same`, which a source
//! for nvcc expects to find. So NVRTC's own reading always comes first, and what it takes is never
//! affected by the others.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// NVRTC as it is, with stand-ins for the C library.
    Nvrtc,
    /// It adds the C++ library, the names that nvcc supplies unasked, and functions with no
    /// annotation. `int64_t` is still `long long`, so a kernel keeps its linker name.
    Nvcc,
    /// The same, but `int64_t` is `long`, as it is for nvcc on Linux.
    NvccWithLong,
    /// No name is supplied unasked, for a source whose own definitions clash with them.
    NvccWithoutNames,
}

impl Dialect {
    /// In the order in which they are tried.
    pub(crate) const ALL: [Self; 4] =
        [Self::Nvrtc, Self::Nvcc, Self::NvccWithLong, Self::NvccWithoutNames];
}

/// What has changed because every dialect failed. So none of it affects a program that compiles without it.
#[derive(Default)]
pub(crate) struct Fallbacks {
    /// The host libraries' headers that have given way to stand-ins.
    pub(crate) replaced: BTreeSet<String>,
    /// The names that the prelude leaves out of `std`, as they clash with the program's.
    pub(crate) hidden: BTreeSet<&'static str>,
    pub(crate) has_rare_names: bool,
    pub(crate) is_cpp20: bool,
    /// Attributes after a closing brace stay there, since the program fails with them moved.
    pub(crate) leaves_attributes: bool,
}
