//! Keeps conflicting work in order between the streams of one capture.
//!
//! The rule is the one for streams that run: the later of two conflicting accesses makes a fence,
//! which in a capture becomes an edge of the graph. One thread queues all the work, so it is enough
//! to number it.

use std::{collections::HashMap, hash::Hash};

use crate::Result;

/// The branches of a capture, counted from 0, and the uses of each resource `R` since the first
/// fork. Earlier work needs no record, because every branch starts after it.
pub(super) struct Branches<R> {
    /// How many accesses have been numbered. The first is 1.
    count: u64,
    /// For each branch, the number up to which it has waited for the accesses of each other.
    waited: HashMap<[usize; 2], u64>,
    uses: HashMap<R, Vec<Uses>>,
}

/// The numbers of one branch's latest accesses to a resource, or 0.
#[derive(Clone, Copy, Default)]
struct Uses {
    any: u64,
    write: u64,
}

impl<R> Default for Branches<R> {
    fn default() -> Self {
        Self { count: 0, waited: HashMap::new(), uses: HashMap::new() }
    }
}

impl<R: Eq + Hash> Branches<R> {
    /// Notes that the next work of `branch` uses `resource`. It first calls `fence` with each other
    /// branch that this one has to wait for.
    pub(super) fn order(
        &mut self,
        branch: usize,
        resource: R,
        writes: bool,
        mut fence: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let uses = self.uses.entry(resource).or_default();
        uses.resize(uses.len().max(branch + 1), Uses::default());
        for (other, theirs) in uses.iter().enumerate().filter(|(other, _)| *other != branch) {
            let waited = self.waited.entry([branch, other]).or_default();
            if *waited < if writes { theirs.any } else { theirs.write } {
                fence(other)?;
                *waited = self.count;
            }
        }
        self.count += 1;
        uses[branch].any = self.count;
        if writes {
            uses[branch].write = self.count;
        }
        Ok(())
    }
}
