//! The search for one library on one [`Machine`].
//!
//! `order` and `layouts` say where to look, and `places` finds those folders. `prospects` checks
//! the files in them without running any. `driver`, `toolkit`, `cudnn` and `nccl` then rank the
//! sound ones by the rules of `fit`, and `choice` opens them until one works.

mod choice;
mod cudnn;
mod driver;
mod failure;
mod files;
mod fit;
mod glob;
mod layouts;
mod ld_config;
mod names;
mod nccl;
mod order;
mod places;
mod prospects;
mod system;
#[cfg(test)]
mod tests;
mod toolkit;
mod values;

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    path::PathBuf,
    rc::Rc,
};

pub(crate) use fit::Hardware;
pub(crate) use values::setup_folder;

use crate::{
    Error, Explanation, Library, Version,
    machine::{CudnnBuild, Machine, Opened, Os},
    refusal::Refusal,
};

/// What lasts from one search to the next.
#[derive(Default)]
pub(crate) struct Session {
    /// The program's settings, by the name of the library's override variable.
    paths: HashMap<&'static str, PathBuf>,
    unsearched: HashSet<&'static str>,
    /// What earlier searches opened. Unlike what the program opened, it has no claim to be
    /// chosen, so the result does not depend on which library is used first.
    opened: RefCell<HashSet<PathBuf>>,
    cudnn_builds: RefCell<HashMap<PathBuf, Result<CudnnBuild, Refusal>>>,
}

impl Session {
    pub(crate) fn set_path(&mut self, library: Library, path: PathBuf) {
        self.paths.insert(library.spec().variable, path);
    }

    pub(crate) fn disable_search(&mut self, library: Library) {
        self.unsearched.insert(library.spec().variable);
    }
}

/// An open library, ready for use.
pub(crate) struct Found {
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
    pub(crate) handle: Box<dyn Opened>,
    /// Kept open for the library to find by name.
    companions: Vec<Box<dyn Opened>>,
}

struct Search<'a> {
    machine: &'a dyn Machine,
    session: &'a Session,
    sought: Library,
    /// `None` with no driver, when any version will do.
    hardware: Option<Hardware>,
    /// The libraries that were in the process without any search having opened them.
    programs_own: Vec<files::File>,
    listings: RefCell<HashMap<PathBuf, Rc<[files::File]>>>,
    places: RefCell<HashMap<Library, Rc<places::Places>>>,
    prospects: RefCell<HashMap<Library, Rc<[prospects::Prospect]>>>,
}

impl Search<'_> {
    fn os(&self) -> Os {
        self.machine.platform().os
    }

    fn places(&self, library: Library) -> Rc<places::Places> {
        let mut places = self.places.borrow_mut();
        places.entry(library).or_insert_with(|| Rc::new(self.collect_places(library))).clone()
    }
}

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
        machine,
        session,
        sought: library,
        hardware,
        listings: RefCell::default(),
        places: RefCell::default(),
        prospects: RefCell::default(),
    };
    let choice = match library {
        Library::Driver => search.choose_driver(),
        Library::Cudnn => search.choose_cudnn(),
        Library::Nccl => search.choose_nccl(),
        _ => search.choose_from_toolkit(library, None),
    };
    let opened = machine.in_process().into_iter().filter(|path| !before.contains(path));
    session.opened.borrow_mut().extend(opened);

    let places = search.places(library);
    let explanation = Explanation {
        candidates: choice.candidates,
        folders: places.list.iter().flat_map(|place| place.folders.clone()).collect(),
        notes: places.notes.clone(),
    };
    let result =
        choice.found.ok_or_else(|| search.failure(library, &explanation, &choice.refusals));
    match &result {
        Ok(found) => log::info!("{library} {} is {}", found.version, found.path.display()),
        Err(error) => log::info!("{error}"),
    }
    (result, explanation)
}
