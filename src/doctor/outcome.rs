//! What comes of trying a library.

use std::fmt;

/// What was done, in words.
pub(super) type Outcome = Result<String, Box<dyn std::error::Error>>;

/// The outcome of a small job whose result is known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trial {
    /// It did this job correctly.
    Passed(String),
    /// It gave this error, or a wrong result.
    Failed(String),
    /// It was not tried, for this reason.
    Skipped(String),
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed(job) => write!(f, "trial passed: {job}"),
            Self::Failed(error) => write!(f, "trial FAILED: {error}"),
            Self::Skipped(reason) => write!(f, "not tried: {reason}"),
        }
    }
}
