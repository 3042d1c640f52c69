//! Wrong arguments are refused before the driver sees them.

use std::ops::Bound;

use cutwater_core::{ArgumentList, Buffer, ByValue, ErrorKind::*};
use cutwater_testing::assert_refused;

use super::*;

#[test]
fn copies_need_equal_lengths() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let (short, mut long) = (stream.zeros::<u32>(3)?, stream.zeros::<u32>(4)?);
    assert_refused(stream.download_into(&short, &mut [0; 4]), InvalidArgument, &["3", "4"]);
    assert_refused(stream.upload_into(&[0; 5], &mut long), InvalidArgument, &["5", "4"]);
    assert_refused(stream.copy(&short, &mut long), InvalidArgument, &["3", "4"]);
    Ok(())
}

#[test]
fn sizes_do_not_wrap() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    assert_refused(stream.alloc::<u32>((1 << 62) + 1), InvalidArgument, &["u32"]);
    assert_refused(stream.alloc::<u8>(usize::MAX), OutOfMemory, &["16.00 EiB"]);
    Ok(())
}

#[test]
fn views_stay_inside_their_parent() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let mut buffer = gpu.stream()?.alloc::<u32>(10)?;
    let outer = buffer.slice(2..8)?;
    let inner = outer.slice(1..=2)?;
    assert_eq!((inner.as_raw() - buffer.as_raw(), inner.len()), (12, 2));
    assert!(outer.slice(6..)?.is_empty());
    assert_refused(outer.slice(..7), InvalidArgument, &["0..7", "0..6"]);
    assert_refused(outer.slice(7..), InvalidArgument, &["7..6"]);
    assert_refused(outer.slice(..=usize::MAX), InvalidArgument, &["18446744073709551616"]);
    let after_the_last = (Bound::Excluded(usize::MAX), Bound::Unbounded);
    assert_refused(outer.slice(after_the_last), InvalidArgument, &["18446744073709551616"]);
    assert_refused(buffer.split_at_mut(11), InvalidArgument, &["0..11"]);
    Ok(())
}

#[test]
fn casts_need_whole_aligned_elements() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let mut bytes = gpu.stream()?.alloc::<u8>(17)?;
    assert_eq!(bytes.slice_mut(4..16)?.cast_mut::<f32>()?.len(), 3);
    assert_refused(bytes.cast::<f32>(), InvalidArgument, &["17 bytes", "f32"]);
    assert_refused(bytes.slice(1..)?.cast::<f32>(), InvalidArgument, &["alignment 4"]);
    assert_refused(bytes.cast::<()>(), InvalidArgument, &["size 0"]);
    Ok(())
}

#[test]
fn empty_work_needs_no_driver_call() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let (stream, reader) = (gpu.stream()?, kernel(&gpu, "r")?);
    let calls = fake.calls_during(|| {
        let empty = stream.upload::<f32>(&[]).unwrap();
        stream.copy(&empty, &mut stream.zeros(0).unwrap()).unwrap();
        assert_eq!(stream.download(&empty).unwrap(), []);
        assert_eq!(stream.download(&stream.zeros::<()>(3).unwrap()).unwrap(), [(); 3]);
        // SAFETY: no thread runs.
        unsafe { stream.launch(&reader, Grid::covering(0), (&empty, 0usize)) }.unwrap();
    });
    assert_eq!(calls, [""; 0]);
    Ok(())
}

#[test]
fn another_devices_buffers_and_kernels_are_refused() -> Result<()> {
    let ((_first, here), (_second, there)) = (open(Model::default()), open(Model::default()));
    let stream = here.stream()?;
    let (local, mut remote) = (stream.zeros::<u8>(1)?, there.stream()?.zeros::<u8>(1)?);
    let names = [here.to_string(), there.to_string()];
    let names = names.each_ref().map(String::as_str);
    assert_refused(stream.zero(&mut remote), InvalidArgument, &names);
    assert_refused(read(&stream, &kernel(&there, "r")?, &local), InvalidArgument, &names);
    assert_refused(Device::new(usize::MAX), NoDevice, &["no GPU 18446744073709551615"]);
    Ok(())
}

#[test]
fn launch_arguments_are_counted_and_measured() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let (stream, writer) = (gpu.stream()?, kernel(&gpu, "w4")?);
    let mut buffer = stream.alloc::<u8>(9)?;
    // SAFETY: the kernel writes as many bytes as it is told, and wrong lists never reach it.
    unsafe {
        stream.launch(&writer, GRID, (&mut buffer, 9usize, ByValue([1u16, 2])))?;
        stream.launch(&writer, GRID, (None::<&mut Buffer<u8>>, 0usize, 1f32))?;
        let too_few = stream.launch(&writer, GRID, (&mut buffer, 9usize));
        assert_refused(too_few, InvalidArgument, &["`w4`", "[8, 8, 4]", "[8, 8]"]);
        let too_wide = stream.launch(&writer, GRID, (&mut buffer, 9usize, 1f64));
        assert_refused(too_wide, InvalidArgument, &["[8, 8, 8]"]);
    }
    assert_refused(kernel(&gpu, "misspelt"), InvalidArgument, &["misspelt", "extern"]);
    assert_refused(kernel(&gpu, "r\0"), InvalidArgument, &["no kernel"]);
    Ok(())
}

#[test]
fn pushed_arguments_are_ordered_like_a_tuple() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([first, second, third], copier) = (streams(&gpu), kernel(&gpu, "rw")?);
    let (from, mut to) = (first.zeros::<u8>(9)?, second.zeros::<u8>(9)?);
    let mut arguments = ArgumentList::new();
    arguments.push(Some(&from)).push(9usize).push(&mut to).push(9usize);
    // SAFETY: the kernel touches as many bytes as it is told.
    let calls = fake.calls_during(|| unsafe { third.launch(&copier, GRID, arguments) }.unwrap());
    assert_eq!(count(&calls, "cuStreamWaitEvent"), 2);
    first.download(&to).map(drop)
}

#[test]
fn a_borrowed_list_is_measured_and_can_be_launched_again() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let ([first, second], writer) = (streams(&gpu), kernel(&gpu, "4w")?);
    let mut buffer = first.zeros::<u8>(9)?;
    let mut list = ArgumentList::new();
    list.push(ByValue([1u16, 2])).push(&mut buffer);
    // SAFETY: the kernel writes as many bytes as it is told, and a wrong list never reaches it.
    let launch = |stream: &Stream, list: &mut ArgumentList<'_>| unsafe {
        stream.launch(&writer, GRID, list)
    };
    assert_refused(launch(&first, &mut list), InvalidArgument, &["[4, 8, 8]", "[4, 8]"]);
    launch(&first, list.push(9usize))?;
    let calls = fake.calls_during(|| launch(&second, &mut list).unwrap());
    assert_eq!(count(&calls, "cuStreamWaitEvent"), 1);
    Ok(())
}

#[test]
fn a_failed_launch_keeps_the_drivers_error_as_its_source() -> Result<()> {
    let (fake, gpu) = open(Model::default());
    let (stream, reader) = (gpu.stream()?, kernel(&gpu, "r")?);
    let buffer = stream.zeros::<u8>(9)?;
    fake.fail_call(0, cutwater_core::sys::CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    let error = read(&stream, &reader, &buffer).unwrap_err();
    let source = std::error::Error::source(&error).unwrap().to_string();
    assert!(source.starts_with("cuLaunchKernel failed"), "{source}");
    assert!(error.to_string().starts_with("cannot launch") && error.to_string().contains(&source));
    Ok(())
}
