//! Conflicting work is ordered, and other work is not.

use std::{mem, panic, thread};

use cutwater_core::{ErrorKind, sys};
use cutwater_testing::assert_refused;

use super::*;

#[test]
fn the_fake_driver_notices_a_race_that_bypasses_us() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [first, second] = streams(&gpu);
    let buffer = first.zeros::<u8>(64)?;
    // SAFETY: the fake driver touches no memory.
    let _ = second
        .submit([], |raw, []| unsafe { sys::cuMemsetD8Async(buffer.as_raw(), 0, 1, raw) })??;
    assert!(fake.take_violations()[0].contains("race"));
    mem::forget(buffer);
    Ok(())
}

#[test]
fn one_stream_costs_no_other_call() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let (stream, reader) = (gpu.stream()?, kernel(&gpu, "r")?);
    let mut buffer = stream.alloc::<f32>(100)?;
    let calls = fake.calls_during(|| {
        stream.zero(&mut buffer).unwrap();
        read(&stream, &reader, &buffer).unwrap();
        stream.zero(&mut buffer).unwrap();
        drop(buffer);
    });
    assert_eq!(calls, ["cuMemsetD8Async", "cuLaunchKernel", "cuMemsetD8Async"]);
    Ok(())
}

#[test]
fn readers_wait_once_for_the_writer_and_never_for_each_other() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([writer, first, second], reader) = (streams(&gpu), kernel(&gpu, "r")?);
    let buffer = writer.zeros::<f32>(100)?;
    let calls = fake.calls_during(|| {
        for stream in [&first, &second, &writer, &first, &second] {
            read(stream, &reader, &buffer).unwrap();
        }
    });
    assert_eq!(count(&calls, "cuStreamWaitEvent"), 2);
    Ok(())
}

#[test]
fn a_write_waits_for_every_reader() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([writer, first, second], reader) = (streams(&gpu), kernel(&gpu, "r")?);
    let mut buffer = writer.zeros::<f32>(100)?;
    read(&first, &reader, &buffer)?;
    read(&second, &reader, &buffer)?;
    let calls = fake.calls_during(|| writer.zero(&mut buffer).unwrap());
    assert_eq!(count(&calls, "cuStreamWaitEvent"), 2);
    Ok(())
}

#[test]
fn one_wait_serves_all_the_buffers_of_a_call() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [first, second] = streams(&gpu);
    let (from, mut to) = (first.zeros::<u8>(9)?, first.zeros::<u8>(9)?);
    let calls = fake.calls_during(|| second.copy(&from, &mut to).unwrap());
    assert_eq!(calls, ["cuEventRecord", "cuStreamWaitEvent", "cuMemcpyDtoDAsync_v2"]);
    Ok(())
}

#[test]
fn dropping_a_stream_or_opening_the_device_again_skips_no_wait() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let again = Device::new(fake.ordinal)?;
    // SAFETY: the primary context is never destroyed.
    assert_eq!([again, unsafe { Device::borrow_raw(gpu.as_raw()) }?], [gpu; 2]);
    let later = again.stream()?;
    let mut buffer = gpu.stream()?.zeros::<u8>(9)?;
    assert_eq!(
        count(&fake.calls_during(|| later.zero(&mut buffer).unwrap()), "cuStreamWaitEvent"),
        1
    );
    Ok(())
}

#[test]
fn streams_past_the_width_of_the_mask_are_ordered_too() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let (streams, reader) = (streams::<70>(&gpu), kernel(&gpu, "r")?);
    let mut buffer = streams[69].zeros::<u8>(9)?;
    for writer in [68, 0, 67, 67, 1] {
        streams[writer].zero(&mut buffer)?;
        streams[60..].iter().try_for_each(|stream| read(stream, &reader, &buffer))?;
    }
    drop(buffer);
    assert_eq!(fake.take_violations(), [""; 0]);
    Ok(())
}

#[test]
fn halves_written_by_two_threads_are_both_waited_for() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [left, right, whole] = streams(&gpu);
    let mut buffer = whole.alloc::<u8>(64)?;
    for _ in 0..500 {
        let (mut front, mut back) = buffer.split_at_mut(32)?;
        thread::scope(|scope| {
            scope.spawn(|| (0..3).for_each(|_| left.zero(&mut front).unwrap()));
            scope.spawn(|| (0..3).for_each(|_| right.zero(&mut back).unwrap()));
        });
        // One call may hold both halves.
        left.copy(&front, &mut back)?;
        #[expect(clippy::forget_non_drop, reason = "nothing may come to depend on their drop")]
        mem::forget((front, back));
        whole.zero(&mut buffer)?;
    }
    assert_eq!(fake.take_violations(), [""; 0]);
    Ok(())
}

#[test]
fn a_hand_off_does_not_wait_for_later_work() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let [producer, consumer] = streams(&gpu);
    let mut handed = producer.zeros::<u8>(9)?;
    producer.hand_off(&mut handed)?;
    let _later_work = producer.zeros::<u8>(9)?;
    consumer.download(&handed)?;
    assert!(!producer.is_idle()?);
    Ok(())
}

#[test]
fn a_write_after_a_hand_off_is_seen_by_the_next_reader() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([first, second], reader) = (streams(&gpu), kernel(&gpu, "r")?);
    let mut buffer = first.zeros::<u8>(9)?;
    first.hand_off(&mut buffer)?;
    read(&second, &reader, &buffer)?;
    second.zero(&mut buffer)?;
    read(&first, &reader, &buffer)?;
    assert_eq!(fake.take_violations(), [""; 0]);
    Ok(())
}

#[test]
fn submit_refuses_to_nest_and_survives_a_panic() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let mut buffer = stream.alloc::<u8>(64)?;
    let (mut front, mut back) = buffer.split_at_mut(32)?;
    let nested = stream.submit([front.write()], |_, _| stream.zero(&mut back))?;
    assert_refused(nested, ErrorKind::InvalidArgument, &["inside a `submit`"]);

    let work = || stream.submit(vec![front.write()], |_, _| panic::resume_unwind(Box::new(())));
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(work)).is_err());
    stream.zero(&mut back)
}
