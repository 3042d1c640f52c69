//! One rank's part in a group of GPUs.
#![allow(unsafe_code)]

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cutwater_core::{
    Device, Result, Stream, error,
    internal::{self, lock},
};

use crate::{
    Id, Operation,
    agreement::Notes,
    connection::Connection,
    graph::{self, Parts},
    member::Member,
    watchdog::Watchdog,
};

/// After an abort each queued kernel takes up to a tenth of a second to give up, so their number is bounded.
const MOST_PENDING: usize = 16;

/// One rank's connection to the others. Threads may share it, and then take turns.
///
/// If a rank dies or an operation outlasts the timeout, the communicator is aborted. Its queued
/// work then ends with arbitrary results, and [`synchronize`](Self::synchronize) and each later call
/// give the error. So may the results of another rank in the same operation be arbitrary, and that
/// rank may learn of it only at its next one. Dropping a communicator waits for its work. A graph
/// with its operations keeps the connection open, and can still be replayed.
#[derive(Debug)]
#[doc(alias = "ncclComm_t", alias = "Comm")]
pub struct Communicator(Arc<Member>);

impl Communicator {
    /// Joins as `rank` of `ranks`, and waits for the others to. Each rank needs its own GPU, and its
    /// own thread or process.
    ///
    /// `timeout` bounds this wait, and the time that any operation stays the oldest unfinished one.
    /// That includes the work ahead of it on its stream, on this rank and on the others.
    #[doc(alias = "ncclCommInitRank")]
    #[doc(alias = "ncclCommInitRankConfig")]
    pub fn new(
        device: &Device,
        id: &Id,
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let (Ok(count), true) = (i32::try_from(ranks), rank < ranks) else {
            return Err(error!(
                InvalidArgument,
                "there is no rank {rank} of {ranks}; count ranks from 0, and have fewer than 2³¹"
            ));
        };
        if *device != Device::new(device.ordinal())? {
            return Err(error!(
                Unsupported,
                "NCCL works in the primary context of {device}; use `Device::new`"
            ));
        }
        let side_stream = device.stream()?;
        let connection = Arc::new(Connection::open(device, id, [rank as i32, count], timeout)?);
        let watchdog = Watchdog::new(connection.clone())?;
        let agreed = Mutex::default();
        Ok(Self(Arc::new(Member { watchdog, connection, rank, ranks, side_stream, agreed })))
    }

    /// Replaces the timeout that [`new`](Self::new) was given, for unfinished work too.
    pub fn set_timeout(&self, timeout: Duration) {
        self.0.connection.set_timeout(timeout);
    }

    /// Stops the ranks from comparing their operations and replays, so that [`run`](Self::run)
    /// returns without waiting for them or for earlier operations.
    ///
    /// # Safety
    ///
    /// Every rank does this at the same point. From then on they run matching operations in the
    /// same order, those of replays included: the same kind, type, length, reduction and root, and
    /// a receive for each send.
    pub unsafe fn assume_agreement(&mut self) {
        lock(&self.0.agreed).is_trusting = true;
    }

    /// The number of this rank, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    /// Queues a group of operations, which make progress together. A send and a receive that wait
    /// for each other, as in a ring, must be in one group.
    ///
    /// The ranks first compare their groups, and for that this waits for the others to get here and
    /// for the communicator's earlier work. All must have the same collectives, and each pair the
    /// same messages. A rank that sees a difference runs nothing, and aborts.
    ///
    /// # In a graph
    ///
    /// Inside a [capture](Stream::capture) the ranks compare the group now, and not at each replay.
    /// Every rank must be capturing a graph with a `run` in it, if only an empty one, and they must
    /// then [replay](Stream::replay) those graphs in step. If they do not, or one dies, the
    /// communicator is aborted and later replays give its error.
    ///
    /// A replay counts as one operation for the timeout. It waits for the other ranks if the last
    /// replay was of another graph, and otherwise only for the replay before the last to end.
    ///
    /// The memory must be that of ordinary buffers, unless `NCCL_GRAPH_REGISTER` is 0. To overlap
    /// the group with other work, run it on a [forked](Stream::fork) stream.
    #[doc(alias = "ncclGroupStart", alias = "ncclGroupEnd", alias = "group")]
    pub fn run<'a>(
        &self,
        stream: &Stream,
        operations: impl IntoIterator<Item = Operation<'a>>,
    ) -> Result<()> {
        let (member, operations) = (&self.0, Vec::from_iter(operations));
        // All that can be refused is refused before another rank has heard of it.
        let steps = member.steps(&operations)?;
        internal::check_device(stream, member.connection.device)?;
        let accesses = operations.iter().flat_map(|operation| operation.accesses.iter().flatten());
        internal::check_devices(stream, accesses)?;
        let parts = internal::escort::<Parts>(stream)?;
        if parts.is_some() {
            graph::check(&operations)?;
        }

        let mut agreed = lock(&member.agreed);
        member.watchdog.make_room(MOST_PENDING)?;
        member.connection.failure()?;
        let queued = match parts {
            Some(parts) => parts.capture(member, &mut agreed, stream, operations),
            None => {
                let compared = match agreed.is_trusting {
                    true => Ok(()),
                    false => member.compare(Notes::of(member.rank, &steps, None)),
                };
                // SAFETY: the ranks have agreed or were vouched for.
                compared.and_then(|()| unsafe { member.run(stream, operations) })
            }
        };
        // A rank that went on after this would answer the others' operations with its next notes.
        queued.or_else(|error| member.connection.abort(error))
    }

    /// Waits for all operations and replays so far, and gives any error that this rank has met.
    pub fn synchronize(&self) -> Result<()> {
        self.0.connection.failure()?;
        self.0.watchdog.wait()?;
        self.0.connection.poll()
    }

    /// Ends the queued work without waiting for the other ranks or the timeout. Later calls and
    /// replays fail.
    #[doc(alias = "ncclCommAbort")]
    pub fn abort(&self) {
        let aborted = error!(CommunicatorLost, "the communicator was aborted; make a new one");
        let _ = self.0.connection.abort(aborted);
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // The member waits too, but a graph may keep it.
        let _ = self.0.watchdog.wait();
    }
}
