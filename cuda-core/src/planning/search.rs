//! Collects the plans that an operation offers, and builds only those that are wanted.

use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, error};

/// The most candidates that one route brings to a race.
const BREADTH: usize = 16;
/// Some candidates are compiled as they are built, so a route brings no more after this long.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Goal {
    First,
    Named(String),
    Many,
}

#[derive(Debug)]
pub struct Search<P> {
    goal: Goal,
    found: Vec<(String, P)>,
    refusal: Option<Error>,
}

impl<P> Search<P> {
    pub(super) fn new(goal: Goal) -> Self {
        Self { goal, found: Vec::new(), refusal: None }
    }

    /// How many candidates are worth listing for a route.
    pub fn breadth(&self) -> usize {
        if self.goal == Goal::First { 1 } else { BREADTH }
    }

    /// Whether no plan has been taken, so that a last resort is worth offering.
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Offers the only plan that there is.
    pub fn only(&mut self, plan: P) {
        self.found.push((String::new(), plan));
    }

    /// Offers a route: one way to arrange the work, and the library's candidates for it, the most
    /// promising first. The names are stored, and must mean the same in every release.
    pub fn route<C, I: IntoIterator<Item = (String, C)>>(
        &mut self,
        route: &str,
        list: impl FnOnce() -> Result<I>,
        mut build: impl FnMut(C) -> Result<P>,
    ) {
        let wanted = match &self.goal {
            Goal::Many => BREADTH,
            Goal::Named(name) if name.split_once(": ").is_none_or(|it| it.0 != route) => return,
            _ if self.is_empty() => 1,
            _ => return,
        };
        let (start, before) = (Instant::now(), self.found.len());
        let candidates = list().map_err(|refusal| self.refuse(route, refusal));
        for (name, candidate) in candidates.into_iter().flatten() {
            let name = format!("{route}: {name}");
            let is_other = matches!(&self.goal, Goal::Named(wanted) if *wanted != name);
            if is_other || self.found.iter().any(|(known, _)| *known == name) {
                continue;
            }
            match build(candidate) {
                Ok(plan) => self.found.push((name, plan)),
                Err(refusal) => self.refuse(&name, refusal),
            }
            let brought = self.found.len() - before;
            if brought == wanted || brought > 0 && start.elapsed() > PATIENCE {
                break;
            }
        }
    }

    fn refuse(&mut self, name: &str, refusal: Error) {
        log::debug!("passing over {name}: {refusal}");
        // Of all reasons, those with a remedy say the most.
        let weight =
            |error: &Error| (error.kind() == ErrorKind::LibraryMissing, error.status().is_none());
        if self.refusal.as_ref().is_none_or(|known| weight(&refusal) > weight(known)) {
            self.refusal = Some(refusal);
        }
    }

    /// At least one plan.
    pub(super) fn finish(self) -> Result<Vec<(String, P)>> {
        match self.refusal {
            _ if !self.found.is_empty() => Ok(self.found),
            // The arguments were checked, so what the library calls invalid is beyond it.
            Some(it) if it.kind() == ErrorKind::InvalidArgument => {
                Err(Error::new(ErrorKind::Unsupported, it.status(), it.to_string()))
            }
            Some(refusal) => Err(refusal),
            None => Err(error!(
                Unsupported,
                "this version of the library has no kernel for it on this GPU; try a newer one, or \
                 other types and options"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what was found, and how many candidates were built for it.
    fn search(goal: Goal) -> (Result<Vec<String>>, usize) {
        let (mut search, mut built) = (Search::new(goal), 0);
        for route in ["padded", "direct"] {
            let list = || Ok((0..99).map(|number| (number.to_string(), number)));
            search.route(route, list, |number| {
                built += 1;
                if number == 0 { Err(error!(Unsupported, "too large")) } else { Ok(()) }
            });
        }
        (search.finish().map(|found| found.into_iter().map(|it| it.0).collect()), built)
    }

    #[test]
    fn only_what_the_goal_needs_is_built() {
        let unwrapped = |goal| {
            let (found, built) = search(goal);
            (found.unwrap(), built)
        };
        assert_eq!(unwrapped(Goal::First), (vec!["padded: 1".into()], 2));
        assert_eq!(unwrapped(Goal::Named("direct: 7".into())), (vec!["direct: 7".into()], 1));
        assert_eq!(unwrapped(Goal::Many).0.len(), 2 * BREADTH);
        assert_eq!(search(Goal::Named("direct: 0".into())).0.unwrap_err().to_string(), "too large");
        assert_eq!(search(Goal::Named("\0".into())).1, 0);
    }
}
