//! Has the ranks compare their operations before any is run.
//!
//! NCCL trusts them to match. Where they do not, one rank can write past the end of another's
//! buffer. Notes all have one size, so exchanging them is safe whatever they say.

use std::collections::BTreeMap;

use crate::operation::{Kind, Step};

/// A digest of some operations, then the start of their description, for the error message.
pub(crate) type Note = [u8; NOTE_BYTES];
pub(crate) const NOTE_BYTES: usize = 128;
const DIGEST_BYTES: usize = 16;

/// What one rank has to compare for one group of operations.
#[derive(Debug)]
pub(crate) struct Notes {
    /// For all ranks, if there are collectives.
    pub(crate) common: Option<Note>,
    /// For each rank that it sends to or receives from. Both ends write the same note.
    pub(crate) by_peer: BTreeMap<usize, Note>,
}

pub(crate) fn note(text: &str) -> Note {
    // FNV-1a, which unlike the standard hasher is the same in every build.
    let (basis, prime) = (0x6c62_272e_07bb_0142_62b8_2175_6295_c58d_u128, (1 << 88) + 0x13b);
    let digest =
        text.bytes().fold(basis, |digest, byte| (digest ^ u128::from(byte)).wrapping_mul(prime));
    let mut bytes = digest.to_le_bytes().into_iter().chain(text.bytes());
    std::array::from_fn(|_| bytes.next().unwrap_or(b' '))
}

pub(crate) fn describe(note: &[u8]) -> String {
    String::from_utf8_lossy(&note[DIGEST_BYTES..]).trim_end().into()
}

impl Notes {
    /// The notes of a group that runs now, or that goes into the graph with this number.
    pub(crate) fn of(rank: usize, steps: &[Step], graph: Option<u64>) -> Self {
        let place = graph.map_or(String::new(), |number| format!("in graph {number}, "));
        let note = |parts: &[String]| note(&format!("{place}{}", parts.join(", ")));
        let mut collectives = Vec::new();
        // The messages with each peer: those from the lower rank, and those from the higher.
        let mut messages = BTreeMap::<usize, [Vec<String>; 2]>::new();
        for step in steps {
            let (peer, [from, to]) = match step.kind {
                Kind::Send(to) => (to, [rank, to]),
                Kind::Receive(from) => (from, [from, rank]),
                _ => {
                    collectives.push(step.to_string());
                    continue;
                }
            };
            let way = usize::from(from > to || from == to && step.kind == Kind::Receive(rank));
            let message = format!("{} × {} from rank {from} to {to}", step.len(), step.dtype);
            messages.entry(peer).or_default()[way].push(message);
        }
        let common = (!collectives.is_empty()).then(|| note(&collectives));
        let by_peer = messages.into_iter().filter_map(|(peer, ways)| {
            // A rank's messages to itself get a note only if they do not match each other.
            (peer != rank || ways[0] != ways[1]).then(|| (peer, note(&ways.concat())))
        });
        Self { common, by_peer: by_peer.collect() }
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::DType::{self, F32, I32};

    use super::*;
    use crate::{Reduction::*, operation::tests::step};

    fn notes(rank: usize, steps: &[(Kind, DType, usize)]) -> Notes {
        let steps: Vec<_> =
            steps.iter().map(|&(kind, dtype, len)| step(kind, dtype, [len; 2])).collect();
        Notes::of(rank, &steps, None)
    }

    #[test]
    fn collectives_agree_only_if_they_are_the_same() {
        let common = |rank, last| {
            notes(rank, &[&[(Kind::AllGather, F32, 9); 20][..], &[last]].concat()).common.unwrap()
        };
        let sum = (Kind::AllReduce(Sum), F32, 5);
        assert_eq!(common(0, sum), common(1, sum));
        for other in [(sum.0, F32, 6), (sum.0, I32, 5), (Kind::AllReduce(Max), F32, 5)] {
            assert_ne!(common(0, sum), common(1, other));
        }
        assert!(describe(&common(0, sum)).starts_with("all-gather parts of 9 × f32, all-gather"));
    }

    #[test]
    fn a_group_agrees_only_within_one_graph() {
        let steps = [Kind::AllGather, Kind::Send(1)].map(|kind| step(kind, F32, [5; 2]));
        let [now, first, second] =
            [None, Some(0), Some(1)].map(|graph| Notes::of(0, &steps, graph));
        for other in [now, second] {
            assert!(first.common != other.common && first.by_peer != other.by_peer);
        }
    }

    #[test]
    fn both_ends_of_a_message_write_one_note() {
        let first = notes(
            0,
            &[(Kind::Send(2), F32, 5), (Kind::Receive(2), I32, 7), (Kind::Send(1), F32, 1)],
        );
        let third =
            |len| notes(2, &[(Kind::Send(0), I32, 7), (Kind::Receive(0), F32, len)]).by_peer[&0];
        assert_eq!((first.common, first.by_peer[&2]), (None, third(5)));
        assert_ne!(first.by_peer[&2], third(4));
        assert_ne!(
            notes(0, &[(Kind::Send(1), F32, 5)]).by_peer[&1],
            notes(1, &[(Kind::Send(0), F32, 5)]).by_peer[&0]
        );
        let to_itself =
            |len| notes(1, &[(Kind::Send(1), F32, 5), (Kind::Receive(1), F32, len)]).by_peer.len();
        assert_eq!([5, 4].map(to_itself), [0, 1]);
    }
}
