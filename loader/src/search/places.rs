//! Turns the search order into the folders that exist on this machine.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    collector::Collector,
    findings::{File, Places},
    glob, layouts, ld_config, modules,
    names::Name,
    order::{self, Origin, Reach, Step},
    python, shim,
    state::Search,
    system, values,
};
use crate::{Library, catalog::Companions, machine::Os};

impl Search<'_> {
    pub(super) fn places(&self, library: Library) -> Rc<Places> {
        let key = (library, self.reach.get());
        if let Some(places) = self.places.borrow().get(&key) {
            return places.clone();
        }
        let main = || self.reaching(Reach::Main, || self.places(library));
        let places = match (key.1, self.demanded(library)) {
            (Reach::Main, demanded) => Rc::new(self.collect_places(library, demanded)),
            (_, Some(_)) => main(),
            (_, None) => Rc::new(self.add_fallbacks(library, Places::clone(&main()))),
        };
        self.places.borrow_mut().insert(key, places.clone());
        places
    }

    /// All the places that could be searched if no path were demanded.
    pub(super) fn undemanded_places(&self, library: Library) -> Places {
        self.add_fallbacks(library, self.collect_places(library, None))
    }

    /// The path that the program or the user demands for `library`.
    pub(super) fn demanded(&self, library: Library) -> Option<(Origin, PathBuf)> {
        let variable = library.spec().variable;
        if let Some(path) = self.session.paths.get(variable) {
            return Some((Origin::Code, path.clone()));
        }
        let value = values::var(self.machine, variable).filter(|_| self.may_search(library))?;
        Some((Origin::Override(variable), values::path(self.machine, &value)))
    }

    pub(super) fn may_search(&self, library: Library) -> bool {
        !self.session.unsearched.contains(library.spec().variable)
    }

    fn collect_places(&self, library: Library, demanded: Option<(Origin, PathBuf)>) -> Places {
        if !self.can_exist(library) {
            return Places::default();
        }
        let mut collector = Collector {
            search: self,
            library,
            rank: (0, 0),
            reach: Reach::Main,
            places: Places::default(),
        };
        if let Some((origin, path)) = demanded {
            collector.add_demanded(origin, &path);
            return collector.places;
        }
        collector.rank = (1, 0);
        collector.add_in_process();
        if self.may_search(library) {
            for (index, step) in order::steps(self.os(), library).enumerate() {
                collector.rank = (index + 2, 0);
                collector.add_step(step);
            }
        }
        if self.machine.is_privileged() {
            let note = "The environment is ignored, because this program is setuid or has \
                        capabilities.";
            collector.places.notes.push(note.into());
        }
        collector.places
    }

    fn add_fallbacks(&self, library: Library, places: Places) -> Places {
        if !self.can_exist(library) || !self.may_search(library) {
            return places;
        }
        let mut collector =
            Collector { search: self, library, reach: Reach::Fallbacks, rank: (0, 0), places };
        let first = order::steps(self.os(), library).count() + 2;
        for (index, &step) in order::FALLBACKS.iter().enumerate() {
            collector.rank = (first + index, 0);
            collector.add_step(step);
        }
        collector.places
    }
}

/// Whether a file is bound to `library` by name, so that the two must come from one folder.
fn is_relative_of(library: Library, name: &Name) -> bool {
    match library.spec().companions {
        Companions::Needs(other) | Companions::NeededBy(other) => name.is(other.name()),
        Companions::Parts => name.stem.starts_with("cudnn_"),
        Companions::None | Companions::Linked | Companions::Builtins => false,
    }
}

impl Collector<'_> {
    fn add_demanded(&mut self, origin: Origin, path: &Path) {
        if !self.is_absolute(origin, path) || !self.exists(origin, path) {
            return;
        }
        let is_relative = Name::of(self.search.os(), path)
            .is_some_and(|name| is_relative_of(self.library, &name));
        match path.parent() {
            _ if self.search.machine.is_folder(path) => self.add_install(origin, path),
            Some(folder) if is_relative => self.add_folder(origin, folder),
            _ => self.add_file(origin, path),
        }
        // The surroundings serve to find the library, not to replace a faulty copy.
        let holds_a_copy = |place| !self.search.files_at(place, self.library).is_empty();
        if let Some(nearest) = self.places.list.iter().position(holds_a_copy) {
            self.places.list.truncate(nearest + 1);
        }
    }

    fn add_in_process(&mut self) {
        let (search, library) = (self.search, self.library);
        let is_wanted = |file: &&File| file.name.is(library.name());
        for file in search.programs_own.iter().filter(is_wanted) {
            self.add_file(Origin::InProcess, &file.path);
        }
        if library == Library::Driver && search.os() == Os::Linux {
            for shim in shim::preloaded(search.machine) {
                self.add_file(Origin::InProcess, &shim);
            }
        }
        for relative in
            search.programs_own.iter().filter(|file| is_relative_of(library, &file.name))
        {
            let Some(folder) = relative.path.parent() else { continue };
            // The folder may hold other majors, which nothing binds this process to.
            let major = search.accept_loaded(relative).name.major();
            for file in search.libraries_in(folder).iter().filter(is_wanted) {
                if file.name.major() == major {
                    self.add_file(Origin::InProcess, &file.path);
                }
            }
        }
    }

    fn matching(&self, patterns: &[&str]) -> Vec<PathBuf> {
        let machine = self.search.machine;
        let expand = |pattern: &&str| {
            let (start, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
            let root = match start.strip_prefix('$') {
                Some(variable) => values::absolute_path(machine, variable)?,
                None => PathBuf::from("/"),
            };
            Some(glob::folders(machine, &root, &[rest]))
        };
        patterns.iter().filter_map(expand).flatten().collect()
    }

    /// A privileged program's own folder cannot be trusted: a hard link could put the program in a
    /// folder of the user's choosing.
    fn executable(&self) -> Option<PathBuf> {
        self.search.machine.executable().filter(|_| !self.search.machine.is_privileged())
    }

    fn add_step(&mut self, step: Step) {
        let machine = self.search.machine;
        match step {
            Step::RootsOf(library, _) if library != self.library => {}
            Step::Roots(variable) | Step::RootsOf(_, variable) => {
                for path in self.entries(variable) {
                    if self.exists(Origin::Variable(variable), &path) {
                        self.add_install(Origin::Variable(variable), &path);
                    }
                }
            }
            Step::SearchPath(variable) => {
                for folder in self.entries(variable) {
                    self.add_folder(Origin::Variable(variable), &folder);
                }
            }
            Step::BelowSearchPath(variable) => {
                for folder in values::absolute_paths(machine, variable) {
                    let folders = layouts::just_below(machine, &folder);
                    self.add_tree(Origin::Variable(variable), &folder, folders);
                }
            }
            Step::ToolkitsOnPath => {
                // Going by the name spares a look into every entry, which is slow under WSL.
                let is_toolkit =
                    |folder: &PathBuf| folder.to_string_lossy().to_lowercase().contains("cuda");
                for folder in values::absolute_paths(machine, "PATH").into_iter().filter(is_toolkit)
                {
                    if machine.exists(&folder.join("nvcc")) {
                        self.add_install(Origin::Usual("the nvcc on PATH"), &folder);
                    }
                }
            }
            Step::BesideExecutable => {
                if let Some(folder) = self.executable().as_deref().and_then(Path::parent) {
                    let bundled =
                        ["", "lib", "nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64"];
                    let folders = glob::folders(machine, folder, &bundled);
                    self.add_tree(Origin::BesideExecutable, folder, folders);
                }
            }
            Step::RunPath => {
                let Some(program) = self.executable() else { return };
                for entry in machine.header(&program).unwrap_or_default().run_path {
                    let inside = ["$ORIGIN", "${ORIGIN}"]
                        .iter()
                        .find_map(|origin| entry.strip_prefix(origin));
                    let folder = match inside {
                        Some(rest) => program.with_file_name(rest.trim_start_matches('/')),
                        None => entry.into(),
                    };
                    self.add_folder(Origin::RunPath, &folder);
                }
            }
            Step::LoaderConfiguration => {
                for folder in ld_config::folders(machine, self.library) {
                    self.add_folder(Origin::Usual("the system loader's configuration"), &folder);
                }
            }
            Step::Folders(origin, patterns) => {
                for folder in self.matching(patterns) {
                    self.add_folder(origin, &folder);
                }
            }
            Step::Installs(description, patterns) => {
                for root in self.matching(patterns) {
                    self.add_root(Origin::Usual(description), &root);
                }
            }
            Step::WslMount if system::is_wsl(machine) => {
                self.add_folder(order::WSL_MOUNT, Path::new("/usr/lib/wsl/lib"));
            }
            Step::WslMount => {}
            Step::WindowsDriver => {
                let file = machine.system_folder().map(|folder| folder.join("nvcuda.dll"));
                if let Some(file) = file.filter(|file| machine.real_path(file).is_some()) {
                    self.add_file(Origin::Usual("the system folder"), &file);
                }
            }
            Step::Setup => {
                let Some(folder) = values::setup_folder(machine) else { return };
                for root in glob::folders(machine, &folder, &["#"]) {
                    self.add_root(Origin::Usual("cutwater setup"), &root);
                }
            }
            Step::Neighbours => {
                for path in self.neighbours() {
                    self.add_install(Origin::Usual("the install of another CUDA library"), &path);
                }
            }
            Step::Modules => self.add_modules(),
            Step::Python => self.add_python(),
        }
    }

    fn add_modules(&mut self) {
        for (variable, path) in modules::installs(self.search.machine, self.library) {
            let first = self.places.list.len();
            self.add_install(Origin::Implied("a module"), &path);
            for place in &mut self.places.list[first..] {
                place.variable = Some(variable.clone());
            }
        }
    }

    fn add_python(&mut self) {
        let search = self.search;
        let find = || python::installs(search.machine, self.executable().as_deref());
        let installs = search.python.get_or_init(find);
        for install in &installs.list {
            self.reach = install.reach;
            self.add_tree(install.origin, &install.root, install.folders.clone());
        }
        if installs.is_cut_short {
            self.places.notes.push(format!(
                "Python's environments were followed only {} deep, and through {} folders and .pth \
                 files. Set CUDA_HOME to the one with NVIDIA's wheels.",
                python::MOST_DEPTH,
                python::MOST_VISITS,
            ));
        }
    }

    fn neighbours(&self) -> Vec<PathBuf> {
        let search = self.search;
        let mut paths = Vec::new();
        // Few programs use NCCL or an optional library, so where those lie has no say in the choice
        // of the rest.
        let leads_here = |library: Library| match library {
            Library::Driver => false,
            _ if library == search.sought => true,
            _ if library.is_optional() => self.library.is_optional(),
            _ => library != Library::Nccl,
        };
        for &library in Library::EVERY.iter().filter(|&&library| leads_here(library)) {
            paths.extend(search.demanded(library).map(|(_, path)| path));
            let loaded =
                search.in_process().into_iter().filter(|file| file.name.is(library.name()));
            let from_fallbacks = search.session.from_fallbacks.borrow();
            paths
                .extend(loaded.map(|file| file.path).filter(|path| !from_fallbacks.contains(path)));
        }
        for step in order::steps(search.os(), self.library) {
            if let Step::RootsOf(library, variable) = step
                && leads_here(library)
            {
                paths.extend(values::absolute_paths(search.machine, variable));
            }
        }
        paths.retain(|path| {
            search.machine.is_absolute(path) && search.machine.real_path(path).is_some()
        });
        paths.dedup_by(|a, b| a == b || (!search.machine.is_folder(a) && a.parent() == b.parent()));
        paths
    }
}
