//! Devices, copies and allocation.

use std::ptr;

use cutwater_core::{Buffer, ErrorKind::OutOfMemory, Properties, bf16, f16, sys};
use cutwater_testing::{Float, Outcome, assert_refused, random};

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

pub(crate) fn copies_round_trip_at_any_length_and_alignment() -> Outcome {
    fn round_trips<T: Float>(stream: &Stream) -> Outcome {
        for (len, skew) in [(0, 0), (0, 1), (1, 0), (7, 1), (4099, 3), (3_000_001, 5)] {
            let host = random::<T>(1, skew + len);
            let uploaded = stream.upload(&host)?;
            let mut padded = stream.zeros::<T>(len + 2)?;
            stream.copy(&*uploaded.slice(skew..)?, &mut *padded.slice_mut(1..len + 1)?)?;
            let zero = [T::narrow(0.0)];
            assert!(
                stream.download(&padded)? == [&zero, &host[skew..], &zero].concat(),
                "{len} at {skew}"
            );
        }
        Ok(())
    }
    let stream = Device::new(0)?.stream()?;
    round_trips::<f32>(&stream).and(round_trips::<f16>(&stream)).and(round_trips::<bf16>(&stream))
}

pub(crate) fn running_out_is_recoverable() -> Outcome {
    let gpu = Device::new(0)?;
    let stream = gpu.stream()?;
    assert_refused(
        stream.alloc::<u8>(gpu.properties().total_memory + 1),
        OutOfMemory,
        &["is free"],
    );
    assert_eq!(stream.download(&stream.zeros::<u8>(3)?)?, [0; 3]);
    Ok(())
}

pub(crate) fn foreign_memory_streams_and_contexts_work() -> Outcome {
    const DONE: sys::CUresult = sys::CUresult::CUDA_SUCCESS;
    let (mut context, mut raw_stream, mut address, mut result) =
        (ptr::null_mut(), ptr::null_mut(), 0, [0u32; 64]);
    // SAFETY: the context is never destroyed, and the stream and the memory outlive their imports.
    unsafe {
        assert_eq!(sys::cuCtxCreate_v2(&mut context, 0, 0)?, DONE);
        assert_eq!(sys::cuStreamCreate(&mut raw_stream, 0)?, DONE);
        assert_eq!(sys::cuMemAlloc_v2(&mut address, 256)?, DONE);
        assert_eq!(sys::cuMemsetD32Async(address, 7, 64, raw_stream)?, DONE);

        let gpu = Device::from_raw(context)?;
        assert_ne!(gpu, Device::new(0)?);
        let (slow_add, ours, legacy) =
            (SlowAdd::new(&gpu)?, gpu.stream()?, Stream::from_raw(&gpu, ptr::null_mut())?);
        let mut borrowed =
            Buffer::<u32>::from_raw(&Stream::from_raw(&gpu, raw_stream)?, address, 64)?;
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
