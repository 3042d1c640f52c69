//! Graphs.

use cudarc::driver::sys::CUstreamCaptureStatus;

use super::*;

const REFUSED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

#[test]
fn a_graph_keeps_its_memory_and_its_code() -> Result {
    let (fake, stream) = open()?;
    let (before, writer) = (stream.alloc_zeros::<u8>(64)?, kernel(&stream, "w")?);
    let graph = capture(&stream, || {
        touch(&stream, &writer, &stream.clone_htod(&[1usize, 2])?)?;
        let address = before.device_ptr(&stream).0;
        // SAFETY: the memory has 64 bytes.
        unsafe { stream.launch_builder(&writer).arg(&address).arg(&64usize).launch(ONE_THREAD) }?;
        Ok(())
    })?;
    drop((before, writer));
    stream.as_cutwater().device().trim_memory()?;
    graph.launch()?;
    assert_eq!((fake.live().modules, fake.take_violations()), (1, vec![]));
    drop(graph);
    assert_eq!(fake.live().modules, 0);
    Ok(stream.synchronize()?)
}

#[test]
fn no_kernel_may_read_early_what_candle_wrote_through_a_shared_borrow() -> Result {
    let (_fake, stream) = open()?;
    let (cache, writer) = (stream.alloc_zeros::<u8>(64)?, kernel(&stream, "w")?);
    capture(&stream, || {
        touch(&stream, &writer, &cache)?;
        let view = stream.cutwater_view(&cache)?;
        assert!(!cutwater_core::internal::is_settled(stream.as_cutwater(), &view));
        Ok(())
    })?;
    Ok(())
}

#[test]
fn the_handle_and_the_status_follow_the_capturing_thread() -> Result {
    let (_fake, stream) = open()?;
    let seen = || (stream.cu_stream().addr(), stream.capture_status().unwrap());
    let usual = seen();
    assert_eq!(usual.1, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
    capture(&stream, || {
        assert_ne!(seen().0, usual.0);
        assert_eq!(seen().1, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
        assert_eq!(std::thread::scope(|scope| scope.spawn(seen).join().unwrap()), usual);
        Ok(())
    })?;
    assert_eq!(seen(), usual);
    Ok(())
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_the_capture_goes_on() -> Result {
    let (_fake, stream) = open()?;
    let (memory, other) = (stream.alloc_zeros::<u8>(8)?, stream.context().new_stream()?);
    assert_fails(stream.end_capture(AUTO_FREE), CUresult::CUDA_ERROR_ILLEGAL_STATE);
    let graph = capture(&stream, || {
        assert_fails(stream.clone_dtoh(&memory), REFUSED);
        assert_fails(stream.synchronize(), REFUSED);
        assert_fails(stream.context().synchronize(), REFUSED);
        assert_fails(stream.record_event(None), REFUSED);
        assert_fails(stream.begin_capture(GLOBAL), REFUSED);
        assert_fails(other.clone_dtod(&memory), REFUSED);
        assert_fails(other.end_capture(AUTO_FREE), CUresult::CUDA_ERROR_ILLEGAL_STATE);
        Ok(())
    })?;
    Ok(graph.launch()?)
}

#[test]
fn an_address_that_the_graph_cannot_keep_fails_the_capture() -> Result {
    let (_fake, stream) = open()?;
    let (memory, other) = (stream.alloc_zeros::<u8>(8)?, stream.context().new_stream()?);
    stream.begin_capture(GLOBAL)?;
    let hidden = stream.cu_stream();
    let _ = memory.device_ptr(&other);
    assert_eq!(stream.cu_stream(), hidden);
    // Reporting the failure here does not make the graph whole.
    assert_fails(stream.synchronize(), REFUSED);
    assert_fails(stream.end_capture(AUTO_FREE), REFUSED);
    capture(&stream, || Ok(()))?;
    Ok(stream.synchronize()?)
}

#[test]
fn a_list_of_sizes_from_another_stream_can_be_captured() -> Result {
    let (_fake, stream) = open()?;
    let (sizes, other) = (stream.clone_htod(&[1usize, 2])?, stream.context().new_stream()?);
    let reader = kernel(&stream, "r")?;
    Ok(capture(&other, || touch(&other, &reader, &sizes))?.launch()?)
}

#[test]
fn a_thread_that_ends_ends_its_capture() -> Result {
    let (fake, stream) = open()?;
    let theirs = stream.clone();
    std::thread::spawn(move || theirs.begin_capture(GLOBAL)).join().unwrap()?;
    // A module is unloaded only while no capture is open.
    drop(kernel(&stream, "r")?);
    assert_eq!(fake.live().modules, 0);
    Ok(())
}
