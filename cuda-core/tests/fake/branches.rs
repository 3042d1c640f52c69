//! Captures with work on several streams.

use cutwater_core::{
    ErrorKind::{InvalidArgument, NotCapturable},
    sys::CUresult,
};
use cutwater_testing::assert_refused;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

#[test]
fn a_branch_waits_only_for_a_conflict() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([stream, side], reader) = (streams(&gpu), kernel(&gpu, "r")?);
    let (mut first, mut second) = (stream.zeros::<u8>(9)?, stream.zeros::<u8>(9)?);
    let waits = |work: &mut dyn FnMut() -> Result<()>| {
        count(&fake.calls_during(|| work().unwrap()), "cuStreamWaitEvent")
    };
    let (graph, ()) = stream.capture(|| {
        stream.zero(&mut first)?;
        assert_eq!(waits(&mut || stream.fork(&side).and(stream.fork(&side))), 1);
        assert!(side.is_capturing());
        assert_eq!(waits(&mut || read(&side, &reader, &first)), 0);
        assert_eq!(waits(&mut || read(&stream, &reader, &first)), 0);
        assert_eq!(waits(&mut || stream.zero(&mut second)), 0);
        assert_eq!(waits(&mut || side.copy(&second, &mut first)), 1);
        assert_eq!(waits(&mut || side.zero(&mut second)), 0);
        assert_eq!(waits(&mut || stream.copy(&first, &mut second)), 1);
        side.zero(&mut first)
    })?;
    assert!(!side.is_capturing());
    assert_eq!(fake.calls_during(|| stream.replay(&graph).unwrap()).last(), Some(&"cuGraphLaunch"));
    // This would race with the branch, had that not been joined.
    stream.zero(&mut first)
}

#[test]
fn the_driver_notices_a_missing_edge() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [stream, side] = streams(&gpu);
    let mut memory = stream.zeros::<u8>(9)?;
    let (graph, ()) = stream.capture(|| {
        stream.fork(&side)?;
        stream.zero(&mut memory)?;
        // SAFETY: the fake driver touches no memory.
        let undeclared = |raw, []: [u64; 0]| unsafe {
            cutwater_core::sys::cuMemsetD8Async(memory.as_raw(), 0, 9, raw)
        };
        side.submit([], undeclared).map(drop)
    })?;
    stream.replay(&graph)?;
    assert!(fake.take_violations().concat().contains("race"));
    Ok(())
}

#[test]
fn random_branches_never_race() -> Result<()> {
    with_and_without_pools(|_, gpu| {
        let (all, reader) = (streams::<4>(&gpu), kernel(&gpu, "r")?);
        for seed in 0..40 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut buffers: Vec<_> =
                (0..5).map(|_| all[0].zeros::<u8>(9)).collect::<Result<_>>()?;
            let (graph, ()) = all[0].capture(|| {
                let mut forked = 1;
                for _ in 0..60 {
                    let stream = &all[rng.random_range(0..forked)];
                    let buffer = &mut buffers[rng.random_range(0..5)];
                    match rng.random_range(0..6) {
                        0 if forked < all.len() => {
                            stream.fork(&all[forked])?;
                            forked += 1;
                        }
                        1 => stream.zero(buffer)?,
                        // A later one reuses the block, perhaps on another branch.
                        2 => *buffer = stream.zeros(9)?,
                        3 => stream.upload_into(&[1; 9], buffer)?,
                        _ => read(stream, &reader, buffer)?,
                    }
                }
                Ok(())
            })?;
            all.iter().try_for_each(|stream| stream.replay(&graph))?;
            buffers.iter_mut().try_for_each(|buffer| all[1].zero(buffer))?;
        }
        Ok(())
    })
}

#[test]
fn a_fork_needs_a_stream_of_the_capture_and_of_its_device() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [stream, side, other] = streams(&gpu);
    let remote = Device::new(fake.add_peer())?.stream()?;
    assert_eq!(fake.calls_during(|| stream.fork(&side).unwrap()), [""; 0]);
    stream.capture(|| {
        assert_refused(side.alloc::<u8>(1), NotCapturable, &["`fork`"]);
        assert_refused(other.fork(&side), NotCapturable, &["another stream"]);
        assert_refused(stream.fork(&remote), InvalidArgument, &["its own device"]);
        assert_refused(
            stream.submit([], |_, []| stream.fork(&side))?,
            InvalidArgument,
            &["`submit`"],
        );
        stream.fork(&side)?;
        assert_refused(side.synchronize(), NotCapturable, &["waiting"]);
        // Another thread's work on the branch's stream runs as ever.
        thread::scope(|scope| scope.spawn(|| side.download(&side.zeros::<u8>(9)?)).join().unwrap())
    })?;
    Ok(())
}

#[test]
fn a_failed_call_leaves_no_graph_with_a_missing_edge() -> Result<()> {
    for skipped in 0.. {
        let (fake, gpu) = open(Model::default());
        let [stream, side] = streams(&gpu);
        let mut memory = stream.zeros::<u8>(9)?;
        fake.fail_call(skipped, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let captured = stream.capture(|| {
            stream.fork(&side)?;
            // A step may go on after an error.
            [&stream, &side, &stream, &side].iter().for_each(|own| drop(own.zero(&mut memory)));
            Ok(())
        });
        let failed = fake.failed_call();
        if let Ok((graph, ())) = captured {
            stream.replay(&graph)?;
        }
        stream.zero(&mut memory)?;
        if failed.is_none() {
            break;
        }
    }
    Ok(())
}

#[test]
fn later_captures_reuse_the_hidden_streams() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [stream, side] = streams(&gpu);
    for _ in 0..5 {
        stream.capture(|| stream.fork(&side))?;
        assert!(stream.capture(|| stream.fork(&side).and(side.synchronize())).is_err());
    }
    assert_eq!(fake.live().streams, 4);
    Ok(())
}
