//! `CUTWATER_ALLOCATOR`. Set to `exact`, it turns off rounding, the cache and the pools, so that
//! compute-sanitizer sees every overrun.

use cutwater_loader::environment;

use crate::{Result, error};

pub(crate) fn wants_exact_allocations() -> Result<bool> {
    is_exact(&environment::read("CUTWATER_ALLOCATOR").unwrap_or_default().to_string_lossy())
}

fn is_exact(setting: &str) -> Result<bool> {
    match setting.to_ascii_lowercase().as_str() {
        "" | "cached" => Ok(false),
        "exact" => Ok(true),
        _ => Err(error!(
            InvalidArgument,
            "CUTWATER_ALLOCATOR is {setting:?}; set it to `cached` or `exact`, or unset it"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_works_as_people_type_it() {
        for setting in ["exact", " Exact\r\n", "\"EXACT\""] {
            let trimmed = environment::trim(setting.as_ref()).unwrap();
            assert!(is_exact(&trimmed.to_string_lossy()).unwrap());
        }
        assert!(!is_exact("").unwrap());
        assert!(is_exact("1").unwrap_err().to_string().contains("`exact`"));
    }
}
