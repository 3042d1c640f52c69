//! Stand-ins for the standard headers, of which NVRTC has none.

macro_rules! stand_ins {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("standard/", $name)))),*] };
}

/// Each name with its text.
#[rustfmt::skip]
pub(crate) const STAND_INS: &[(&str, &str)] = stand_ins![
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
