//! Operations inside graphs.

use cutwater_core::{Buffer, Device, ErrorKind::*, Graph, Result, Stream};
use cutwater_nccl::{Communicator, Id, Operation, Reduction::*};
use cutwater_testing::{Outcome, assert_refused};

use crate::{
    assert_disagreement,
    ranks::{self, BRIEF, PATIENT, Rank},
};

/// A graph that sums the first `len` elements of `memory`.
fn summing(Rank { world, stream }: &Rank, memory: &mut Buffer<f32>, len: usize) -> Result<Graph> {
    let sum = || world.run(stream, [Operation::all_reduce(&mut memory.slice_mut(..len)?, Sum)]);
    stream.capture(sum).map(|(graph, ())| graph)
}

#[track_caller]
fn assert_all(stream: &Stream, memory: &Buffer<f32>, expected: f32) {
    let values = stream.download(memory).unwrap();
    assert_eq!(
        values.iter().enumerate().find(|(_, value)| **value != expected),
        None,
        "{expected}"
    );
}

/// The capture is the communicator's first use, so NCCL makes its connections during it.
pub(crate) fn a_branch_reduces_while_the_graph_goes_on(rank: usize) -> Outcome {
    const LENGTHS: [usize; 3] = [1, 1001, 1 << 19];
    let Rank { world, stream } = Rank::join(rank, PATIENT)?;
    let side = stream.device().stream()?;
    let buffers =
        || LENGTHS.iter().map(|&len| stream.zeros::<f32>(len)).collect::<Result<Vec<_>>>();
    let (mut inputs, mut sums, mut received) = (buffers()?, buffers()?, buffers()?);
    let (graph, ()) = stream.capture(|| {
        stream.fork(&side)?;
        let mut gradients = Vec::new();
        for (input, received) in inputs.iter().zip(&mut received) {
            let mut gradient = stream.alloc(input.len())?;
            stream.copy(input, &mut gradient)?;
            let sum = Operation::all_reduce(&mut gradient, Sum);
            let ring = [Operation::send(input, 1 - rank), Operation::receive(received, 1 - rank)];
            world.run(&side, ring.into_iter().chain([sum]))?;
            gradients.push(gradient);
        }
        gradients.iter().zip(&mut sums).try_for_each(|(gradient, sum)| stream.copy(gradient, sum))
    })?;
    for step in 0..8 {
        inputs.iter_mut().try_for_each(|input| stream.fill(input, (10 * step + rank) as f32))?;
        [&stream, &side][step % 2].replay(&graph)?;
        if step % 4 == 3 {
            sums.iter().for_each(|sum| assert_all(&stream, sum, (20 * step + 1) as f32));
            received.iter().for_each(|own| assert_all(&side, own, (10 * step + 1 - rank) as f32));
        }
    }
    Ok(world.synchronize()?)
}

pub(crate) fn replays_mix_with_other_work_and_outlive_the_communicator(rank: usize) -> Outcome {
    let (own, other) = (Rank::join(rank, PATIENT)?, Rank::join(rank, PATIENT)?.world);
    let Rank { world, stream } = &own;
    let mut memory = stream.upload(&[1f32; 5000])?;
    // A capture that is given up leaves the ranks in step.
    let open = stream.begin_capture()?;
    world.run(stream, [Operation::all_reduce(&mut memory, Sum)])?;
    drop(open);
    let once = summing(&own, &mut memory, 5000)?;
    let (twice, ()) = stream.capture(|| {
        [&other, world]
            .iter()
            .try_for_each(|world| world.run(stream, [Operation::all_reduce(&mut memory, Sum)]))
    })?;
    for graph in [&once, &once, &twice, &twice, &once] {
        stream.replay(graph)?;
        world.run(stream, [Operation::all_reduce(&mut memory, Sum)])?;
    }
    assert_all(stream, &memory, 4096.0);
    // A repeated replay does not wait for the other rank, which here waits for it.
    ranks::in_order(rank, || Ok(stream.replay(&once)?))?;
    drop(once);
    let stream = stream.clone();
    drop((own, other));
    stream.replay(&twice)?;
    assert_all(&stream, &memory, 32768.0);
    Ok(())
}

pub(crate) fn ranks_that_capture_differently_are_stopped(rank: usize) -> Outcome {
    let own = Rank::join(rank, PATIENT)?;
    let mut memory = own.stream.zeros(5)?;
    assert_disagreement(
        summing(&own, &mut memory, 4 + rank),
        &["in graph 0", "4 × f32", "5 × f32"],
    );
    Ok(())
}

/// The ranks replay a short graph. Rank 0 then repeats that, and rank 1 does as `deviate` says with
/// a long one.
fn out_of_step(rank: usize, deviate: fn(&Rank, &Graph) -> Result<()>, what: &str) -> Outcome {
    const LEN: usize = 1 << 20;
    let own = Rank::join(rank, PATIENT)?;
    let (Rank { world, stream }, mut memory) = (&own, own.stream.upload(&vec![1.0; LEN])?);
    let [short, long] = [summing(&own, &mut memory, 100)?, summing(&own, &mut memory, LEN)?];
    stream.replay(&short)?;
    world.synchronize()?;
    if rank == 0 {
        world.set_timeout(BRIEF);
        let repeated = stream.replay(&short).and_then(|()| world.synchronize());
        assert_refused(repeated, CommunicatorLost, &[]);
    } else {
        assert_disagreement(deviate(&own, &long), &[what, "rank 0 has \"replay graph 0\""]);
    }
    assert!(stream.replay(&short).is_err());
    assert!(stream.download(&memory)?[100..].iter().all(|&value| value == 1.0));
    Ok(())
}

pub(crate) fn a_rank_that_replays_another_graph_is_stopped(rank: usize) -> Outcome {
    out_of_step(rank, |own, long| own.stream.replay(long), "replay graph 1")
}

pub(crate) fn a_rank_that_runs_a_group_instead_is_stopped(rank: usize) -> Outcome {
    let run = |Rank { world, stream }: &Rank, _: &Graph| {
        let (mut summed, sent) = (stream.zeros::<f32>(999)?, stream.zeros::<f32>(9)?);
        world.run(stream, [Operation::all_reduce(&mut summed, Sum), Operation::send(&sent, 0)])
    };
    out_of_step(rank, run, "all-reduce 999 × f32")
}

/// After one replay, rank 1 does as `leave` says, and rank 0 goes on.
fn left_alone(rank: usize, leave: fn() -> Outcome, words: &[&str]) -> Outcome {
    let Rank { world, stream } = Rank::join(rank, PATIENT)?;
    let side = stream.device().stream()?;
    let mut buffers = (0..300).map(|_| stream.zeros::<f32>(4)).collect::<Result<Vec<_>>>()?;
    // These are more transfers than NCCL can queue once it has been aborted.
    let (graph, ()) = stream.capture(|| {
        stream.fork(&side)?;
        (0..8).try_for_each(|_| {
            world.run(&side, buffers.iter_mut().map(|own| Operation::broadcast(own, 1)))
        })
    })?;
    stream.replay(&graph)?;
    world.synchronize()?;
    if rank == 1 {
        return leave();
    }
    ranks::signal()?;
    world.set_timeout(BRIEF);
    let replayed = (0..5000).try_for_each(|_| stream.replay(&graph));
    // This wait knows nothing of NCCL.
    stream.synchronize()?;
    assert_refused(replayed, CommunicatorLost, words);
    assert_refused(world.synchronize(), CommunicatorLost, words);
    drop((world, graph));
    stream.fill(&mut buffers[0], 7.0)?;
    assert_all(&stream, &buffers[0], 7.0);
    Ok(())
}

pub(crate) fn timeout_ends_a_replay_with_a_dead_rank(rank: usize) -> Outcome {
    left_alone(rank, ranks::die, &[])
}

pub(crate) fn timeout_ends_a_replay_with_a_silent_rank(rank: usize) -> Outcome {
    left_alone(rank, ranks::fall_silent, &["took more than", "a rank has died, is late"])
}

pub(crate) fn memory_that_nccl_could_register_is_refused() -> Outcome {
    let gpu = Device::new(0)?;
    let (world, stream) = (Communicator::new(&gpu, &Id::new()?, 0, 1, PATIENT)?, gpu.stream()?);
    let (mut growable, mut ordinary) =
        (stream.alloc_growable::<f32>(1 << 20)?, stream.zeros::<f32>(9)?);
    growable.grow(9)?;
    let source = stream.upload(&[3f32; 9])?;
    let (graph, ()) = stream.capture(|| {
        let refused = world.run(&stream, [Operation::broadcast(&mut growable, 0)]);
        assert_refused(refused, NotCapturable, &["NCCL_GRAPH_REGISTER=0"]);
        world.run(&stream, [Operation::all_gather(&source, &mut ordinary)])
    })?;
    stream.replay(&graph)?;
    assert_all(&stream, &ordinary, 3.0);
    world.abort();
    assert_refused(stream.replay(&graph), CommunicatorLost, &["aborted"]);
    Ok(())
}
