//! A driver of CUDA 11.0 has no memory pools and cannot describe a kernel's parameters.
#![allow(unsafe_code)]

use cutwater_core::{Device, Error, ErrorKind, Grid, Module, Result, sys};
use cutwater_fake_driver::{FakeGpu, Model};
use cutwater_testing::assert_refused;

fn old_gpu() -> FakeGpu {
    cutwater_fake_driver::install(11, 0);
    FakeGpu::new(Model::default())
}

#[test]
fn memory_and_launches_fall_back() -> Result<()> {
    let fake = old_gpu();
    let gpu = Device::new(fake.ordinal)?;
    let stream = gpu.stream()?;
    // SAFETY: the fake driver does not read the image.
    let writer = unsafe { Module::load(&gpu, b"") }?.kernel("w")?;
    let calls = fake.calls_during(|| {
        let mut buffer = stream.alloc::<u8>(1 << 30).unwrap();
        // SAFETY: the kernel writes as many bytes as it is told.
        unsafe { stream.launch(&writer, Grid::covering(1), (&mut buffer, 1usize)) }.unwrap();
    });
    assert_eq!(
        calls,
        ["cuMemAlloc_v2", "cuLaunchKernel", "cuEventRecord", "cuEventSynchronize", "cuMemFree_v2"]
    );
    Ok(())
}

#[test]
fn a_missing_function_is_named_with_the_version_found() {
    let _fake = old_gpu();
    for _first_and_remembered in 0..2 {
        // SAFETY: the function is absent, so it is not called.
        let outcome = unsafe { sys::cuMemFreeAsync(0, std::ptr::null_mut()) };
        assert_refused(
            outcome.map_err(Error::from),
            ErrorKind::Unsupported,
            &["cuMemFreeAsync", "11.0"],
        );
    }
}
