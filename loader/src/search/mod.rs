//! The search for one library on one [`Machine`].
//!
//! A *place* is a group of folders that belong together, such as one toolkit. A *prospect* is a
//! file there that is named like the library. Its *companions* are the other files that it needs,
//! and with them it forms a *family*. A *refusal* rules a prospect out, while a *drawback* only
//! moves it behind the others.
//!
//! `order` and `layouts` say where to look, and `places` finds those folders, with `modules` and
//! `python` for the fallbacks. `prospects` checks the files in them without running any. `driver`,
//! `toolkit`, `by_version`, `cudnn` and `nccl` then rank the sound ones by the rules of `fit`, and
//! `choice` opens them until one works, after any `helpers`. `findings` and `state` have the
//! types that these steps share.

mod asdf;
mod by_version;
mod choice;
mod cluster_remedy;
mod collector;
mod container_remedy;
mod cudnn;
mod driver;
mod driver_remedy;
mod failure;
mod files;
mod findings;
mod fit;
mod glob;
mod helpers;
mod layouts;
mod ld_config;
mod modules;
mod names;
mod nccl;
mod order;
mod places;
mod prospects;
mod pyenv;
mod python;
mod roots;
mod shim;
mod state;
mod system;
#[cfg(test)]
mod tests;
mod toolkit;
mod values;

pub(crate) use driver_remedy::when_not_started;
use order::Reach;
pub(crate) use roots::install_roots;
use state::Search;
pub(crate) use state::{Found, Hardware, Session};
pub(crate) use values::setup_folder;

use crate::{Error, Explanation, Library, machine::Machine};

/// Finds and opens the best copy of `library`.
pub(crate) fn find(
    machine: &dyn Machine,
    session: &Session,
    hardware: Option<Hardware>,
    library: Library,
) -> (Result<Found, Error>, Explanation) {
    let before = machine.in_process();
    let programs_own = before.iter().filter(|path| !session.opened.borrow().contains(*path));
    let search = Search {
        programs_own: files::named(machine.platform().os, programs_own.cloned()),
        hardware,
        ..Search::new(machine, session, library)
    };
    let mut choice = search.choose_for(library, None);
    if choice.found.is_none() && library != Library::Driver {
        search.reach.set(Reach::Fallbacks);
        choice = search.choose_for(library, None);
    }
    let opened = machine.in_process().into_iter().filter(|path| !before.contains(path));
    session.opened.borrow_mut().extend(opened);

    let places = search.places(library);
    let mut explanation = Explanation {
        candidates: choice.candidates,
        folders: places.list.iter().flat_map(|place| place.folders.clone()).collect(),
        notes: places.notes.clone(),
    };
    if choice.found.is_none() {
        explanation.notes.extend(search.relative_entries(library));
    }
    let result =
        choice.found.ok_or_else(|| search.failure(library, &explanation, &choice.refusals));
    match &result {
        Ok(found) => log::info!("{library} {} is {}", found.version, found.path.display()),
        Err(error) => log::info!("{error}"),
    }
    (result, explanation)
}
