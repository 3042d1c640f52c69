//! Tries the copies of a library, best first, and keeps the record.

use super::{
    findings::{Checked, Family, Place, Prospect},
    order::Reach,
    state::{Found, Search},
};
use crate::{Candidate, Library, Verdict, machine::Opened, refusal::Refusal, releases::BuiltFor};

/// Why a usable copy waits until those without a drawback have failed. The least serious is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Drawback {
    #[error("the other libraries are for CUDA {0}")]
    OtherMajor(u32),
    #[error("it is older than the GPU, though not than others of its generation")]
    OlderThanModel,
    #[error("it does not support every GPU of this machine")]
    DropsAGpu,
    #[error("it is older than the GPU")]
    OlderThanGpu,
    #[error("its file does not say which CUDA it was built for")]
    UnknownCuda,
    #[error("no cuBLAS of its release is beside it")]
    Stray,
    #[error("its cuInit gave error {0} in a child process")]
    FailedShim(i32),
    #[error("its name does not show that it matches the kernel module")]
    UnknownRelease,
    #[error("its release is not the kernel module's")]
    OtherRelease,
    #[error("a stand-in for the driver is first on LD_LIBRARY_PATH")]
    BehindShim,
}

pub(super) struct Choice {
    pub(super) found: Option<Found>,
    pub(super) candidates: Vec<Candidate>,
    pub(super) refusals: Vec<Refusal>,
}

impl Search<'_> {
    /// Chooses `library` by the step that can tell which CUDA a copy is for. With `major`, which is
    /// given only for a helper, a copy for another CUDA major will not do.
    pub(super) fn choose_for(&self, library: Library, major: Option<u32>) -> Choice {
        match library.spec().built_for {
            BuiltFor::Any => self.choose_driver(),
            BuiltFor::OwnMajor => self.choose_from_toolkit(library, major),
            BuiltFor::Since(firsts) => self.choose_by_version(library, firsts, major),
            BuiltFor::Answer => self.choose_cudnn(),
            BuiltFor::Banner => self.choose_nccl(),
        }
    }

    /// Opens the first copy that works, trying those with no drawback first, and records a verdict
    /// on each. Once one works, `drawback` is not called for the rest. The fallbacks' copies come
    /// after all others, whatever the drawbacks.
    pub(super) fn choose(
        &self,
        library: Library,
        drawback: impl Fn(&Prospect, &Family) -> Result<Option<Drawback>, Refusal>,
        open: impl Fn(&Prospect, &Family) -> Result<Found, Refusal>,
    ) -> Choice {
        let prospects = self.prospects(library);
        let mut refusals: Vec<_> =
            prospects.iter().map(|prospect| prospect.family.as_ref().err().cloned()).collect();
        let mut drawbacks = vec![None; prospects.len()];
        let mut chosen = None;
        let mut waiting: Vec<_> = (0..prospects.len()).collect();
        while chosen.is_none()
            && let Some(next) = (0..waiting.len()).min_by_key(|&position| {
                (prospects[waiting[position]].place.reach, drawbacks[waiting[position]])
            })
        {
            let index = waiting[next];
            let prospect = &prospects[index];
            if let Ok(family) = &prospect.family {
                let attempt = match drawback(prospect, family) {
                    Ok(Some(drawback)) if drawbacks[index].replace(drawback).is_none() => continue,
                    Ok(_) => open(prospect, family),
                    Err(refusal) => Err(refusal),
                };
                match attempt {
                    Ok(found) => {
                        if prospect.place.reach != Reach::Main {
                            let files = family.companions.iter().chain([&family.main]);
                            let paths = files.map(|file| file.path.clone());
                            self.session.from_fallbacks.borrow_mut().extend(paths);
                        }
                        chosen = Some((index, found));
                    }
                    Err(refusal) => refusals[index] = Some(refusal),
                }
            }
            waiting.remove(next);
        }

        let record = |(index, prospect): (usize, &Prospect)| {
            let verdict = match (&refusals[index], drawbacks[index]) {
                _ if chosen.as_ref().is_some_and(|(winner, _)| *winner == index) => Verdict::Chosen,
                (Some(refusal), _) => Verdict::Refused(refusal.to_string()),
                (None, Some(drawback)) => Verdict::Outranked(drawback.to_string()),
                (None, None) => Verdict::Outranked("it comes later in the search order".into()),
            };
            let Place { origin, variable, .. } = &prospect.place;
            let source = variable.clone().unwrap_or_else(|| origin.to_string());
            log::debug!("{library}: {} (from {source}): {verdict}", prospect.path.display());
            Candidate { path: prospect.path.clone(), source, verdict }
        };
        let candidates = prospects.iter().enumerate().map(record).collect();
        let refusals = refusals.into_iter().flatten().collect();
        Choice { found: chosen.map(|(_, found)| found), candidates, refusals }
    }

    /// Refuses a family if another file with the name of one of its members is in the process
    /// already. The system binds by name to the first library that has that name, wherever it came
    /// from.
    pub(super) fn check_unshadowed(&self, family: &Family) -> Result<(), Refusal> {
        let loaded = self.in_process();
        for file in family.companions.iter().chain([&family.main]) {
            let namesakes = loaded.iter().filter(|other| other.name.stem == file.name.stem);
            let namesakes: Vec<_> = namesakes
                .map(|other| self.accept_loaded(other))
                .filter(|other| other.name.major() == file.name.major())
                .collect();
            if let Some(first) = namesakes.first()
                && !namesakes.iter().any(|other| other.real == file.real)
            {
                return Err(Refusal::Shadowed(first.path.clone()));
            }
        }
        Ok(())
    }

    pub(super) fn open_companion(&self, file: &Checked) -> Result<Box<dyn Opened>, Refusal> {
        self.machine.open(&file.path).map_err(|fault| file.blame(fault))
    }

    /// Opens the library itself, after the `companions` that have to stay open with it.
    pub(super) fn open_main(
        &self,
        library: Library,
        family: &Family,
        companions: Vec<Box<dyn Opened>>,
    ) -> Result<Found, Refusal> {
        let handle = self.machine.open(&family.main.path)?;
        let version = handle.version(library)?;
        if !library.spec().majors.contains(&version.major) {
            return Err(Refusal::Unsupported(version.major));
        }
        Ok(Found { path: family.main.path.clone(), version, handle, companions })
    }
}

impl Checked {
    /// Turns this companion's fault into a refusal of the library that needs it.
    pub(super) fn blame(&self, fault: Refusal) -> Refusal {
        Refusal::Companion(self.path.clone(), Box::new(fault))
    }
}
