//! What comes before the source in nvcc's dialects.

use memchr::memmem;

use crate::dialect::{Dialect, Fallbacks};

/// The name under which NVRTC is told to include it.
pub(crate) const NAME: &str = "cutwater/prelude.h";

/// nvcc includes these, or their contents, into every source.
#[rustfmt::skip]
const C_NAMES: &[&str] = &[
    "limits.h", "math.h", "stddef.h", "stdint.h", "assert.h", "cutwater/unasked.h", "cutwater/more_math.h",
];
const STD_NAMES: &[&str] =
    &["cmath", "cstdint", "cstdio", "cstdlib", "cstring", "algorithm", "limits"];

/// The prelude's `<algorithm>` has these, and nvcc has them only where a source includes it.
const MAY_CLASH: &str =
    "begin clamp count data end find greater less minmax minus plus reverse size sort transform";

/// Parts of the names that `cutwater/rare_names.h` brings.
#[rustfmt::skip]
const RARE_NAMES: &[&str] = &[
    "cudaGridDependency", "cudaTriggerProgrammatic", "CUDART_", "_PIf", "SQRTPIf", "M_PI_4f", "M_LN10f",
    "M_LOG10Ef", "__builtin_", "__always_inline", "launder", "BlockRunLengthDecode", "ArgIndexInputIterator",
];

/// What a program's own files speak of. Comments count too.
#[derive(Clone, Copy, Default)]
pub(crate) struct Vocabulary {
    uses_std: bool,
    /// It brings a `namespace std` of its own, as sources for NVRTC often do.
    opens_std: bool,
    pub(crate) has_64_bit_names: bool,
    pub(crate) has_128_bit_integers: bool,
    pub(crate) has_rare_names: bool,
}

impl Vocabulary {
    pub(super) fn add(&mut self, text: &[u8]) {
        let has =
            |words: &[&str]| words.iter().any(|it| memmem::find(text, it.as_bytes()).is_some());
        self.uses_std |= has(&["std::", "std ::", "namespace std"]);
        self.opens_std |= memmem::find_iter(text, "namespace std")
            .any(|at| text[at + "namespace std".len()..].trim_ascii_start().starts_with(b"{"));
        self.has_64_bit_names |= has(&["64_t", "intptr_t", "intmax_t"]);
        self.has_128_bit_integers |= has(&["__int128", "__uint128"]);
        self.has_rare_names |= has(RARE_NAMES);
    }
}

/// The headers that the prelude includes, unless the program has its own of that name.
pub(super) fn headers(
    dialect: Dialect,
    vocabulary: Vocabulary,
    fallbacks: &Fallbacks,
) -> Vec<&'static str> {
    let mut names = vec!["cutwater/host_code.h"];
    if dialect != Dialect::NvccWithoutNames {
        names.extend(C_NAMES);
        if vocabulary.uses_std && !vocabulary.opens_std {
            names.extend(STD_NAMES);
        }
    }
    if dialect == Dialect::Nvcc {
        names.push("cutwater/mixed_integers.h");
    }
    if fallbacks.has_rare_names {
        names.push("cutwater/rare_names.h");
    }
    names
}

/// The lines of the prelude that include `header`.
pub(super) fn include(header: &str, fallbacks: &Fallbacks) -> String {
    let mut text = format!("#include <{header}>\n");
    if header == "algorithm" && !fallbacks.hidden.is_empty() {
        for name in &fallbacks.hidden {
            text = format!("#define {name} __cutwater_{name}\n{text}#undef {name}\n");
        }
        // It comes first, so that `index_sequence` keeps its `size`.
        text.insert_str(0, "#include <utility>\n");
    }
    text
}

/// The name that an error's `message` calls ambiguous, if the prelude may be the cause.
pub(crate) fn clashing_name(message: &str) -> Option<&'static str> {
    let name = message.strip_prefix('"')?.strip_suffix("\" is ambiguous")?;
    MAY_CLASH.split(' ').find(|it| *it == name)
}

/// Makes a stand-in or one of CUDA's headers declare `int64_t` and `uint64_t` with one `long`. They
/// must all agree. `None` if `text` declares neither.
pub(super) fn with_long_int64(text: &[u8]) -> Option<Vec<u8>> {
    let mut changed = None;
    for at in memmem::find_iter(text, "long long") {
        let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
        let mut words =
            text[start..].split(|it| b" \t\r\n,;=".contains(it)).filter(|it| !it.is_empty());
        let name = match words.next() {
            Some(b"using") => words.next(),
            Some(b"typedef") => {
                words.find(|it| !matches!(*it, b"signed" | b"unsigned" | b"long" | b"int"))
            }
            _ => None,
        };
        if matches!(name, Some(b"int64_t" | b"uint64_t")) {
            changed.get_or_insert_with(|| text.to_vec())[at..at + "long".len()].fill(b' ');
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_declarations_of_the_64_bit_types_lose_a_long() {
        let changed =
            |text: &str| with_long_int64(text.as_bytes()).map(|it| String::from_utf8(it).unwrap());
        assert_eq!(
            changed("\n typedef signed long long int64_t, b;").unwrap(),
            "\n typedef signed      long int64_t, b;"
        );
        assert_eq!(
            changed("using uint64_t = unsigned long long;").unwrap(),
            "using uint64_t = unsigned      long;"
        );
        assert_eq!(
            changed("typedef long long big;\nlong long f(int64_t);\nusing a = long long;"),
            None
        );
    }
}
