//! NVRTC's options, as far as they concern the search for headers and the cache.

use cutwater_core::{Result, error};
use cutwater_loader::Version;

use crate::{
    Target, compiler,
    dialect::{Dialect, Fallbacks},
    headers::{self, Folders, Sources},
};

/// Options whose job is done another way, by their names without dashes.
const REFUSED: &[(&[&str], &str)] = &[
    (&["arch", "gpu-architecture"], "pass a `Target` to `compile` (or `--arch` to the command)"),
    (&["I", "include-path"], "use `Program::include_folder` (or the command's own `-I`)"),
    (&["include", "pre-include"], "write an #include at the top of the source"),
    (&["no-source-include"], "write #include <...>, which never looks beside the source,"),
];

/// These read or write files that the cache knows nothing of.
const TOUCH_FILES: &[&str] = &[
    "pch",
    "create-pch",
    "use-pch",
    "time",
    "fdevice-time-trace",
    "use-bundled-headers",
    "Xcudafe",
];

/// These put the current folder into the output.
const RECORD_PATHS: &[&str] = &["G", "device-debug", "lineinfo", "generate-line-info"];

/// With these, the output is linked with other code later.
const RELOCATABLE: &[&str] =
    &["dc", "device-c", "rdc", "relocatable-device-code", "ewp", "extensible-whole-program"];

/// Without these, `#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__` compares 0 with 0, and holds.
const BYTE_ORDER: &[(&str, &str)] = &[
    ("__ORDER_LITTLE_ENDIAN__", "1234"),
    ("__ORDER_BIG_ENDIAN__", "4321"),
    ("__ORDER_PDP_ENDIAN__", "3412"),
    ("__BYTE_ORDER__", "__ORDER_LITTLE_ENDIAN__"),
];

/// What NVRTC is given in every attempt.
pub(crate) struct Options {
    pub(crate) list: Vec<String>,
    /// How many of them, from the first, the caller gave.
    given: usize,
}

impl Options {
    pub(crate) fn new(given: &[String], target: Target, folders: &Folders) -> Result<Self> {
        let given = given.iter().map(|option| option.trim()).filter(|option| !option.is_empty());
        let list: Vec<_> = given.map(String::from).collect();
        let mut options = Self { given: list.len(), list };
        for (names, remedy) in REFUSED {
            if let Some(option) = options.find(names) {
                return Err(error!(InvalidArgument, "{remedy} instead of the option `{option}`"));
            }
        }
        if let Some(option) = options.list.iter().find(|option| option.contains(['\n', '\r'])) {
            return Err(error!(
                InvalidArgument,
                "the option {option:?} has a line break; give each option by itself, on one line"
            ));
        }
        for (name, value) in BYTE_ORDER {
            if !options.given().iter().any(|it| macro_of(it) == Some(name)) {
                options.list.push(format!("-D{name}={value}"));
            }
        }
        options.list.push(format!("-arch={target}"));
        options.list.extend(folders.all().map(include_path));
        Ok(options)
    }

    pub(crate) fn for_attempt(
        &self,
        dialect: Dialect,
        fallbacks: &Fallbacks,
        sources: &Sources,
        folders: &Folders,
    ) -> Result<Vec<String>> {
        let mut list = self.list.clone();
        // NVRTC 11 defaults to an older language than 12 and 13 do.
        if !self.name_a_standard() {
            list.push(if fallbacks.is_cpp20 { "-std=c++20" } else { "-std=c++17" }.into());
        }
        list.extend(folders.borrowed().iter().map(String::as_str).map(include_path));
        if dialect != Dialect::Nvrtc {
            list.push(format!("--pre-include={}", headers::PRELUDE));
            // NVRTC 11 refuses an option that is given twice.
            if self.find(&["default-device", "device-as-default-execution-space"]).is_none() {
                list.push("-default-device".into());
            }
            let has_int128 = cfg!(unix) && compiler::version()? >= Version::new(11, 5, 0);
            if has_int128
                && sources.vocabulary.has_128_bit_integers
                && self.find(&["device-int128"]).is_none()
            {
                list.push("-device-int128".into());
            }
        }
        Ok(list)
    }

    pub(crate) fn given(&self) -> &[String] {
        &self.list[..self.given]
    }

    pub(crate) fn name_a_standard(&self) -> bool {
        self.find(&["std"]).is_some()
    }

    pub(crate) fn allow_undefined_functions(&self) -> bool {
        self.find(RELOCATABLE).is_some_and(|option| !option.ends_with("false"))
    }

    fn find(&self, names: &[&str]) -> Option<&String> {
        self.list.iter().find(|option| names.contains(&name_of(option)))
    }

    pub(crate) fn allow_caching(&self) -> bool {
        let tells_time = |it: &String| it.contains("__DATE__") || it.contains("__TIME__");
        self.find(TOUCH_FILES).is_none() && !self.list.iter().any(tells_time)
    }

    pub(crate) fn record_paths(&self) -> bool {
        self.find(RECORD_PATHS).is_some()
    }
}

fn include_path(folder: &str) -> String {
    format!("--include-path={folder}")
}

/// The macro that `option` defines or undefines.
fn macro_of(option: &str) -> Option<&str> {
    let starts = ["-D", "-U", "--define-macro", "--undefine-macro"];
    let rest = starts.iter().find_map(|start| option.strip_prefix(start))?;
    rest.trim_start_matches(['=', ' ']).split('=').next()
}

fn name_of(option: &str) -> &str {
    // Its value may follow with nothing between.
    if option.starts_with("-I") {
        return "I";
    }
    option.trim_start_matches('-').split(['=', ' ', '\t']).next().unwrap_or_default()
}
