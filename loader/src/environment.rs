//! Environment variables, read as people type them. Not public API: it is for cutwater's own crates.

use std::{
    env,
    ffi::{OsStr, OsString},
};

/// The [trimmed](trim) value of a variable, or `None` if it is unset or blank.
pub fn read(name: &str) -> Option<OsString> {
    trim(&env::var_os(name)?).map(OsStr::to_owned)
}

/// Whether the program is setuid or has capabilities, and so must not trust its environment.
pub fn is_untrusted() -> bool {
    // On other processors we do not ask Linux, and no CUDA is lost by assuming so.
    crate::host::machine().map_or(cfg!(target_os = "linux"), |machine| machine.is_privileged())
}

/// Removes the spaces, quotes and byte order mark that shells, `.env` files and Windows' `set` leave
/// around a value. `None` if that is all there is.
pub fn trim(value: &OsStr) -> Option<&OsStr> {
    let is_wrapping = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}');
    let trimmed = value.to_str().map_or(value, |text| text.trim_matches(is_wrapping).as_ref());
    (!trimmed.is_empty()).then_some(trimmed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_surrounds_a_value_is_removed() {
        for typed in ["it's on", " it's on\r\n", "\u{feff}\"it's on\" ", "' it's on '"] {
            assert_eq!(trim(typed.as_ref()), Some("it's on".as_ref()));
        }
        for blank in ["", " \r", "\"\""] {
            assert_eq!(trim(blank.as_ref()), None);
        }
    }
}
