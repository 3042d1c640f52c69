//! What this machine has.

use cutwater_loader::{Error, Explanation, Gpu, Library, Loaded};

pub(crate) struct Report {
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) libraries: Vec<LibraryReport>,
}

pub(crate) struct LibraryReport {
    pub(crate) library: Library,
    pub(crate) loaded: Result<&'static Loaded, Error>,
    pub(crate) search: Explanation,
}

impl Report {
    pub(crate) fn collect() -> Self {
        let describe = |&library| LibraryReport {
            library,
            loaded: cutwater_loader::load(library),
            search: cutwater_loader::explain(library),
        };
        let libraries = Library::ALL.iter().map(describe).collect();
        Self { gpus: cutwater_loader::gpus().to_vec(), libraries }
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.gpus.is_empty()
    }
}
