//! The message for a library that was not found, with a remedy that fits the machine.

use std::{fmt::Write, path::Path};

use super::{driver_remedy, order::Origin, state::Search, system, values};
use crate::{
    Error, Explanation, Library, Verdict,
    refusal::Refusal,
    releases::{System, Wheel},
};

/// How many refusals, notes or places a message names. The explanation has them all.
const MOST_LISTED: usize = 16;

impl Search<'_> {
    pub(super) fn failure(
        &self,
        library: Library,
        explanation: &Explanation,
        refusals: &[Refusal],
    ) -> Error {
        if !self.can_exist(library) {
            let cause = format!("{library} does not exist for Windows.");
            return Error::missing(library, cause, "run the program on Linux, or in WSL 2.".into());
        }
        let files = match self.file_names(library) {
            [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
            files => files.concat(),
        };
        let mut cause = match self.demanded(library) {
            Some((origin, path)) => {
                format!(
                    "No usable {library} ({files}) is at {}, named by {origin}.",
                    path.display()
                )
            }
            None => format!("No usable {library} was found ({files})."),
        };
        let refused =
            explanation.candidates.iter().filter_map(|candidate| match &candidate.verdict {
                Verdict::Refused(reason) => {
                    Some(format!("Refused {}: {reason}.", self.with_target(&candidate.path)))
                }
                _ => None,
            });
        let lines = [shorten(refused.collect()), shorten(explanation.notes.clone())].concat();
        for line in lines.into_iter().chain(self.searched(library)) {
            write!(cause, "\n  {line}").ok();
        }
        Error::missing(library, cause, self.remedy(library, refusals))
    }

    /// A path for a message, with its target if it is a link, since the target's name shows the
    /// release.
    fn with_target(&self, path: &Path) -> String {
        match self.machine.real_path(path).filter(|real| real != path) {
            Some(real) => format!("{} (-> {})", path.display(), real.display()),
            None => path.display().to_string(),
        }
    }

    /// Such entries are common and no fault, so only a search that fails notes them.
    pub(super) fn relative_entries(&self, library: Library) -> Option<String> {
        let has_fallbacks = library != Library::Driver
            && self.may_search(library)
            && self.demanded(library).is_none();
        if !has_fallbacks {
            return None;
        }
        let entries = ["PATH", "PYTHONPATH"].into_iter().filter_map(|variable| {
            let paths = values::paths(self.machine, variable);
            let first = paths.iter().find(|path| !self.machine.is_absolute(path))?;
            Some(format!("{} on {variable}", first.display()))
        });
        let entries = entries.collect::<Vec<_>>().join(" and ");
        (!entries.is_empty()).then(|| {
            format!("No Python packages were sought in relative paths, such as {entries}.")
        })
    }

    fn searched(&self, library: Library) -> Option<String> {
        let places = self.places(library);
        let folders = places.list.iter().filter(|place| !place.folders.is_empty());
        let mut roots: Vec<_> = folders
            .map(|place| match place.origin {
                Origin::Variable("PATH") => "the folders on PATH".into(),
                _ => place.root.display().to_string(),
            })
            .collect();
        roots.dedup();
        (!roots.is_empty()).then(|| format!("Searched {}.", shorten(roots).join(", ")))
    }

    fn remedy(&self, library: Library, refusals: &[Refusal]) -> String {
        let variable = library.spec().variable;
        // Libraries that share a variable share its remedy.
        let product = library.product();
        let any = |test: fn(&Refusal) -> bool| refusals.iter().any(test);
        if any(|refusal| matches!(refusal, Refusal::KernelMismatch { .. }))
            && self.demanded(library).is_none()
        {
            return driver_remedy::when_mismatched(self.machine);
        }
        match self.demanded(library) {
            Some((Origin::Code, _)) => {
                return format!("give set_path the absolute path of a working {library}.");
            }
            Some(_) => {
                return format!(
                    "set {variable} to the absolute path of a working {product} or of its folder, \
                     or unset it to let cutwater search."
                );
            }
            None if !self.may_search(library) => {
                return format!(
                    "this program turned the search off, so it has to name its {library} with \
                     set_path."
                );
            }
            None if library == Library::Driver => return driver_remedy::when_missing(self.machine),
            None => {}
        }
        if any(|refusal| matches!(refusal, Refusal::NoZlib(_))) {
            return "put a 64-bit zlibwapi.dll beside cuDNN, or run `cutwater setup` for a cuDNN \
                    that does without it."
                .into();
        }
        if !refusals.is_empty()
            && refusals.iter().all(|refusal| matches!(refusal, Refusal::Shadowed(_)))
        {
            return format!(
                "complete or remove the {library} that this process loaded first, since the \
                 system binds every other copy to it."
            );
        }
        if library == Library::Nccl
            && self.programs_own.iter().any(|file| file.name.is(library.name()))
        {
            return "replace the NCCL that this process loaded first, such as PyTorch's, since \
                    a process can use only one."
                .into();
        }
        if self.machine.is_privileged() {
            return format!("install {library} for the whole system, such as in /usr/local/cuda.");
        }
        let install = self.way_to_install(library);
        let update = if any(|refusal| matches!(refusal, Refusal::NewerThanDriver { .. })) {
            "update the NVIDIA driver; or "
        } else {
            ""
        };
        format!("{update}{install}; or set {variable} to the folder of a copy that you have.")
    }

    fn way_to_install(&self, library: Library) -> String {
        let is_jetson = system::is_jetson(self.machine);
        let is_arm = self.machine.platform().arch == "aarch64";
        let is_for_here = |wheel: &Wheel| {
            let fits = self.hardware.as_ref().is_none_or(|it| wheel.cuda <= it.cuda.major);
            let lacks = |system| wheel.not_for.contains(&system);
            fits && !(is_arm && lacks(System::Arm)) && !(is_jetson && lacks(System::Jetson))
        };
        let has_wheel = library.wheels().iter().any(is_for_here);
        if library == Library::Nccl && !has_wheel {
            "build NCCL from source, since `cutwater setup` has none for this machine".into()
        } else if is_jetson {
            // NVIDIA's aarch64 wheels are for servers.
            "run `sudo apt install nvidia-jetpack`".into()
        } else if !has_wheel {
            format!("install {library} from nvidia.com, since `cutwater setup` has none that fits")
        } else if library.is_optional() {
            format!("run `cutwater setup --with {}`", library.name())
        } else {
            "run `cutwater setup`, which installs NVIDIA's libraries for this user".into()
        }
    }
}

fn shorten(mut items: Vec<String>) -> Vec<String> {
    if items.len() > MOST_LISTED + 1 {
        let more = items.split_off(MOST_LISTED).len();
        items.push(format!("and {more} more (see `cutwater doctor --verbose`)"));
    }
    items
}
