//! The record of one search.

use std::{fmt, path::PathBuf};

/// Where the search for one library looked, and what became of each file that it found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// Every copy that was found, in search order.
    pub candidates: Vec<Candidate>,
    /// Every existing folder that was searched, in order.
    pub folders: Vec<PathBuf>,
    /// Settings that were ignored, each with the reason.
    pub notes: Vec<String>,
}

impl Explanation {
    /// The copy that was loaded.
    pub fn chosen(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.verdict == Verdict::Chosen)
    }
}

/// One copy of a library.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The file, by the name under which it was found.
    pub path: PathBuf,
    /// What led to it, in words: a variable's name, "the default toolkit folders", and so on.
    pub source: String,
    /// What became of it.
    pub verdict: Verdict,
}

/// What became of a [`Candidate`]. The reasons are for people, and their wording may change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It was loaded.
    Chosen,
    /// It cannot be used, for this reason.
    Refused(String),
    /// No fault was seen in it, but another copy was preferred, for this reason.
    Outranked(String),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chosen => f.write_str("chosen"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Outranked(reason) => write!(f, "outranked: {reason}"),
        }
    }
}
