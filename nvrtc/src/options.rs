//! NVRTC's options, as far as they concern the search for headers and the cache.

use cutwater_core::{Result, error};

use crate::{Target, headers::Folders};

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

/// Everything that NVRTC is given.
pub(crate) struct Options(pub(crate) Vec<String>);

impl Options {
    pub(crate) fn new(given: &[String], target: Target, folders: &Folders) -> Result<Self> {
        let given = given.iter().map(|option| option.trim()).filter(|option| !option.is_empty());
        let mut options = Self(given.map(String::from).collect());
        for (names, remedy) in REFUSED {
            if let Some(option) = options.find(names) {
                return Err(error!(InvalidArgument, "{remedy} instead of the option `{option}`"));
            }
        }
        if let Some(option) = options.0.iter().find(|option| option.contains(['\n', '\r'])) {
            return Err(error!(
                InvalidArgument,
                "the option {option:?} has a line break; give each option by itself, on one line"
            ));
        }
        // NVRTC 11 defaults to an older language than 12 and 13 do.
        if options.find(&["std"]).is_none() {
            options.0.push("-std=c++17".into());
        }
        options.0.push(format!("-arch={target}"));
        options.0.extend(folders.all().map(|folder| format!("--include-path={folder}")));
        Ok(options)
    }

    fn find(&self, names: &[&str]) -> Option<&String> {
        self.0.iter().find(|option| names.contains(&name_of(option)))
    }

    pub(crate) fn allow_caching(&self) -> bool {
        let tells_time = |it: &String| it.contains("__DATE__") || it.contains("__TIME__");
        self.find(TOUCH_FILES).is_none() && !self.0.iter().any(tells_time)
    }

    pub(crate) fn record_paths(&self) -> bool {
        self.find(RECORD_PATHS).is_some()
    }
}

fn name_of(option: &str) -> &str {
    // Its value may follow with nothing between.
    if option.starts_with("-I") {
        return "I";
    }
    option.trim_start_matches('-').split(['=', ' ', '\t']).next().unwrap_or_default()
}
