//! Stand-ins for the standard headers, of which NVRTC has none.

use std::borrow::Cow;

use super::host_libraries;
use crate::dialect::Dialect;

type Table = &'static [(&'static str, &'static str)];

macro_rules! stand_ins {
    ($folder:literal: $($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!($folder, "/", $name)))),*]
    };
}

/// Each name with its text. Every dialect has these, so a change can alter a program that compiles.
#[rustfmt::skip]
pub(super) const C_LIBRARY: Table = stand_ins!["standard":
    "assert.h", "cassert",
    "float.h", "cfloat",
    "limits.h", "climits",
    "math.h", "cmath",
    "stddef.h", "cstddef",
    "stdint.h", "cstdint",
    "stdio.h", "cstdio",
    "stdlib.h", "cstdlib",
    "string.h", "cstring",
];

/// These and all below exist only in nvcc's dialects. A program that NVRTC takes as it is may ask
/// `__has_include` for one of them, and define its own `std::` if the answer is no.
#[rustfmt::skip]
const FOR_NVCC: Table = stand_ins!["nvcc":
    "inttypes.h", "cinttypes",
    "algorithm", "array", "functional", "iosfwd", "iterator", "limits", "numeric", "type_traits", "utility",
    "complex", "tuple", "cub/cub.cuh",
    "cutwater/host_code.h", "cutwater/mixed_integers.h", "cutwater/more_math.h", "cutwater/rare_names.h",
    "cutwater/unasked.h",
];

/// `cuda/std` has these under the same name, in some releases or all.
const FROM_CUDA_STD: &str = "bit concepts numbers optional ratio span variant";

const STREAMS: &str = "fstream iomanip ios iostream istream ostream sstream";

/// NVRTC has their contents built in, or only host code can use them. Many files include such a
/// header and need nothing of it.
const EMPTY: &str = "alloca.h ciso646 cstdbool initializer_list iso646.h new stdalign.h stdbool.h \
    sys/types.h atomic bitset cctype cerrno cfenv chrono condition_variable cstdarg ctime ctype.h deque \
    errno.h exception fenv.h filesystem future list malloc.h map memory memory.h mutex queue random \
    regex set stack stdarg.h stdexcept string string_view strings.h sys/time.h thread time.h typeinfo \
    unistd.h unordered_map unordered_set vector wchar.h";

/// The stand-in of this name.
pub(super) fn text(name: &str, dialect: Dialect) -> Option<Cow<'static, [u8]>> {
    let find = |table: Table| {
        table.iter().find(|(it, _)| *it == name).map(|&(_, text)| text.as_bytes().into())
    };
    let is_in = |names: &str| names.split(' ').any(|it| it == name);
    if dialect == Dialect::Nvrtc {
        find(C_LIBRARY)
    } else if is_in(FROM_CUDA_STD) {
        // The first header is in every release, so its absence is reported as a missing package.
        let text = format!(
            "#include <cuda/std/type_traits>\n#if __has_include(<cuda/std/{name}>)\n\
             #include <cuda/std/{name}>\n#endif\nnamespace std {{ using namespace ::cuda::std; }}\n"
        );
        Some(text.into_bytes().into())
    } else if is_in(STREAMS) {
        Some(b"#include <iosfwd>\n".into())
    } else {
        find(C_LIBRARY).or_else(|| find(FOR_NVCC)).or_else(|| is_in(EMPTY).then_some(b"\n".into()))
    }
}

/// The standard headers that the host code in Thrust may include.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let tables = C_LIBRARY.iter().chain(FOR_NVCC).map(|&(name, _)| name);
    tables
        .filter(|name| !name.contains('/'))
        .chain([STREAMS, EMPTY].into_iter().flat_map(|it| it.split(' ')))
}

pub(crate) fn has_stand_in(name: &str) -> bool {
    text(name, Dialect::Nvcc).is_some()
}

/// Changes with any stand-in, for the cache's key. It is worked out when this crate is built, so that
/// a hit need not read them all.
pub(crate) const FINGERPRINT: u64 = {
    let tables = hash(hash(hash(0, C_LIBRARY), FOR_NVCC), host_libraries::STAND_INS);
    hash(tables, &[(FROM_CUDA_STD, STREAMS), (EMPTY, "")])
};

/// FNV-1a, which is simple enough to be a `const fn`.
const fn hash(mut sum: u64, mut table: Table) -> u64 {
    const fn add(mut sum: u64, mut bytes: &[u8]) -> u64 {
        while let [byte, rest @ ..] = bytes {
            (sum, bytes) = ((sum ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
        }
        sum
    }
    while let [(name, text), rest @ ..] = table {
        (sum, table) = (add(add(sum, name.as_bytes()), text.as_bytes()), rest);
    }
    sum
}
