//! Nothing is released while the GPU may use it, and everything is released afterwards.

use std::thread;

use cutwater_core::{ErrorKind, sys::CUresult};
use cutwater_testing::{Library, assert_refused};

use super::*;

#[test]
fn a_free_waits_for_every_reader() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let ([writer, first, second], reader) = (streams(&gpu), kernel(&gpu, "r")?);
        let buffer = writer.zeros::<f32>(100)?;
        read(&first, &reader, &buffer)?;
        read(&second, &reader, &buffer)?;
        drop(buffer);
        assert_eq!(fake.live().allocations, 0);
        Ok(())
    })
}

#[test]
fn a_drop_on_a_thread_with_no_context_frees() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let stream = gpu.stream()?;
        let before = fake.live();
        let owned = (stream.zeros::<u8>(1 << 30)?, stream.record()?, kernel(&gpu, "r")?);
        thread::spawn(|| drop(owned)).join().unwrap();
        assert_eq!(fake.live(), before);
        Ok(())
    })
}

#[test]
fn a_module_stays_loaded_until_its_kernels_have_finished() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([first, second], reader) = (streams(&gpu), kernel(&gpu, "r")?);
    let buffers = [first.zeros::<u8>(9)?, second.zeros::<u8>(9)?];
    read(&first, &reader, &buffers[0])?;
    read(&second, &reader, &buffers[1])?;
    assert_eq!(fake.live().modules, 1);
    drop(reader);
    assert_eq!(fake.live().modules, 0);
    Ok(())
}

#[test]
fn a_global_is_given_out_once_and_ordered_with_its_modules_kernels() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [first, second] = streams(&gpu);
    // SAFETY: the fake driver does not read the image.
    let module = unsafe { Module::load(&gpu, b"") }?;
    let writer = module.kernel("g")?;
    // SAFETY: the kernel touches only the global, from one stream.
    let launch = || unsafe { first.launch(&writer, GRID, ()) };
    launch()?;
    assert_refused(module.global::<[u8; 3]>("state"), ErrorKind::InvalidArgument, &["16 bytes"]);
    let (mut state, mut copy) = (module.global::<u32>("state")?, second.alloc(4)?);
    assert_refused(
        module.global::<u32>("state"),
        ErrorKind::InvalidArgument,
        &["given out before"],
    );
    assert_refused(
        module.global::<u32>("other"),
        ErrorKind::InvalidArgument,
        &["no global \"other\""],
    );
    second.copy(&state, &mut copy)?;
    launch()?;
    drop((module, writer));
    second.zero(&mut state)?;
    drop(state);
    assert_eq!(fake.live().modules, 0);
    Ok(())
}

#[test]
fn taking_a_global_during_a_launch_does_not_hide_the_launch_from_the_unload() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [first, second] = streams(&gpu);
    // SAFETY: the fake driver does not read the image.
    let module = unsafe { Module::load(&gpu, b"") }?;
    let (idle, taker) = (module.kernel("")?, module.clone());
    // A launch that has been ordered is held just short of the driver while the global is written.
    fake.before_next_launch(move || {
        let write = || second.zero(&mut taker.global::<u32>("state")?);
        thread::scope(|scope| scope.spawn(write).join().unwrap()).unwrap();
    });
    // SAFETY: the kernel touches nothing.
    unsafe { first.launch(&idle, GRID, ()) }?;
    drop((module, idle));
    assert_eq!(fake.live().modules, 0);
    Ok(())
}

#[test]
fn streams_are_reused() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    (0..100).for_each(|_| drop(streams::<3>(&gpu)));
    assert_eq!(fake.live().streams, 3);
    // Only for their own priority, of which this GPU has three.
    (-9..9).try_for_each(|priority| gpu.stream_with_priority(priority).map(drop))?;
    assert_eq!(fake.live().streams, 5);
    Ok(())
}

#[test]
fn a_failed_drop_leaks_and_surfaces_nowhere() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let [first, second] = streams(&gpu);
    let mut buffer = first.zeros::<u8>(1 << 30)?;
    second.zero(&mut buffer)?;
    read(&first, &kernel(&gpu, "r")?, &buffer)?;
    fake.fail_call(0, CUresult::CUDA_ERROR_UNKNOWN);
    drop(buffer);
    assert!(fake.failed_call().is_some());
    assert_eq!(fake.live().allocations, 1);
    thread::scope(|scope| scope.spawn(|| second.synchronize()).join().unwrap())
}

#[test]
fn after_a_fault_calls_say_so_and_drops_are_quiet() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let (stream, reader) = (gpu.stream()?, kernel(&gpu, "r")?);
        let (buffer, _event) = (stream.zeros::<u8>(1 << 30)?, stream.record()?);
        fake.lose_context();
        assert_refused(
            read(&stream, &reader, &buffer),
            ErrorKind::ContextLost,
            &["`r`", "restart"],
        );
        assert_refused(stream.download(&buffer.slice(..1)?), ErrorKind::ContextLost, &["lost"]);
        Ok(())
    })
}

#[test]
fn a_status_newer_than_the_bindings_is_an_ordinary_error() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    fake.fail_call(0, CUresult(123_456));
    let outcome = stream.record();
    assert_eq!(outcome.as_ref().unwrap_err().status(), Some((Library::Driver, 123_456)));
    assert_refused(outcome, ErrorKind::Other, &["cuEventCreate", "123456"]);
    Ok(())
}
