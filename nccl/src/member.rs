//! What a communicator shares with the graphs that hold its operations.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use cutwater_core::{Access, Result, Stream, error, internal};

use crate::{
    Operation,
    agreement::{NOTE_BYTES, Note, Notes, describe},
    connection::Connection,
    operation::Step,
    watchdog::Watchdog,
};

/// One rank of a communicator.
#[derive(Debug)]
pub(crate) struct Member {
    /// Declared first, so that the work has finished when the connection is closed.
    pub(crate) watchdog: Watchdog,
    pub(crate) connection: Arc<Connection>,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    /// Where the ranks compare the notes of a group.
    pub(crate) side_stream: Stream,
    /// Its lock keeps a group or a replay right behind its notes.
    pub(crate) agreed: Mutex<Agreed>,
}

/// What is the same on all ranks.
#[derive(Debug, Default)]
pub(crate) struct Agreed {
    /// Whether they compare nothing.
    pub(crate) is_trusting: bool,
    /// How many graphs they have begun, which numbers the next.
    pub(crate) graphs: u64,
    /// The number of the graph that they replayed last.
    pub(crate) replayed: Option<u64>,
}

impl Member {
    /// Checks each operation, and gives it with this rank's addresses.
    pub(crate) fn steps(&self, operations: &[Operation<'_>]) -> Result<Vec<Step>> {
        operations.iter().map(|operation| operation.step(self.rank, self.ranks)).collect()
    }

    /// Fails unless the other ranks have the same notes.
    pub(crate) fn compare(&self, Notes { common, by_peer }: Notes) -> Result<()> {
        if let Some(own) = by_peer.get(&self.rank) {
            return self.disagree(own, self.rank, "no match for it");
        }
        let stream = &self.side_stream;
        // This goes alone and first. A rank that repeats a replay has real messages right behind it,
        // which must not meet our notes.
        if let Some(note) = common {
            let (own, mut all) = (stream.upload(&note)?, stream.alloc(self.ranks * NOTE_BYTES)?);
            // SAFETY: whatever the other ranks mean to do, they send notes of this same size first.
            unsafe { self.run(stream, vec![Operation::all_gather(&own, &mut all)]) }?;
            self.expect(&note, 0, &stream.download(&all)?)?;
        }
        if by_peer.is_empty() {
            return Ok(());
        }
        let buffers =
            by_peer.values().map(|note| Ok((stream.upload(note)?, stream.alloc(NOTE_BYTES)?)));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let exchanges = by_peer.keys().zip(&mut buffers).flat_map(|(&peer, (own, theirs))| {
            [Operation::send(own, peer), Operation::receive(theirs, peer)]
        });
        // SAFETY: as above.
        unsafe { self.run(stream, exchanges.collect()) }?;
        by_peer.iter().zip(&buffers).try_for_each(|((&peer, note), (_, theirs))| {
            self.expect(note, peer, &stream.download(theirs)?)
        })
    }

    /// Fails unless each of the `received` notes, which are from rank `first` on, is `own`.
    pub(crate) fn expect(&self, own: &Note, first: usize, received: &[u8]) -> Result<()> {
        self.connection.failure()?;
        match (first..).zip(received.chunks(NOTE_BYTES)).find(|(_, theirs)| theirs != own) {
            Some((rank, theirs)) => self.disagree(own, rank, &format!("\"{}\"", describe(theirs))),
            None => Ok(()),
        }
    }

    fn disagree(&self, own: &Note, rank: usize, theirs: &str) -> Result<()> {
        Err(error!(
            InvalidArgument,
            "rank {} has \"{}\" where rank {rank} has {theirs}; give them matching operations in the \
             same groups and graphs, on a new communicator",
            self.rank,
            describe(own)
        ))
    }

    /// Queues a group outside a capture, and watches it.
    ///
    /// # Safety
    ///
    /// The other ranks run the matching operations.
    pub(crate) unsafe fn run(&self, stream: &Stream, operations: Vec<Operation<'_>>) -> Result<()> {
        let steps = self.steps(&operations)?;
        // The end is marked in the same turn. A second one could wait behind a replay that is stuck
        // behind this very work, which nothing would be watching yet.
        // SAFETY: all memory is declared, `submit` gives a live stream of the current context, and
        // the caller vouches for the rest.
        let end = stream.submit(accesses(operations), |raw, _| unsafe {
            self.connection.issue(&steps, raw)?;
            internal::record_raw(stream.device(), raw)
        })?;
        end.map(|end| self.watchdog.watch(end))
    }
}

pub(crate) fn accesses(operations: Vec<Operation<'_>>) -> Vec<Access<'_>> {
    operations.into_iter().flat_map(|operation| operation.accesses).flatten().collect()
}
