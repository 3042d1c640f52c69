//! Which cases to run.

/// Parts of names. With none, every case runs.
#[derive(Debug)]
pub(crate) struct Filter(pub(crate) Vec<String>);

impl Filter {
    pub(crate) fn admits(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|part| name.contains(part))
    }
}
