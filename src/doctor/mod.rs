//! What this machine has, and whether it works: the report of `cutwater doctor`.
//!
//! ```no_run
//! let report = cutwater::doctor::Report::collect();
//! for part in &report.libraries {
//!     match &part.loaded {
//!         Ok(loaded) => println!("{} {}: {}", part.library, loaded.version(), part.trial),
//!         Err(error) => println!("{error}"),
//!     }
//! }
//! ```

mod limits;
#[cfg(any(feature = "cufft", feature = "curand", feature = "cusolver", feature = "cusparse"))]
mod math_trials;
mod outcome;
mod trials;

use cutwater_loader::{Error, Explanation, Gpu, Library, Loaded};
pub use outcome::Trial;

/// The optional libraries whose features are on.
const FEATURES: &[Library] = &[
    #[cfg(feature = "cufft")]
    Library::Cufft,
    #[cfg(feature = "curand")]
    Library::Curand,
    #[cfg(feature = "cusolver")]
    Library::Cusolver,
    #[cfg(feature = "cusparse")]
    Library::Cusparse,
];

/// The GPUs and the libraries of this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The GPUs that this process can use.
    pub gpus: Vec<Gpu>,
    /// One entry for each library, the driver first.
    pub libraries: Vec<LibraryReport>,
}

/// How one library was found, and whether it works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LibraryReport {
    /// Which library this is about.
    pub library: Library,
    /// The copy in use, or why there is none.
    pub loaded: Result<&'static Loaded, Error>,
    /// Where the search looked, and what it found.
    pub search: Explanation,
    /// What came of giving it a small job.
    pub trial: Trial,
    /// What the copy in use is too old for on these GPUs, in words, each with the version needed.
    pub limits: Vec<String>,
}

impl Report {
    /// Loads each of [`Library::ALL`] and tries it on the first GPU. That can take seconds, so to
    /// choose between a GPU and a CPU path use [`is_available`](cutwater_loader::is_available).
    ///
    /// The optional libraries whose features are on are loaded and tried too.
    pub fn collect() -> Self {
        Self::collect_with(&[])
    }

    /// Like [`collect`](Self::collect), and also loads these of [`Library::OPTIONAL`].
    pub fn collect_with(optional: &[Library]) -> Self {
        let gpus = cutwater_loader::gpus().to_vec();
        let capabilities: Vec<_> = gpus.iter().map(|gpu| gpu.compute_capability).collect();
        let examine = |&library| {
            let loaded = cutwater_loader::load(library);
            let trial = match loaded {
                Ok(_) => trials::run(library),
                Err(_) => Trial::Skipped("it is not loaded".into()),
            };
            let limits = match loaded {
                Ok(loaded) => limits::of(library, loaded.version(), &capabilities),
                Err(_) => Vec::new(),
            };
            let search = cutwater_loader::explain(library);
            LibraryReport { library, loaded, search, trial, limits }
        };
        let is_wanted =
            |library: &&Library| optional.contains(library) || FEATURES.contains(library);
        let optional = Library::OPTIONAL.iter().filter(is_wanted);
        let libraries = Library::ALL.iter().chain(optional).map(examine).collect();
        Self { gpus, libraries }
    }

    /// Whether there is a GPU and no trial failed. Libraries other than the driver may be missing.
    pub fn is_usable(&self) -> bool {
        let has_failed = |part: &LibraryReport| matches!(part.trial, Trial::Failed(_));
        !self.gpus.is_empty() && !self.libraries.iter().any(has_failed)
    }
}
