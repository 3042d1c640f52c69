//! What a slice and its views share, and the order of writes through `&`.
//!
//! cutwater orders streams by borrows, and takes `&` to mean a read. But cudarc lets a kernel write
//! through `&`, and candle does. So the streams that have handed an allocation to foreign code by `&`
//! are noted here, and every other stream waits for them before each use. Memory that stays on the
//! stream that allocated it, its *home*, never waits.

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use cutwater::Stream;
use cutwater_core::internal::expect_undeclared_writes;

use super::{
    CudaStream, DriverError,
    constants::{Constant, PendingUpload},
    stream::is_same,
};
use crate::lock;

/// How work is about to use memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// Our own code reads it.
    Read,
    /// Foreign code gets it by `&`, and may write it all the same.
    Shared,
    /// It is borrowed by `&mut`.
    Exclusive,
}

/// The state of one allocation.
pub struct Origin {
    pub(super) home: Arc<CudaStream>,
    upload: Option<PendingUpload>,
    is_shared_at_home: AtomicBool,
    /// Whether `visitors` has any, so that the common case takes no lock.
    has_visitors: AtomicBool,
    visitors: Mutex<Vec<Visitor>>,
}

/// A stream other than the home that has used the memory by `&`.
struct Visitor {
    stream: Stream,
    may_write: bool,
}

impl Origin {
    #[inline]
    pub(super) fn new(home: Arc<CudaStream>, upload: Option<PendingUpload>) -> Self {
        Self {
            home,
            upload,
            is_shared_at_home: AtomicBool::new(false),
            has_visitors: AtomicBool::new(false),
            visitors: Mutex::new(Vec::new()),
        }
    }

    /// What a kernel on `stream` that only reads may be given in the place of this memory.
    #[inline]
    pub(super) fn constant(&self, stream: &CudaStream) -> Option<&Constant> {
        let constant = self.upload.as_ref()?.constant()?;
        // A replay has to see later writes to the memory itself.
        (*stream == *self.home && !stream.inner.is_capturing()).then_some(constant)
    }

    /// Call this before every use of the memory.
    #[inline]
    pub(crate) fn prepare(&self, stream: &CudaStream, how: Use) -> Result<(), DriverError> {
        if let Some(upload) = self.upload.as_ref().filter(|upload| upload.constant().is_some()) {
            upload.finish(&self.home.inner)?;
        }
        // cutwater makes a write wait for all readers, and every use by `&` is declared as a read.
        if how == Use::Exclusive {
            return Ok(());
        }
        if how == Use::Shared && stream.inner.is_capturing() {
            expect_undeclared_writes(&stream.inner)?;
        }
        let is_home = *stream == *self.home;
        if is_home {
            self.is_shared_at_home.store(true, Ordering::Relaxed);
            if !self.has_visitors.load(Ordering::Relaxed) {
                return Ok(());
            }
        }
        self.wait_for_others(stream, how, is_home)
    }

    #[cold]
    fn wait_for_others(
        &self,
        stream: &CudaStream,
        how: Use,
        is_home: bool,
    ) -> Result<(), DriverError> {
        if !self.home.context().is_event_tracking() {
            return Ok(());
        }
        let stream = &stream.inner;
        let mut visitors = lock(&self.visitors);
        // A graph cannot wait for another stream, so a replay has only cutwater's order.
        if !stream.is_capturing() {
            let home = (!is_home && self.is_shared_at_home.load(Ordering::Relaxed))
                .then_some(&self.home.inner);
            let conflicting = visitors.iter().filter(|other| other.may_write || how == Use::Shared);
            for other in conflicting.map(|other| &other.stream).chain(home) {
                if !is_same(other, stream) {
                    stream.wait(&other.record()?)?;
                }
            }
            if how == Use::Shared {
                // Later users wait for this stream, which has just waited for the readers.
                visitors.retain(|other| other.may_write);
            }
        }
        if how == Use::Shared && !is_home {
            add(&mut visitors, stream, true);
        }
        self.has_visitors.store(!visitors.is_empty(), Ordering::Relaxed);
        Ok(())
    }

    /// Call this once the work of a [`Use::Read`] is queued. If it were noted any sooner, another
    /// thread could wait for the stream too early to cover the read, and then forget it.
    pub(super) fn note_read(&self, stream: &CudaStream) {
        if *stream != *self.home {
            let mut visitors = lock(&self.visitors);
            add(&mut visitors, &stream.inner, false);
            self.has_visitors.store(true, Ordering::Relaxed);
        }
    }
}

fn add(visitors: &mut Vec<Visitor>, stream: &Stream, may_write: bool) {
    match visitors.iter_mut().find(|known| is_same(&known.stream, stream)) {
        Some(known) => known.may_write |= may_write,
        None => visitors.push(Visitor { stream: stream.clone(), may_write }),
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin").field("home", &self.home).finish_non_exhaustive()
    }
}
