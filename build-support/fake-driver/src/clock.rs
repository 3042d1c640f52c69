//! Vector clocks: which work is known to come before a point.

/// One piece of work: its stream's number and its place in that stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    stream: usize,
    tick: u64,
}

/// For each stream, how much of its work is covered.
#[derive(Clone, Default)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub(crate) fn covers(&self, moment: Moment) -> bool {
        self.0.get(moment.stream).is_some_and(|&tick| tick >= moment.tick)
    }

    pub(crate) fn covers_all(&self, other: &Self) -> bool {
        let mut moments = other.0.iter().enumerate().map(|(stream, &tick)| Moment { stream, tick });
        moments.all(|moment| moment.tick == 0 || self.covers(moment))
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (mine, &theirs) in self.0.iter_mut().zip(&other.0) {
            *mine = theirs.max(*mine);
        }
    }

    pub(crate) fn tick(&mut self, stream: usize) -> Moment {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] += 1;
        Moment { stream, tick: self.0[stream] }
    }
}
