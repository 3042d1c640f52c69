//! Builds a list of places, without repeats, and notes the settings that lead nowhere.

use std::path::{Path, PathBuf};

use super::{
    findings::{Place, Places},
    layouts,
    order::{Origin, Reach},
    state::Search,
    values,
};
use crate::Library;

pub(super) struct Collector<'a> {
    pub(super) search: &'a Search<'a>,
    pub(super) library: Library,
    pub(super) reach: Reach,
    /// That of the next place.
    pub(super) rank: (usize, usize),
    pub(super) places: Places,
}

impl Collector<'_> {
    fn add(&mut self, origin: Origin, root: &Path, folders: Vec<PathBuf>) {
        self.places.list.push(Place {
            origin,
            variable: None,
            reach: self.reach,
            rank: self.rank,
            root: root.to_owned(),
            folders,
        });
        self.rank.1 += 1;
    }

    pub(super) fn add_file(&mut self, origin: Origin, file: &Path) {
        self.add(origin, file, Vec::new());
    }

    pub(super) fn add_folder(&mut self, origin: Origin, folder: &Path) {
        if self.search.machine.is_absolute(folder) {
            self.add_tree(origin, folder, vec![folder.to_owned()]);
        }
    }

    /// Leaves out folders that were met before, as `/lib` is under the name `/usr/lib`.
    pub(super) fn add_tree(&mut self, origin: Origin, root: &Path, mut folders: Vec<PathBuf>) {
        folders.retain(|folder| self.is_new_folder(folder));
        if !folders.is_empty() {
            self.add(origin, root, folders);
        }
    }

    /// Following a path's links takes a call for each of its parts, so it is done only in doubt.
    fn is_new_folder(&mut self, folder: &Path) -> bool {
        let machine = self.search.machine;
        let Some(number) = machine.folder_number(folder) else { return false };
        let alike = self.places.seen.entry(number).or_default();
        let is_same = |other: &PathBuf| {
            other == folder || machine.real_path(other) == machine.real_path(folder)
        };
        let is_new = !alike.iter().any(is_same);
        if is_new {
            alike.push(folder.to_owned());
        }
        is_new
    }

    pub(super) fn add_root(&mut self, origin: Origin, root: &Path) {
        if self.places.roots.insert(root.to_owned()) {
            self.add_tree(origin, root, layouts::below(self.search.machine, root));
        }
    }

    /// Adds the install that `path` is the root of, or is a folder or a file in.
    pub(super) fn add_install(&mut self, origin: Origin, path: &Path) {
        let machine = self.search.machine;
        let folder = if machine.is_folder(path) { path } else { path.parent().unwrap_or(path) };
        self.add_root(origin, folder);
        for root in layouts::around(machine, folder) {
            self.add_root(origin, &root);
        }
    }

    fn note(&mut self, origin: Origin, path: &Path, fault: &str) {
        self.places.notes.push(format!("{origin} names {}, which {fault}.", path.display()));
    }

    pub(super) fn is_absolute(&mut self, origin: Origin, path: &Path) -> bool {
        let is_absolute = self.search.machine.is_absolute(path);
        if !is_absolute {
            self.note(origin, path, "is ignored because it is not an absolute path");
        }
        is_absolute
    }

    pub(super) fn exists(&mut self, origin: Origin, path: &Path) -> bool {
        let exists = self.search.machine.real_path(path).is_some();
        if !exists {
            self.note(origin, path, "does not exist");
        }
        exists
    }

    /// The absolute paths in a variable. A relative one would depend on the current folder.
    pub(super) fn entries(&mut self, variable: &'static str) -> Vec<PathBuf> {
        let mut paths = values::paths(self.search.machine, variable);
        if let Some(first_ignored) = paths.get(values::MOST_ENTRIES) {
            let fault = format!("is ignored with all else past entry {}", values::MOST_ENTRIES);
            self.note(Origin::Variable(variable), first_ignored, &fault);
            paths.truncate(values::MOST_ENTRIES);
        }
        paths.retain(|path| self.is_absolute(Origin::Variable(variable), path));
        paths
    }
}
