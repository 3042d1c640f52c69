//! Chooses and starts the driver. One that has been started can never be closed, so the choice
//! comes first.

use std::{cell::LazyCell, path::PathBuf};

use super::{
    choice::{Choice, Drawback},
    driver_remedy::{COMPAT_NOT_SUPPORTED_ON_DEVICE, STUB_LIBRARY, SYSTEM_DRIVER_MISMATCH},
    findings::{Family, Prospect},
    names,
    order::{self, Origin},
    shim,
    state::{Found, Search},
    system,
};
use crate::{Library, machine::Opened, refusal::Refusal, releases::DRIVER_COMPILERS};

/// The release in a driver's file name. Jetson's and WSL's have none.
fn release(family: &Family) -> Option<&[u32]> {
    Some(&family.main.release[..]).filter(|numbers| numbers.first().is_some_and(|&first| first > 1))
}

impl Search<'_> {
    pub(super) fn choose_driver(&self) -> Choice {
        let module = system::kernel_module(self.machine);
        let module_release = module.as_deref().and_then(names::dotted);
        let shim = LazyCell::new(|| self.rehearse_shim());
        let shims_status = |family: &Family| {
            shim.as_ref().filter(|(real, _)| *real == family.main.real).map(|&(_, status)| status)
        };
        let is_shim = |family: &Family| shims_status(family) == Some(0);
        let drawback = |prospect: &Prospect, family: &Family| {
            let origin = prospect.place.origin;
            let is_on_path = origin == Origin::Variable(order::LD_LIBRARY_PATH);
            Ok(match (release(family), module_release.as_deref()) {
                _ if origin.is_binding() || is_shim(family) => None,
                _ if matches!(*shim, Some((_, 0))) => Some(Drawback::BehindShim),
                _ if origin == order::WSL_MOUNT => None,
                (_, None) => None,
                _ if shims_status(family).is_some() => {
                    shims_status(family).map(Drawback::FailedShim)
                }
                (None, Some(_)) => Some(Drawback::UnknownRelease),
                // A driver that is newer than the kernel module is accepted if the user put it on
                // the search path: it is taken for a compatibility driver.
                (Some(own), Some(module)) if own == module || (own > module && is_on_path) => None,
                (Some(_), Some(_)) => Some(Drawback::OtherRelease),
            })
        };
        let open = |prospect: &Prospect, family: &Family| {
            let is_certain = matches!(prospect.place.origin, Origin::InProcess | order::WSL_MOUNT)
                || release(family).is_some_and(|own| Some(own) == module_release.as_deref())
                || (!prospect.place.origin.is_binding() && is_shim(family));
            self.start_driver(prospect, family, is_certain, module.as_deref())
        };
        self.choose(Library::Driver, drawback, open)
    }

    /// The real path of a shim that is first on the library path and has a rival, and the status of
    /// its `cuInit` in a child process. From outside, a stale driver or a stub looks like a shim.
    fn rehearse_shim(&self) -> Option<(PathBuf, i32)> {
        let prospects = self.prospects(Library::Driver);
        let usable: Vec<_> = prospects.iter().flat_map(|prospect| &prospect.family).collect();
        let shim = shim::first_on_path(self.machine, &usable).filter(|_| usable.len() > 1)?;
        // WSL's own driver has no release in its name either.
        let is_wsls = |prospect: &Prospect| {
            prospect.place.origin == order::WSL_MOUNT
                && prospect.family.as_ref().is_ok_and(|family| family.main.real == shim.main.real)
        };
        if prospects.iter().any(is_wsls) {
            return None;
        }
        let status = self.open_driver(shim).ok()?.handle.rehearse_init()?;
        Some((shim.main.real.clone(), status))
    }

    fn open_driver(&self, family: &Family) -> Result<Found, Refusal> {
        let linked = family.companions.iter().map(|file| self.open_companion(file));
        self.open_main(Library::Driver, family, linked.collect::<Result<_, _>>()?)
    }

    fn start_driver(
        &self,
        prospect: &Prospect,
        family: &Family,
        is_certain: bool,
        module: Option<&str>,
    ) -> Result<Found, Refusal> {
        self.check_no_other_driver(prospect, family)?;
        let mut found = self.open_driver(family)?;
        // Other failures, such as finding no GPU, are the machine's and not this file's.
        let check = |status| match status {
            STUB_LIBRARY => Err(Refusal::Stub),
            SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED_ON_DEVICE => {
                let module = module.map(|release| format!(" ({release})")).unwrap_or_default();
                Err(Refusal::KernelMismatch { status, module })
            }
            _ => Ok(()),
        };
        let usable = self
            .prospects(Library::Driver)
            .iter()
            .filter(|prospect| prospect.family.is_ok())
            .count();
        if !is_certain && usable > 1 {
            found.handle.rehearse_init().map_or(Ok(()), check)?;
        }
        if let Err(refusal) = check(found.handle.init_driver()?) {
            // Starting may have left threads and exit handlers that run its code.
            std::mem::forget(found);
            return Err(refusal);
        }
        found.companions.extend(self.open_compilers(prospect, family));
        Ok(found)
    }

    /// Refuses an override if another driver is in the process already, since cuBLAS and cuDNN
    /// would go on using that first one.
    fn check_no_other_driver(&self, prospect: &Prospect, family: &Family) -> Result<(), Refusal> {
        let is_demanded = matches!(prospect.place.origin, Origin::Code | Origin::Override(_));
        match self.check_unshadowed(family) {
            Err(Refusal::Shadowed(other)) if is_demanded => {
                match self.machine.open(&other).and_then(|opened| opened.version(Library::Driver)) {
                    Ok(_) => Err(Refusal::Shadowed(other)),
                    Err(_) => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// The driver opens its PTX compiler by name, which fails in a folder that the system does not
    /// search. Most programs can do without it, so one that will not open is left out.
    fn open_compilers(&self, prospect: &Prospect, family: &Family) -> Vec<Box<dyn Opened>> {
        let is_unlisted = matches!(
            prospect.place.origin,
            Origin::Code | Origin::Override(_) | order::DRIVER_FOLDERS
        );
        let Some(folder) = family.main.real.parent().filter(|_| is_unlisted) else {
            return Vec::new();
        };
        let files = self.libraries_in(folder);
        let open = |stem: &&str| {
            let copies = files.iter().filter(|file| file.name.is(stem));
            let mut copies = copies.filter_map(|file| self.check(file).ok());
            let of_other_release =
                |numbers: &[u32]| release(family).is_some_and(|own| own != numbers);
            let copy = copies.find(|copy| {
                let on_disk = names::Name::of(self.os(), &copy.real).map(|name| name.numbers);
                !on_disk.is_some_and(|numbers| numbers.len() > 1 && of_other_release(&numbers))
            })?;
            self.machine.open(&copy.path).ok()
        };
        DRIVER_COMPILERS.iter().filter_map(open).collect()
    }
}
