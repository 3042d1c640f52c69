//! The cache, the accounts and running out of memory.

use cutwater_core::ErrorKind::OutOfMemory;
use cutwater_testing::assert_refused;

use super::*;

#[test]
fn a_hit_makes_no_driver_call() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let stream = gpu.stream()?;
        let address = stream.zeros::<u8>(MIB)?.as_raw();
        let calls = fake
            .calls_during(|| assert_eq!(stream.alloc::<u8>(MIB - 9).unwrap().as_raw(), address));
        assert_eq!(calls, [""; 0]);
        Ok(())
    })
}

#[test]
fn the_accounts_follow_buffers_and_trimming() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let stream = gpu.stream()?;
        let accounts =
            || gpu.memory_stats().map(|stats| [stats.in_use, stats.peak_in_use, stats.reserved]);
        let _kept = stream.zeros::<u8>(MIB)?;
        drop(stream.zeros::<u8>(2 * MIB)?);
        assert_eq!(accounts()?, [MIB, 3 * MIB, 3 * MIB]);
        gpu.trim_memory()?;
        assert_eq!((accounts()?, fake.live().allocations), ([MIB, 3 * MIB, MIB], 1));
        Ok(())
    })
}

#[test]
fn a_full_device_flushes_the_cache_and_recovers() -> Result<()> {
    let (_fake, gpu) = open(Model { memory: 40 * MIB, pools: false, ..Model::default() });
    let [first, second] = streams(&gpu);
    drop(first.zeros::<u8>(32 * MIB)?);
    let held = second.zeros::<u8>(30 * MIB)?;
    assert_refused(
        first.alloc::<u8>(16 * MIB),
        OutOfMemory,
        &["16.00 MiB", "30.00 MiB", "40.00 MiB"],
    );
    drop(held);
    assert_eq!(first.zeros::<u8>(16 * MIB)?.len(), 16 * MIB);
    Ok(())
}

#[test]
fn the_limit_covers_the_cache_too() -> Result<()> {
    let (_fake, gpu) = open(Model { pools: false, ..Model::default() });
    let stream = gpu.stream()?;
    let (kept, late) = (stream.zeros::<u8>(4 * MIB)?, stream.zeros::<u8>(16 * MIB)?);
    drop(stream.zeros::<u8>(8 * MIB)?);
    gpu.set_memory_limit(Some(10 * MIB))?;
    drop(late);
    assert_eq!(gpu.memory_stats()?.reserved, kept.len());
    assert_refused(stream.alloc::<u8>(8 * MIB), OutOfMemory, &["allows 10.00 MiB"]);
    gpu.set_memory_limit(None)?;
    stream.alloc::<u8>(8 * MIB).map(drop)
}

#[test]
fn sizes_that_never_repeat_do_not_pile_up() -> Result<()> {
    with_and_without_pools(|_, gpu| {
        // Large buffers buy the cache no room.
        drop(gpu.stream()?.zeros::<u8>(8 << 30)?);
        for stream in streams::<4>(&gpu) {
            (1..=512).try_for_each(|step| stream.zeros::<u8>(step << 14).map(drop))?;
        }
        let stats = gpu.memory_stats()?;
        assert!(stats.reserved <= (8 + 64 + 8) * MIB, "{stats:?}");
        Ok(())
    })
}

#[test]
fn first_streams_made_at_once_share_one_allocator() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let start = std::sync::Barrier::new(4);
    let allocate = || {
        start.wait();
        gpu.stream()?.zeros::<u8>(MIB)
    };
    let held =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(allocate)).map(|it| it.join().unwrap()));
    assert!(held.iter().all(Result::is_ok));
    assert_eq!(gpu.memory_stats()?.in_use, 4 * MIB);
    Ok(())
}

#[test]
fn a_failure_to_make_the_pools_is_not_remembered() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let calls = fake.calls_during(|| drop(gpu.memory_stats()));
    let earlier = calls.iter().position(|&call| call == "cuMemPoolCreate").unwrap();
    let (fake, gpu) = open(Model::default());
    fake.fail_call(earlier, cutwater_core::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    assert_refused(gpu.memory_stats(), OutOfMemory, &["cuMemPoolCreate"]);
    let _held = gpu.stream()?.zeros::<u8>(MIB)?;
    assert_eq!(gpu.memory_stats()?.in_use, MIB);
    Ok(())
}
