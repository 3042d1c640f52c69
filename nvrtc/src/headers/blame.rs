//! Traces the errors of a compile to the host libraries' headers that led to them.

use std::{collections::HashSet, path::Path};

use super::{graph::File, host_libraries};
use crate::diagnostics;

/// The host libraries' headers that a program includes, each with every file that it reaches.
pub(crate) struct Suspects(Vec<(String, HashSet<String>)>);

impl Suspects {
    pub(super) fn among(files: &[File<'_>]) -> Self {
        let includes = files.iter().flat_map(|file| &file.includes);
        let headers: HashSet<_> = includes
            .filter(|include| host_libraries::text(&include.spelling).is_some())
            .map(|include| (&include.spelling, include.target))
            .collect();
        let reach = |start: usize| {
            let (mut reached, mut waiting) = (HashSet::new(), vec![start]);
            while let Some(index) = waiting.pop() {
                if reached.insert(files[index].name.clone()) {
                    waiting.extend(files[index].includes.iter().map(|include| include.target));
                }
            }
            reached
        };
        Self(headers.into_iter().map(|(name, file)| (name.clone(), reach(file))).collect())
    }

    /// The headers that `log` shows to be missing, or to lead to a file with an error.
    pub(crate) fn blamed_by(&self, log: &str) -> Vec<String> {
        let faulty: Vec<_> = diagnostics::errors(log).filter_map(|it| real_name(it.file)).collect();
        let broken = self.0.iter().filter(|(_, files)| faulty.iter().any(|it| files.contains(it)));
        let missing =
            diagnostics::missing_header(log).filter(|name| host_libraries::text(name).is_some());
        broken.map(|(name, _)| name.as_str()).chain(missing).map(String::from).collect()
    }
}

/// The log spells a path as NVRTC came to it, while a [`File`] is named by its real folder.
fn real_name(file: &str) -> Option<String> {
    let file = Path::new(file);
    let real = dunce::canonicalize(file.parent()?).ok()?.join(file.file_name()?);
    real.into_os_string().into_string().ok()
}
