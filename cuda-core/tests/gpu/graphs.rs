//! Graphs that share their temporaries, and graphs with branches.

use cutwater_core::Graph;
use cutwater_testing::Outcome;

use super::*;

const LEN: usize = 1000;

pub(crate) fn graphs_that_share_temporaries_keep_their_results_apart() -> Outcome {
    let gpu = private_context()?;
    let (slow_add, streams) = (SlowAdd::new(&gpu)?, [gpu.stream()?, gpu.stream()?]);
    let stream = &streams[0];
    let (zeroes, mut sums) = (stream.zeros(LEN)?, [stream.zeros(LEN)?, stream.zeros(LEN)?]);
    let (mut graphs, mut in_use) = (Vec::<Graph>::new(), Vec::new());
    for (addend, sum) in [10, 20].into_iter().zip(&mut sums) {
        let (graph, ()) = stream.capture_sharing(&graphs, || {
            let mut hidden = stream.alloc(LEN)?;
            slow_add.run(stream, 0, &zeroes, addend, &mut hidden)?;
            // The other graph would overwrite `hidden` meanwhile, if their replays overlapped.
            slow_add.run(stream, SLOW, &hidden, 1, sum)
        })?;
        graphs.push(graph);
        in_use.push(gpu.memory_stats()?.in_use);
    }
    assert_eq!(in_use[0], in_use[1], "the second graph took memory of its own");
    for _ in 0..3 {
        sums.iter_mut().try_for_each(|sum| stream.zero(sum))?;
        streams.iter().zip(&graphs).try_for_each(|(stream, graph)| stream.replay(graph))?;
        assert_same(&stream.download(&sums[0])?, &[11; LEN], "the first graph");
        assert_same(&stream.download(&sums[1])?, &[21; LEN], "the second graph");
    }
    drop(graphs.remove(0));
    stream.zero(&mut sums[1])?;
    stream.replay(&graphs[0])?;
    assert_same(&stream.download(&sums[1])?, &[21; LEN], "the second graph alone");
    Ok(())
}

pub(crate) fn branches_wait_for_each_others_slow_work() -> Outcome {
    let gpu = private_context()?;
    let (slow_add, stream, side) = (SlowAdd::new(&gpu)?, gpu.stream()?, gpu.stream()?);
    let (mut input, mut sum) = (stream.zeros(LEN)?, stream.zeros(LEN)?);
    let (graph, ()) = stream.capture(|| {
        stream.fork(&side)?;
        let mut hidden = stream.alloc(LEN)?;
        slow_add.run(&stream, SLOW, &input, 1, &mut hidden)?;
        slow_add.run(&side, SLOW, &hidden, 10, &mut input)?;
        drop(hidden);
        // This takes the block of `hidden`, which the branch may still be reading.
        let zeroes = stream.zeros(LEN)?;
        slow_add.run(&stream, 0, &zeroes, 0, &mut sum)?;
        slow_add.run(&side, SLOW, &input, 100, &mut sum)
    })?;
    for expected in [111, 122, 133] {
        stream.replay(&graph)?;
        assert_same(&stream.download(&sum)?, &[expected; LEN], "the branch's last work");
    }
    Ok(())
}
