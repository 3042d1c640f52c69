//! Devices and allocation.

use cutwater_core::{Buffer, Properties};
use cutwater_testing::Outcome;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

pub(crate) fn the_device_describes_itself() -> Outcome {
    let gpu = Device::new(0)?;
    let properties = gpu.properties();
    assert_eq!(*properties, Properties::of(0)?);
    assert!(
        Device::count()? >= 1 && !properties.name.is_empty() && properties.multiprocessors >= 1
    );
    assert!(gpu.memory_stats()?.free <= properties.total_memory);
    assert_eq!(gpu.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?, 32);
    Ok(())
}

/// Sizes log-uniform from 256 B to 256 MiB, random lifetimes, 300 buffers live, two streams.
pub(crate) fn reserved_memory_stays_near_the_peak_in_use() -> Outcome {
    let gpu = private_context()?;
    let (streams, mut rng) = ([gpu.stream()?, gpu.stream()?], StdRng::seed_from_u64(1));
    // A smaller GPU gets smaller buffers.
    let largest = (gpu.properties().total_memory as f64 / 256.0).log2().min(28.0);
    let mut live: Vec<Option<Buffer<u8>>> = (0..300).map(|_| None).collect();
    let (mut asked, mut peak_asked, mut reserved) = (0, 0, Vec::new());
    for step in 1..=500_000 {
        let slot = &mut live[rng.random_range(0..300)];
        asked -= slot.take().map_or(0, |buffer| buffer.len());
        let buffer = slot.insert(
            streams[rng.random_range(0..2)].alloc(rng.random_range(8.0..largest).exp2() as usize)?,
        );
        if step % 64 == 0 {
            let user = &streams[rng.random_range(0..2)];
            user.zero(&mut *buffer.slice_mut(..1)?)?;
            // A free behind unfinished work cannot serve another stream, so without this the result
            // would depend on how far the GPU lags.
            user.synchronize()?;
        }
        asked += buffer.len();
        peak_asked = asked.max(peak_asked);
        if step % 1000 == 0 {
            reserved.push(gpu.memory_stats()?.reserved as f64 / peak_asked as f64);
        }
    }
    let worst = |ratios: &[f64]| ratios.iter().copied().fold(0.0, f64::max);
    let (first_half, second_half) = (worst(&reserved[..250]), worst(&reserved[250..]));
    println!("reserved over the peak in use: {first_half:.3}, then {second_half:.3}");
    assert!(first_half.max(second_half) <= 1.25 && second_half <= first_half + 0.05);
    drop(live);
    gpu.trim_memory()?;
    assert_eq!(gpu.memory_stats()?.reserved, 0);
    Ok(())
}

pub(crate) fn foreign_memory_streams_and_contexts_work() -> Outcome {
    const DONE: sys::CUresult = sys::CUresult::CUDA_SUCCESS;
    let (gpu, mut raw_stream, mut address, mut result) =
        (private_context()?, ptr::null_mut(), 0, [0u32; 64]);
    // SAFETY: the stream and the memory outlive their imports.
    unsafe {
        assert_eq!(sys::cuCtxSetCurrent(gpu.as_raw())?, DONE);
        assert_eq!(sys::cuStreamCreate(&mut raw_stream, 0)?, DONE);
        assert_eq!(sys::cuMemAlloc_v2(&mut address, 256)?, DONE);
        assert_eq!(sys::cuMemsetD32Async(address, 7, 64, raw_stream)?, DONE);

        assert_ne!(gpu, Device::new(0)?);
        let (slow_add, ours, legacy) =
            (SlowAdd::new(&gpu)?, gpu.stream()?, Stream::borrow_raw(&gpu, ptr::null_mut())?);
        let mut borrowed =
            Buffer::<u32>::borrow_raw(&Stream::borrow_raw(&gpu, raw_stream)?, address, 64)?;
        let mut copy = legacy.alloc(64)?;
        legacy.copy(&borrowed, &mut copy)?;
        slow_add.run(&ours, 20_000_000, &copy, 1, &mut borrowed)?;
        drop(borrowed);

        assert_eq!(
            sys::cuMemcpyDtoHAsync_v2(result.as_mut_ptr().cast(), address, 256, raw_stream)?,
            DONE
        );
        assert_eq!(sys::cuStreamSynchronize(raw_stream)?, DONE);
        assert_eq!([sys::cuStreamDestroy_v2(raw_stream)?, sys::cuMemFree_v2(address)?], [DONE; 2]);
    }
    assert_eq!(result, [8; 64]);
    Ok(())
}
