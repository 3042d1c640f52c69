//! Runs the search on a layout as a process would, and checks what it leaves behind.

use std::collections::HashMap;

use super::{
    described::{Described, slashed},
    layout::{Expected, File, Kind, Layout},
};
use crate::{
    Error, Explanation, Gpu, Library, Verdict,
    search::{Found, Hardware, Session, find, when_not_started},
};

pub(super) const TOOLKIT: &[Library] = &[Library::Nvrtc, Library::Cublas, Library::CublasLt];
pub(super) const ALL_FOUR: &[Library] =
    &[Library::Nvrtc, Library::Cublas, Library::CublasLt, Library::Cudnn];

pub(super) struct Outcome {
    layout: Layout,
    pub(super) machine: Described,
    results: HashMap<Library, (Result<Found, Error>, Explanation)>,
}

impl Layout {
    pub(super) fn run(&self) -> Outcome {
        self.run_in_order(Library::ALL)
    }

    pub(super) fn run_in_order(&self, order: &[Library]) -> Outcome {
        self.run_with(&Session::default(), order)
    }

    pub(super) fn run_with(&self, session: &Session, order: &[Library]) -> Outcome {
        let machine = Described::new(self);
        let driver = find(&machine, session, None, Library::Driver);
        let gpu = |&(major, minor)| Gpu {
            name: String::new(),
            compute_capability: crate::ComputeCapability::new(major, minor),
            total_memory: 0,
        };
        let gpus: Vec<_> = self.gpus.as_deref().unwrap_or(&[(8, 0)]).iter().map(gpu).collect();
        let hardware = driver.0.as_ref().ok().map(|driver| Hardware::new(driver.version, &gpus));
        let mut results = HashMap::from([(Library::Driver, driver)]);
        for &library in order {
            results
                .entry(library)
                .or_insert_with(|| find(&machine, session, hardware.clone(), library));
        }
        let outcome = Outcome { layout: self.clone(), machine, results };
        outcome.assert_coherent();
        outcome
    }
}

impl Outcome {
    fn loaded(&self, library: Library) -> Result<&File, &Error> {
        self.results[&library].0.as_ref().map(|found| self.machine.file(&found.path).unwrap())
    }

    pub(super) fn explanation(&self, library: Library) -> &Explanation {
        &self.results[&library].1
    }

    /// What must hold on any machine: whatever a loaded library asks for by name, at once or
    /// later, is already open, and is of its own release if it is of its own family.
    fn assert_coherent(&self) {
        let (name, mapped) = (&self.layout.name, self.machine.mapped());
        for (&library, (result, explanation)) in &self.results {
            let chosen = explanation.chosen().map(|candidate| &candidate.path);
            assert_eq!(chosen, result.as_ref().ok().map(|found| &found.path), "{name}");
            let Ok(file) = self.loaded(library) else { continue };
            assert_eq!((file.kind, file.lib.as_str()), (Kind::Lib, library.name()), "{name}");
            for wanted in file.needs.iter().chain(&file.opens) {
                let bound = mapped.iter().find(|file| file.soname.eq_ignore_ascii_case(wanted));
                let bound = bound.unwrap_or_else(|| panic!("{name}: {library} lacks {wanted}"));
                assert_eq!(bound.kind, Kind::Lib, "{name}: {}", bound.path);
                if wanted.contains(library.name()) {
                    assert_eq!(
                        (&bound.version, &bound.cuda),
                        (&file.version, &file.cuda),
                        "{name}"
                    );
                }
            }
        }
    }

    /// Checks the expectations that came with a fixture.
    pub(super) fn assert_as_expected(&self) {
        let Layout { name, expect, advice, also_ok, never_load, .. } = &self.layout;
        let mapped = self.machine.mapped();
        assert!(!mapped.iter().any(|file| never_load.contains(&file.path)), "{name}: {mapped:#?}");
        if !advice.is_empty() {
            self.advises(&advice.iter().map(String::as_str).collect::<Vec<_>>());
        }
        for (lib, expected) in expect {
            let library = Library::ALL.iter().copied().find(|library| library.name() == lib);
            match expected {
                Expected::Error { error } => {
                    self.fails(
                        library.unwrap(),
                        &error.iter().map(String::as_str).collect::<Vec<_>>(),
                    );
                }
                Expected::Path(path) => {
                    let copies: Vec<_> = mapped
                        .iter()
                        .filter(|file| file.lib == *lib)
                        .map(|file| &file.path)
                        .collect();
                    let is_equal = |copy| also_ok.get(lib).is_some_and(|all| all.contains(copy));
                    let is_right = matches!(copies[..], [copy] if copy == path || is_equal(copy));
                    assert!(is_right, "{name}: {lib} should be {path}, not {copies:?}");
                    if let Some(library) = library {
                        self.takes(&[library], copies[0]);
                    }
                }
            }
        }
    }

    /// Each of `libraries` is a real file whose path starts with `prefix`.
    #[track_caller]
    pub(super) fn takes(&self, libraries: &[Library], prefix: &str) -> &Self {
        for &library in libraries {
            let path = self.loaded(library).map(|file| slashed(&file.path));
            let is_right = path.as_ref().is_ok_and(|path| path.starts_with(&slashed(prefix)));
            assert!(is_right, "{}: {library} should be in {prefix}: {path:?}", self.layout.name);
        }
        self
    }

    #[track_caller]
    pub(super) fn fails(&self, library: Library, words: &[&str]) -> &Self {
        let error = self.loaded(library).expect_err(&self.layout.name).to_string();
        for word in words {
            let has_word = slashed(&error).to_lowercase().contains(&word.to_lowercase());
            assert!(has_word, "{}: {word:?} is not in: {error}", self.layout.name);
        }
        self
    }

    /// The driver loads, and the remedy for the status with which it starts has these `words`.
    #[track_caller]
    pub(super) fn advises(&self, words: &[&str]) -> &Self {
        let status = self.loaded(Library::Driver).unwrap().init_error;
        let remedy = slashed(when_not_started(&self.machine, status));
        for word in words {
            assert!(remedy.contains(word), "{}: {word:?} is not in: {remedy}", self.layout.name);
        }
        self
    }

    /// Neither the driver's error nor the remedy for its status has any of these `words`.
    #[track_caller]
    pub(super) fn does_not_advise(&self, words: &[&str]) -> &Self {
        let remedy = match self.loaded(Library::Driver) {
            Ok(driver) => when_not_started(&self.machine, driver.init_error),
            Err(error) => error.to_string(),
        };
        assert!(
            !words.iter().any(|word| remedy.contains(word)),
            "one of {words:?} is in: {remedy}"
        );
        self
    }

    /// The record has a copy under `prefix` that lost for a reason with these `words`.
    #[track_caller]
    pub(super) fn passes_over(&self, library: Library, prefix: &str, words: &str) -> &Self {
        let candidates = &self.explanation(library).candidates;
        let is_recorded = candidates.iter().any(|candidate| {
            let has_reason = candidate.verdict != Verdict::Chosen
                && slashed(candidate.verdict.to_string()).contains(words);
            slashed(&candidate.path).starts_with(prefix) && has_reason
        });
        assert!(is_recorded, "no {prefix} with {words:?} in {candidates:#?}");
        self
    }

    #[track_caller]
    pub(super) fn holds_one_copy_of_each(&self) -> &Self {
        let mapped = self.machine.mapped();
        for library in Library::EVERY {
            let copies: Vec<_> = mapped.iter().filter(|file| file.lib == library.name()).collect();
            assert!(copies.len() <= 1, "{copies:#?}");
        }
        self
    }
}
