//! Every lock of this crate, and the order in which a thread may take them.
//!
//! A lock's type names its *rank*, a row of the table below. A thread may take a lock only if all
//! that it holds are from earlier rows, so no two threads can each wait for the other. Debug builds
//! check that at each use, whether or not another thread is there to deadlock with. In release
//! builds these are the standard library's locks and nothing more.
//!
//! A panic poisons none of them: their data is consistent between any two statements.

use std::{
    cell::Cell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::{self, Condvar, PoisonError},
    time::Duration,
};

/// Makes a type in [`rank`] for each row.
macro_rules! ranks {
    ($($(#[$description:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Row { $($name,)* }

        const ROWS: &[Row] = &[$(Row::$name,)*];

        pub(crate) mod rank {$(
            $(#[$description])*
            pub(crate) enum $name {}

            impl super::Rank for $name {
                const ROW: super::Row = super::Row::$name;
            }
        )*}
    };
}

ranks! {
    /// One per context. Held while its access to a peer is granted and tried. That waits for the
    /// GPU, but holds up only threads that ask for such access too.
    PeerTrial,
    /// One per lane. Held while work is ordered and queued: exclusively by a graph's replay, and
    /// shared by all other work.
    Turn,
    /// One per resource whose accesses no borrow keeps in order, and held for as long as a turn.
    /// This is the only row of which a thread may hold several. It takes them in order of address,
    /// except that a replay takes the gate of the graph itself last.
    Gate,

    // A `submit` closure runs while locks of the last two rows are held, and may allocate, drop
    // and wait. A thread that holds a lock of the rows below never waits for the GPU, and never
    // drops a value that can own others, since their drops may wait or take locks.

    /// One per lane. Held while an awaited point is marked, or taken by the thread that waits.
    Agenda,
    /// One per resource. Held while the waits for its earlier users are queued.
    History,
    /// One per lane. Held while a small upload is queued.
    OpenSlot,
    /// One per context. Held while a lane is found or made.
    Roster,
    /// One per lane. Held over one driver call on its stream.
    Tail,
    /// Two per process, and one per context. Held while a context or its allocator is found or made.
    Contexts,
    /// One per context. Held while the allocator's cache and counts change.
    Accounts,
    /// One per context. Held while the frees that count against the memory limit are listed.
    QueuedFrees,
    /// One per context and size of slot. Held while a pinned slot is taken or given back.
    SlotStock,
    /// One per long copy. Held while a thread takes the next piece.
    Pieces,
    /// One per `Pinned` buffer. Held while the end of an upload is marked.
    PinnedUploads,
    /// One per module. Held while a global is noted as given out.
    ModuleGlobals,
    /// One per context and growable buffer. Held while a chunk of mapped memory or a peer is listed.
    MappedChunks,
    /// One per context. Held while the devices that it may access are listed.
    Peers,
    /// One per block that a capture allocated. Held while a buffer is made of it.
    Temporary,
    /// One per context. Held while a capture takes its hidden stream or gives it back.
    IdleRecorders,
    /// One per context. Held while captures, and the drops that wait for their end, are counted.
    OpenCaptures,
    /// One per context and stream. Held while the value of some type is found or made.
    Locals,
}

pub(crate) trait Rank {
    const ROW: Row;
}

thread_local! {
    /// How many locks of each row this thread holds. Only debug builds count.
    #[allow(clippy::missing_const_for_thread_local, reason = "misfires where MinGW emulates them")]
    static HELD: [Cell<usize>; ROWS.len()] =
        const { [const { Cell::new(0) }; ROWS.len()] };
}

/// The latest row of which this thread holds a lock.
fn last_held() -> Option<Row> {
    HELD.with(|counts| ROWS.iter().copied().rfind(|&row| counts[row as usize].get() > 0))
}

/// In debug builds, checks that this thread holds no lock but those of a `submit` closure.
#[inline]
#[track_caller]
pub(crate) fn check_may_block() {
    debug_assert!(last_held() <= Some(Row::Gate), "blocking under a lock: {:?}", last_held());
}

/// Counts a lock of rank `R` as held by this thread while it lives.
struct Held<R: Rank>(PhantomData<R>);

impl<R: Rank> Held<R> {
    /// Call this before taking the lock, so that a wrong order panics and does not hang.
    #[inline]
    #[track_caller]
    fn new() -> Self {
        if cfg!(debug_assertions) {
            if let Some(last) = last_held() {
                let is_in_order = last < R::ROW || [last, R::ROW] == [Row::Gate; 2];
                assert!(is_in_order, "locks out of order: {:?} under {last:?}", R::ROW);
            }
            HELD.with(|counts| counts[R::ROW as usize].update(|count| count + 1));
        }
        Self(PhantomData)
    }
}

#[cfg(debug_assertions)]
impl<R: Rank> Drop for Held<R> {
    fn drop(&mut self) {
        HELD.with(|counts| counts[R::ROW as usize].update(|count| count - 1));
    }
}

/// A hold on a lock of rank `R`, which ends when this is dropped.
pub(crate) struct Guard<R: Rank, G> {
    held: Held<R>,
    inner: G,
}

pub(crate) type MutexGuard<'a, R, T> = Guard<R, sync::MutexGuard<'a, T>>;
pub(crate) type ReadGuard<'a, R> = Guard<R, sync::RwLockReadGuard<'a, ()>>;
pub(crate) type WriteGuard<'a, R> = Guard<R, sync::RwLockWriteGuard<'a, ()>>;

impl<R: Rank, T> Deref for MutexGuard<'_, R, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<R: Rank, T> DerefMut for MutexGuard<'_, R, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl<R: Rank, T> MutexGuard<'_, R, T> {
    /// As [`Condvar::wait_while`].
    pub(crate) fn wait_while(self, changed: &Condvar, waits: impl FnMut(&mut T) -> bool) -> Self {
        let woken = changed.wait_while(self.inner, waits);
        Self { held: self.held, inner: woken.unwrap_or_else(PoisonError::into_inner) }
    }

    /// As [`Condvar::wait_timeout_while`].
    pub(crate) fn wait_timeout_while(
        self,
        changed: &Condvar,
        timeout: Duration,
        waits: impl FnMut(&mut T) -> bool,
    ) -> Self {
        let woken = changed.wait_timeout_while(self.inner, timeout, waits);
        Self { held: self.held, inner: woken.unwrap_or_else(PoisonError::into_inner).0 }
    }
}

pub(crate) struct Mutex<R, T>(sync::Mutex<T>, PhantomData<R>);

impl<R: Rank, T> Mutex<R, T> {
    #[inline]
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value), PhantomData)
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, R, T> {
        Guard { held: Held::new(), inner: self.0.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Rank, T: Default> Default for Mutex<R, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

/// A lock that guards no data, held by many readers or by one writer.
pub(crate) struct RwLock<R>(sync::RwLock<()>, PhantomData<R>);

impl<R: Rank> RwLock<R> {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self(sync::RwLock::new(()), PhantomData)
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn read(&self) -> ReadGuard<'_, R> {
        Guard { held: Held::new(), inner: self.0.read().unwrap_or_else(PoisonError::into_inner) }
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn write(&self) -> WriteGuard<'_, R> {
        Guard { held: Held::new(), inner: self.0.write().unwrap_or_else(PoisonError::into_inner) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_are_taken_in_order_and_given_up_in_any() {
        let turn = RwLock::<rank::Turn>::new();
        let gates = [RwLock::<rank::Gate>::new(), RwLock::new()];
        let tail = Mutex::<rank::Tail, u8>::new(0);
        for _ in 0..2 {
            let outer = (turn.read(), gates[0].read(), gates[1].write());
            check_may_block();
            let inner = tail.lock();
            drop(outer);
            assert_eq!(last_held(), cfg!(debug_assertions).then_some(Row::Tail));
            drop(inner);
            assert_eq!(last_held(), None);
        }
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "only debug builds check")]
    #[should_panic(expected = "History under Tail")]
    fn an_earlier_row_is_refused() {
        let (tail, history) = (Mutex::<rank::Tail, _>::new(()), Mutex::<rank::History, _>::new(()));
        let _held = (tail.lock(), history.lock());
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "only debug builds check")]
    #[should_panic(expected = "Turn under Turn")]
    fn a_second_turn_is_refused() {
        let turn = RwLock::<rank::Turn>::new();
        let _held = (turn.read(), turn.read());
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "only debug builds check")]
    #[should_panic(expected = "blocking under a lock")]
    fn blocking_under_an_inner_lock_is_refused() {
        let accounts = Mutex::<rank::Accounts, _>::new(());
        let _held = accounts.lock();
        check_may_block();
    }
}
