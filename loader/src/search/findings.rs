//! What a search finds on its way: places, the files in them, and the copies of a library.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use super::{
    names::Name,
    order::{Origin, Reach},
};
use crate::{machine::Header, refusal::Refusal};

/// Folders that belong together, such as those of one toolkit or one Python environment.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) origin: Origin,
    /// The variable that led here, where its name is not known in advance.
    pub(super) variable: Option<String>,
    /// The least that a search needs to get here.
    pub(super) reach: Reach,
    /// The place's position in the search order, where lower comes first. A step of the search has
    /// the same rank whichever library is sought, so ranks can be compared between libraries.
    pub(super) rank: (usize, usize),
    /// The folder or file that was named.
    pub(super) root: PathBuf,
    /// Empty if `root` is a file, which is then the only candidate.
    pub(super) folders: Vec<PathBuf>,
}

/// The places for one library, and the settings that had to be ignored.
#[derive(Clone, Default)]
pub(super) struct Places {
    pub(super) list: Vec<Place>,
    pub(super) notes: Vec<String>,
    /// All the folders in `list`, by their `folder_number`.
    pub(super) seen: HashMap<u64, Vec<PathBuf>>,
    /// The roots that were looked into. A module names its own in many variables.
    pub(super) roots: HashSet<PathBuf>,
}

/// A file with the name of a library.
#[derive(Clone, Debug)]
pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) name: Name,
}

/// A file that is safe to open.
#[derive(Clone, Debug)]
pub(super) struct Checked {
    pub(super) path: PathBuf,
    pub(super) real: PathBuf,
    pub(super) header: Header,
    /// The name by which the system matches it to other libraries' needs once it is open.
    pub(super) name: Name,
    /// As much of its version as its names give.
    pub(super) release: Vec<u32>,
}

/// A file that is named like the library, with its family or the reason why it cannot be used.
#[derive(Debug)]
pub(super) struct Prospect {
    pub(super) path: PathBuf,
    pub(super) place: Place,
    pub(super) family: Result<Family, Refusal>,
}

/// A library and the files that go with it, all safe to open.
#[derive(Debug)]
pub(super) struct Family {
    pub(super) main: Checked,
    pub(super) major: u32,
    /// The other files that it needs, ordered so that each comes after those that it is linked
    /// with.
    pub(super) companions: Vec<Checked>,
    /// Whether a library that should be installed beside this one is missing, as for a cuBLASLt
    /// with no cuBLAS of its release.
    pub(super) is_stray: bool,
}
