//! The folders from which this machine's Pythons would import NVIDIA's wheels, worked out from
//! their files and variables. No Python is started.
//!
//! A *prefix* is the root of a Python or of an environment. A *site* is a folder that packages are
//! imported from, such as a prefix's `site-packages`.

use std::{
    collections::{HashSet, VecDeque},
    path::{Path, PathBuf},
};

use super::{
    asdf, glob, layouts, names,
    order::{Origin, Reach},
    pyenv, system, values,
};
use crate::machine::{Machine, Os};

/// How many prefixes, sites and `.pth` files are looked at in all.
pub(super) const MOST_VISITS: usize = 2048;
/// How long a chain of environments that inherit from each other is followed.
pub(super) const MOST_DEPTH: usize = 16;
/// The deepest of conda's activations that is looked at.
const MOST_STACKED: usize = 32;
/// How many folders are listed for a versioned Python, beyond those that are named for Python. A
/// listing costs as much as ten looks at a file.
const MOST_LISTED: usize = 16;

/// The library folders of one prefix or site.
pub(super) struct Install {
    pub(super) origin: Origin,
    pub(super) reach: Reach,
    pub(super) root: PathBuf,
    pub(super) folders: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Installs {
    /// In the order in which Python would look, but with the last resorts at the end.
    pub(super) list: Vec<Install>,
    /// Whether a limit left some out.
    pub(super) is_cut_short: bool,
}

/// `program` is the running program, which pip may have put into an environment.
pub(super) fn installs(machine: &dyn Machine, program: Option<&Path>) -> Installs {
    let mut walk = Walk {
        machine,
        origin: Origin::Variable("PYTHONPATH"),
        reach: Reach::Fallbacks,
        last_resorts: VecDeque::new(),
        first_version: None,
        visited: HashSet::new(),
        visits: 0,
        depth: 0,
        found: Installs::default(),
    };
    for site in values::absolute_paths(machine, "PYTHONPATH") {
        walk.add_wheels(&site);
    }
    // Nix's Python takes these for sites, with their `.pth` files.
    walk.origin = Origin::Variable("NIX_PYTHONPATH");
    for site in values::absolute_paths(machine, "NIX_PYTHONPATH") {
        walk.defer(LastResort::Site(site));
    }
    for variable in ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONHOME", "CONDA_PREFIX"] {
        walk.add_prefixes(Origin::Variable(variable), variable);
    }
    // conda also remembers the environments that an activation replaced. Those are not in use.
    for level in (1..MOST_STACKED).rev() {
        if values::var(machine, &format!("CONDA_STACKED_{}", level + 1)).is_some() {
            let origin = Origin::Implied("a stacked conda environment");
            walk.add_prefixes(origin, &format!("CONDA_PREFIX_{level}"));
        }
    }
    if let Some(folder) = program.and_then(Path::parent) {
        walk.origin = Origin::Implied("the Python beside the program");
        walk.add_programs(folder);
    }
    for folder in system::program_folders(machine) {
        walk.origin = Origin::Implied("a Python on PATH");
        walk.add_programs(&folder);
    }
    if let Some(root) = values::absolute_path(machine, "PYENV_ROOT") {
        walk.add_pyenv(&root);
    }
    // EasyBuild's Python adds the sites of these to its path.
    walk.add_prefixes(Origin::Variable("EBPYTHONPREFIXES"), "EBPYTHONPREFIXES");
    walk.defer_user_sites();
    walk.add_last_resorts();
    walk.found
}

/// A rarer place, which is looked at after all the others.
enum LastResort {
    Site(PathBuf),
    /// A folder of programs with no plain `python`, which may have a `python3.12`.
    Programs(PathBuf),
    /// The root of an asdf or a mise.
    Asdf(PathBuf),
}

struct Walk<'a> {
    machine: &'a dyn Machine,
    origin: Origin,
    reach: Reach,
    last_resorts: VecDeque<(Origin, LastResort)>,
    /// That of the first Python met, whose user site is the likeliest to be in use.
    first_version: Option<String>,
    /// Environments can name each other in a circle.
    visited: HashSet<PathBuf>,
    visits: usize,
    depth: usize,
    found: Installs,
}

impl Walk<'_> {
    /// Runs `look`, unless `path` was visited before or a limit is reached.
    fn visit(&mut self, path: &Path, look: impl FnOnce(&mut Self)) {
        if self.visits == MOST_VISITS || self.depth > MOST_DEPTH {
            self.found.is_cut_short = true;
            return;
        }
        self.visits += 1;
        if self.machine.real_path(path).is_some_and(|real| self.visited.insert(real)) {
            look(self);
        }
    }

    /// Runs `look` for what the present environment inherits from.
    fn inherit(&mut self, look: impl FnOnce(&mut Self)) {
        self.depth += 1;
        look(self);
        self.depth -= 1;
    }

    fn defer(&mut self, place: LastResort) {
        self.last_resorts.push_back((self.origin, place));
    }

    /// The main search takes the wheels in these, but does not read their `.pth` files.
    fn defer_user_sites(&mut self) {
        let machine = self.machine;
        let base = values::absolute_path(machine, "PYTHONUSERBASE")
            .or_else(|| Some(values::absolute_path(machine, "HOME")?.join(".local")));
        let Some(base) = base else { return };
        self.origin = Origin::Implied("the user's Python packages");
        for site in layouts::sites(machine, &base, self.first_version.as_deref()) {
            self.defer(LastResort::Site(site));
        }
    }

    fn add_last_resorts(&mut self) {
        self.reach = Reach::LastResorts;
        let mut listed = 0;
        while let Some((origin, place)) = self.last_resorts.pop_front() {
            self.origin = origin;
            match place {
                LastResort::Site(site) => self.add_site(&site),
                LastResort::Programs(folder) => {
                    listed += 1;
                    if listed <= MOST_LISTED
                        || folder.to_string_lossy().to_lowercase().contains("python")
                    {
                        self.add_versioned_pythons(&folder);
                    }
                }
                LastResort::Asdf(root) => {
                    self.origin = Origin::Implied("the Python that asdf or mise selects");
                    for prefix in asdf::selected(self.machine, &root) {
                        self.add_prefix(&prefix, None);
                    }
                }
            }
        }
    }

    fn add(&mut self, root: &Path, folders: Vec<PathBuf>) {
        if !folders.is_empty() {
            let Self { origin, reach, .. } = *self;
            self.found.list.push(Install { origin, reach, root: root.into(), folders });
        }
    }

    fn add_wheels(&mut self, site: &Path) {
        self.add(site, layouts::wheels_in(self.machine, site));
    }

    fn add_prefixes(&mut self, origin: Origin, variable: &str) {
        self.origin = origin;
        for prefix in values::absolute_paths(self.machine, variable) {
            self.add_prefix(&prefix, None);
        }
    }

    fn add_pyenv(&mut self, root: &Path) {
        for prefix in pyenv::selected(self.machine, root) {
            self.origin = Origin::Implied("pyenv's selected Python");
            self.add_prefix(&prefix, None);
        }
    }

    /// Adds the Python or the environment whose programs are in `folder`, if there is one.
    fn add_programs(&mut self, folder: &Path) {
        let machine = self.machine;
        if folder.ends_with("shims") {
            let root = folder.parent().unwrap_or(folder);
            self.defer(LastResort::Asdf(root.into()));
            return self.add_pyenv(root);
        }
        let prefix = prefix_of(folder);
        // A virtualenv of Ubuntu 22.04 has its programs in `local/bin`.
        let mut roots = prefix.ancestors().take(if prefix.ends_with("local") { 2 } else { 1 });
        if let Some(venv) = roots.find(|root| machine.exists(&root.join("pyvenv.cfg"))) {
            return self.add_prefix(venv, None);
        }
        let names: &[_] = match machine.platform().os {
            Os::Linux => &["python3", "python"],
            Os::Windows => &["python.exe"],
        };
        let python = names.iter().map(|name| folder.join(name)).find(|path| machine.exists(path));
        if let Some(python) = python {
            self.add_python(&python);
        } else if machine.exists(&prefix.join("conda-meta")) {
            self.add_prefix(prefix, None);
        } else if machine.platform().os == Os::Linux && folder.ends_with("bin") {
            self.defer(LastResort::Programs(folder.into()));
        }
    }

    /// `make altinstall` and uv leave only a name such as `python3.12`.
    fn add_versioned_pythons(&mut self, folder: &Path) {
        for python in glob::expand(self.machine, folder, "python3.#") {
            let name = python.file_name().unwrap_or_default().to_string_lossy();
            // A final `t` marks a free-threaded build.
            if names::dotted(name.trim_start_matches("python").trim_end_matches('t')).is_some() {
                self.add_python(&python);
            }
        }
    }

    /// Outside a venv, Python follows the links to itself to find its prefix.
    fn add_python(&mut self, program: &Path) {
        let Some(python) = self.machine.real_path(program) else { return };
        let version = version_in_name(&python);
        self.add_prefix(prefix_of(python.parent().unwrap_or(&python)), version.as_deref());
    }

    /// `version`, such as `3.12`, decides among the sites of several Pythons in one prefix.
    fn add_prefix(&mut self, prefix: &Path, version: Option<&str>) {
        self.visit(prefix, |walk| {
            let machine = walk.machine;
            let venv = Venv(values::settings_file(machine, &prefix.join("pyvenv.cfg")));
            // An upgrade can leave another version's site behind.
            let linked = || version_in_name(&machine.real_path(&prefix.join("bin/python3"))?);
            let version = venv.version().or(version.map(str::to_owned)).or_else(linked);
            walk.first_version = walk.first_version.take().or(version.clone());
            let version = version.as_deref();
            if venv.0.is_none() {
                // conda's own packages of CUDA are not wheels.
                walk.add(prefix, layouts::native_below(machine, prefix));
            }
            let sites = layouts::sites(machine, prefix, version);
            if sites.is_empty() {
                for site in glob::folders(machine, prefix, &["lib/pypy#/site-packages"]) {
                    walk.defer(LastResort::Site(site));
                }
            }
            for site in sites {
                walk.add_site(&site);
            }
            walk.inherit(|walk| walk.add_parents(&venv, version));
        });
    }

    fn add_parents(&mut self, venv: &Venv, version: Option<&str>) {
        // uv writes this for `uv run --with`.
        if let Some(parent) = venv.path(self.machine, "extends-environment") {
            self.add_prefix(&parent, version);
        }
        if venv.inherits() {
            let home = venv.path(self.machine, "home");
            let base = home.as_deref().map(prefix_of).map(Path::to_owned);
            if let Some(base) = venv.path(self.machine, "base-prefix").or(base) {
                self.add_prefix(&base, version);
            }
            // The Python in `home` may be only a link to the real one.
            if let Some(home) = home {
                self.add_programs(&home);
            }
        }
    }

    /// Adds a site, and then the folders that its `.pth` files put on Python's path.
    fn add_site(&mut self, site: &Path) {
        self.visit(site, |walk| {
            walk.add_wheels(site);
            let mut names = walk.machine.list(site);
            names.retain(|name| Path::new(name).extension().is_some_and(|end| end == "pth"));
            names.sort();
            for file in names.iter().map(|name| site.join(name)) {
                walk.visit(&file, |walk| walk.follow_path_file(site, &file));
            }
        });
    }

    fn follow_path_file(&mut self, site: &Path, file: &Path) {
        let machine = self.machine;
        let resolve = |text: &str| {
            let path = values::path(machine, text.as_ref());
            if machine.is_absolute(&path) { path } else { site.join(path) }
        };
        let text = values::settings_file(machine, file).unwrap_or_default();
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
            if line.starts_with("import ") || line.starts_with("import\t") {
                for added in added_sites(line) {
                    self.inherit(|walk| walk.add_site(&resolve(&added)));
                }
            } else if !line.is_empty() {
                let folder = resolve(line);
                self.visit(&folder, |walk| walk.add_wheels(&folder));
            }
        }
    }
}

/// Programs are in a prefix's `bin` or `Scripts`, or on Windows also in the prefix itself.
fn prefix_of(programs: &Path) -> &Path {
    let name = programs.file_name().unwrap_or_default();
    let is_inside = name == "bin" || name.eq_ignore_ascii_case("scripts");
    programs.parent().filter(|_| is_inside).unwrap_or(programs)
}

/// The `3.12` of `bin/python3.12`.
fn version_in_name(python: &Path) -> Option<String> {
    minor_version(python.file_name()?.to_str()?.strip_prefix("python")?)
}

/// The `3.12` of `3.12.4`.
fn minor_version(version: &str) -> Option<String> {
    let mut numbers = version.split('.');
    Some(format!("{}.{}", numbers.next()?, numbers.next()?))
}

/// The plain strings that a line of Python gives to `site.addsitedir`.
fn added_sites(line: &str) -> impl Iterator<Item = String> {
    line.split("addsitedir(").skip(1).filter_map(|argument| {
        let literal = argument.trim_start().trim_start_matches('r');
        let quote = literal.chars().next().filter(|first| matches!(first, '"' | '\''))?;
        Some(literal[1..].split_once(quote)?.0.replace(r"\\", r"\"))
    })
}

/// The text of a prefix's `pyvenv.cfg`, which only a venv has.
struct Venv(Option<String>);

impl Venv {
    fn value(&self, key: &str) -> Option<&str> {
        let mut pairs = self.0.as_ref()?.lines().filter_map(|line| line.split_once('='));
        Some(pairs.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(key))?.1.trim())
    }

    fn path(&self, machine: &dyn Machine, key: &str) -> Option<PathBuf> {
        let path = values::path(machine, self.value(key)?.as_ref());
        machine.is_absolute(&path).then_some(path)
    }

    fn version(&self) -> Option<String> {
        minor_version(self.value("version").or_else(|| self.value("version_info"))?)
    }

    /// Whether it sees the packages of the Python that made it. Python's default is that it does.
    fn inherits(&self) -> bool {
        let setting = self.value("include-system-site-packages");
        self.0.is_some() && setting.is_none_or(|value| value.eq_ignore_ascii_case("true"))
    }
}
