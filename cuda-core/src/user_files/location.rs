//! Chooses the cache's folder.

use std::{ffi::OsString, path::PathBuf};

use cutwater_loader::environment;

use super::private;
use crate::{Result, error};

const VARIABLE: &str = "CUTWATER_CACHE";

/// `None` if the cache is off, or the user has no home.
pub fn folder() -> Result<Option<PathBuf>> {
    if environment::is_untrusted() { Ok(None) } else { from_environment(environment::read) }
}

fn from_environment(variable: impl Fn(&str) -> Option<OsString>) -> Result<Option<PathBuf>> {
    let setting = |name| variable(name).map(PathBuf::from);
    let absolute = |name| setting(name).filter(|path| path.is_absolute());
    let home = || absolute("HOME").or_else(|| absolute("USERPROFILE"));

    let Some(chosen) = setting(VARIABLE) else {
        let caches = match cfg!(windows) {
            true => absolute("LOCALAPPDATA"),
            false => absolute("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache"))),
        };
        return Ok(caches
            .filter(|folder| !private::is_anothers(folder))
            .map(|folder| folder.join("cutwater")));
    };
    if ["off", "0", "false", "no"].iter().any(|word| chosen.as_os_str().eq_ignore_ascii_case(word))
    {
        return Ok(None);
    }
    // A shell leaves `~` alone inside quotes.
    let in_home = chosen.strip_prefix("~").ok().and_then(|rest| Some(home()?.join(rest)));
    match in_home.unwrap_or(chosen) {
        folder if folder.is_absolute() => Ok(Some(folder)),
        other => Err(error!(
            InvalidArgument,
            "{VARIABLE} is {other:?}; set it to the absolute path of a folder, or to `off`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)]) -> Result<Option<PathBuf>> {
        from_environment(|name| {
            let (_, value) = variables.iter().find(|variable| variable.0 == name)?;
            environment::trim(value.as_ref()).map(Into::into)
        })
    }

    #[test]
    fn the_default_is_in_the_users_cache_folder() {
        let folder = tempfile::tempdir().unwrap();
        let (home, text) = (folder.path(), folder.path().to_str().unwrap());
        let caches = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" };
        assert_eq!(
            chosen(&[(caches, text), (VARIABLE, " ")]).unwrap(),
            Some(home.join("cutwater"))
        );
        let in_home = cfg!(unix).then(|| home.join(".cache/cutwater"));
        assert_eq!(chosen(&[("HOME", text), (caches, "relative")]).unwrap(), in_home);
        assert_eq!(chosen(&[]).unwrap(), None);
    }

    #[test]
    fn the_variable_is_read_as_people_type_it() {
        let home = std::env::temp_dir();
        let with = |value: &str| chosen(&[("HOME", home.to_str().unwrap()), (VARIABLE, value)]);
        let folder = home.join("my cache");
        for value in [&format!("\u{feff}\"{}/\" \r", folder.display()), "~/my cache"] {
            assert_eq!(with(value).unwrap().as_ref(), Some(&folder));
        }
        for value in ["off", "'OFF'\r", "0"] {
            assert_eq!(with(value).unwrap(), None);
        }
        assert!(with("cache").unwrap_err().to_string().contains("absolute path"));
    }
}
