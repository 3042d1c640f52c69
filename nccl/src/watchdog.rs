//! A thread that aborts a communicator whose work does not finish.
//!
//! NCCL's kernels wait for the other ranks for ever, and so would every download or wait behind
//! them, none of which knows of NCCL.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use cutwater_core::{Event, Result, error, internal::lock};

use crate::connection::Connection;

/// How often it looks while there is work. It sleeps while there is none.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
struct State {
    /// The end of each unfinished group or replay, the oldest first.
    pending: VecDeque<Arc<Event>>,
    is_ending: bool,
}

#[derive(Debug)]
pub(crate) struct Watchdog {
    shared: Arc<(Mutex<State>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    pub(crate) fn new(connection: Arc<Connection>) -> Result<Self> {
        let shared = Arc::<(Mutex<State>, Condvar)>::default();
        let own = shared.clone();
        let watch = move || {
            drop(watch(&connection, &own.0, &own.1).or_else(|error| connection.abort(error)))
        };
        let thread = thread::Builder::new().name("cutwater-nccl".into()).spawn(watch);
        let thread = thread.map_err(
            |fault| error!(OutOfMemory, from fault, "cannot start a thread: {fault}; end some"),
        )?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub(crate) fn watch(&self, end: Event) {
        let mut state = lock(&self.shared.0);
        state.pending.push_back(Arc::new(end));
        if state.pending.len() == 1 {
            self.shared.1.notify_one();
        }
    }

    /// Waits until fewer than `most` of the watched ends are unfinished.
    pub(crate) fn make_room(&self, most: usize) -> Result<()> {
        let state = lock(&self.shared.0);
        let blocking = state.pending.iter().nth_back(most - 1).cloned();
        drop(state);
        blocking.map_or(Ok(()), |end| end.synchronize())
    }

    /// Waits until all that is watched has finished or been aborted.
    pub(crate) fn wait(&self) -> Result<()> {
        // NCCL runs a communicator's work in order, whatever the streams, but an empty group is none.
        let pending = lock(&self.shared.0).pending.clone();
        pending.iter().rev().try_for_each(|end| end.synchronize())
    }
}

fn watch(connection: &Connection, state: &Mutex<State>, change: &Condvar) -> Result<()> {
    loop {
        let woken =
            change.wait_while(lock(state), |state| state.pending.is_empty() && !state.is_ending);
        let Some(oldest) = woken.unwrap_or_else(PoisonError::into_inner).pending.front().cloned()
        else {
            return Ok(());
        };
        let start = Instant::now();
        while !oldest.is_complete()? {
            connection.poll()?;
            if start.elapsed() > connection.timeout() {
                return Err(connection.timed_out("an operation"));
            }
            drop(change.wait_timeout(lock(state), INTERVAL));
        }
        lock(state).pending.pop_front();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        lock(&self.shared.0).is_ending = true;
        self.shared.1.notify_one();
        drop(self.thread.take().map(JoinHandle::join));
    }
}
