//! Order across streams, with work slow enough that a missing wait gives wrong values.

use std::time::Duration;

use cutwater_testing::Outcome;

use super::*;

const LEN: usize = 1000;

pub(crate) fn a_read_waits_for_a_slow_write() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, writer, reader) = (SlowAdd::new(&gpu)?, gpu.stream()?, gpu.stream()?);
    let (zeroes, mut sum) = (writer.zeros(LEN)?, writer.zeros(LEN)?);
    for (addend, hands_off) in [(1, false), (2, true)] {
        slow_add.run(&writer, SLOW, &zeroes, addend, &mut sum)?;
        if hands_off {
            writer.hand_off(&mut sum)?;
        }
        assert_eq!(reader.download(&sum)?, [addend; LEN]);
    }
    Ok(())
}

pub(crate) fn a_write_and_a_free_wait_for_slow_reads() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, owner, readers) =
        (SlowAdd::new(&gpu)?, gpu.stream()?, [gpu.stream()?, gpu.stream()?]);
    for frees in [false, true] {
        let mut sums = [owner.zeros(LEN)?, owner.zeros(LEN)?];
        let mut source = owner.upload(&[5; LEN])?;
        // The first reader finishes last.
        slow_add.run(&readers[0], 2 * SLOW, &source, 1, &mut sums[0])?;
        slow_add.run(&readers[1], SLOW, &source, 1, &mut sums[1])?;
        if frees {
            drop(source);
            source = owner.alloc(LEN)?;
        }
        owner.zero(&mut source)?;
        assert_eq!([owner.download(&sums[0])?, owner.download(&sums[1])?], [[6; LEN]; 2]);
    }
    Ok(())
}

pub(crate) fn events_time_and_order_work() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, worker, follower) = (SlowAdd::new(&gpu)?, gpu.stream()?, gpu.stream()?);
    let (zeroes, mut sum) = (worker.zeros(LEN)?, worker.zeros(LEN)?);
    let start = worker.record()?;
    slow_add.run(&worker, SLOW, &zeroes, 1, &mut sum)?;
    let end = worker.record()?;
    follower.wait(&end)?;
    follower.synchronize()?;
    assert!(end.is_complete()? && worker.is_idle()?);
    assert!(end.elapsed_since(&start)? > Duration::ZERO);
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    Ok(())
}
