//! Operations inside graphs.
//!
//! The ranks compare each group as it is captured, and give their graphs one number. But they could
//! still replay different graphs, so each replay is *announced*: the ranks gather notes with that
//! number, in the same exchange that comes before any collective.
//!
//! A rank that repeats the graph that all replayed last does not read the notes, and so does not
//! wait. Any other rank does, and runs nothing unless they all match its own. So if one rank repeats,
//! each of the others either replays the same graph or runs nothing.
#![allow(unsafe_code)]

use std::{
    env,
    sync::{Arc, Mutex},
};

use cutwater_core::{
    Buffer, Result, Stream, error,
    internal::{self, Escort, InTurn, lock},
};

use crate::{
    Operation,
    agreement::{NOTE_BYTES, Note, Notes, note},
    host_nodes::{self, HostCall},
    member::{Agreed, Member, accesses},
};

/// A replay waits until the one before the last has ended: the watched work is each one's
/// announcement and its end. After an abort, all the kernels that are queued have to give up.
const MOST_PENDING: usize = 3;

/// The communicators that have operations in one graph, in the order of their first.
#[derive(Default)]
pub(crate) struct Parts(Mutex<Vec<Part>>);

/// One communicator's part in a graph.
struct Part {
    member: Arc<Member>,
    number: u64,
    announcement: Buffer<u8>,
    /// Every rank's announcement. Each group is declared to write it, which keeps the groups in
    /// order whatever branches they are on.
    gathered: Buffer<u8>,
    host_calls: Vec<Arc<HostCall>>,
}

fn announcement(number: u64) -> Note {
    note(&format!("replay graph {number}"))
}

fn is_off(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| value.trim() == "0")
}

/// Refuses what NCCL would get wrong in a graph.
pub(crate) fn check(operations: &[Operation<'_>]) -> Result<()> {
    if is_off("NCCL_GRAPH_MIXING_SUPPORT") {
        return Err(error!(
            Unsupported,
            "with NCCL_GRAPH_MIXING_SUPPORT=0, NCCL does not keep replays in order with its other \
             work; unset it"
        ));
    }
    // NCCL registers what it can of a graph's memory with the other ranks, and the outcome is
    // undefined unless they all can. It cannot for the memory of a pool.
    let mut used = operations.iter().filter(|operation| !operation.is_empty());
    let is_ordinary = |operation: &Operation<'_>| {
        operation.accesses.iter().flatten().all(internal::is_from_allocator)
    };
    if used.all(is_ordinary) || is_off("NCCL_GRAPH_REGISTER") {
        return Ok(());
    }
    Err(error!(
        NotCapturable,
        "in a graph, NCCL could register growable, shared, managed or foreign memory on some ranks \
         and not on others; use an ordinary buffer, or set NCCL_GRAPH_REGISTER=0 on every rank"
    ))
}

impl Parts {
    /// Has the ranks agree on a group, and adds it to the capture of `stream`.
    pub(crate) fn capture(
        &self,
        member: &Arc<Member>,
        agreed: &mut Agreed,
        stream: &Stream,
        operations: Vec<Operation<'_>>,
    ) -> Result<()> {
        let (mut parts, steps) = (lock(&self.0), member.steps(&operations)?);
        let known = parts.iter().position(|part| Arc::ptr_eq(&part.member, member));
        let place = known.unwrap_or(parts.len());
        internal::outside_capture(|| {
            if known.is_none() {
                parts.push(Part::begin(member, agreed)?);
            }
            match agreed.is_trusting {
                true => Ok(()),
                false => member.compare(Notes::of(member.rank, &steps, Some(parts[place].number))),
            }
        })?;
        member.connection.note_graph();
        let (Part { gathered, host_calls, .. }, connection) =
            (&mut parts[place], &member.connection);
        let mut accesses = accesses(operations);
        accesses.push(gathered.write());
        // SAFETY: the steps were checked, and the graph keeps their memory and the communicator.
        // The other ranks have the matching ones in their graph of this number, or were vouched for,
        // and `replay` lets this graph meet no other work of theirs. The capture is this thread's,
        // and its graph keeps the host calls.
        stream.submit(accesses, |raw, _| unsafe {
            host_nodes::guard(raw, connection, host_calls, || connection.issue(&steps, raw))
        })?
    }
}

impl Part {
    fn begin(member: &Arc<Member>, agreed: &mut Agreed) -> Result<Self> {
        let (number, stream) = (agreed.graphs, &member.side_stream);
        if !agreed.is_trusting {
            let common = Some(note(&format!("capture graph {number}")));
            member.compare(Notes { common, by_peer: Default::default() })?;
        }
        agreed.graphs += 1;
        Ok(Self {
            member: member.clone(),
            number,
            announcement: stream.upload(&announcement(number))?,
            gathered: stream.alloc(member.ranks * NOTE_BYTES)?,
            host_calls: Vec::new(),
        })
    }

    fn announce(&mut self, agreed: &mut Agreed, stream: &Stream) -> Result<()> {
        if agreed.is_trusting {
            return Ok(());
        }
        let exchange = Operation::all_gather(&self.announcement, &mut self.gathered);
        // SAFETY: whatever the other ranks mean to do, they send notes of this same size first.
        unsafe { self.member.run(stream, vec![exchange]) }?;
        if agreed.replayed.replace(self.number) == Some(self.number) {
            return Ok(());
        }
        self.member.expect(&announcement(self.number), 0, &stream.download(&self.gathered)?)
    }
}

impl Escort for Parts {
    fn replay(&self, stream: &Stream, queue: &dyn Fn(InTurn<'_>) -> Result<()>) -> Result<()> {
        let mut parts = lock(&self.0);
        let mut members: Vec<_> = parts.iter().map(|part| part.member.clone()).collect();
        // All threads lock communicators in order of address, so that they cannot deadlock.
        members.sort_unstable_by_key(Arc::as_ptr);
        let mut agreed: Vec<_> = members.iter().map(|member| lock(&member.agreed)).collect();
        for member in &members {
            member.watchdog.make_room(MOST_PENDING)?;
            member.connection.failure()?;
        }
        let announced = parts.iter_mut().try_for_each(|part| {
            let place =
                members.partition_point(|member| Arc::as_ptr(member) < Arc::as_ptr(&part.member));
            part.announce(&mut agreed[place], stream)
        });
        let queued = announced.and_then(|()| {
            queue(&|(launch, raw)| {
                let holds = members.iter().map(|member| member.connection.hold_off_abort());
                let _holds = holds.collect::<Result<Vec<_>>>()?;
                launch()?;
                members.iter().try_for_each(|member| {
                    // SAFETY: a replay's turn has a live stream of the current context.
                    let end = unsafe { internal::record_raw(stream.device(), raw) };
                    end.map(|end| member.watchdog.watch(end))
                })
            })
        });
        // A rank that went on after this would answer the others' graphs with its next notes.
        queued.inspect_err(|error| {
            members.iter().for_each(|member| drop(member.connection.abort(error.clone())));
        })
    }
}
