//! Modules and kernel arguments.

use cutwater_core::{ArgumentList, Buffer, ByValue, ErrorKind::*, f16};
use cutwater_testing::{Outcome, assert_refused};

use super::*;

const ONE_THREAD: Grid = Grid::new([1; 3], [1; 3]);

pub(crate) fn arguments_arrive_whole() -> Outcome {
    let gpu = Device::new(0)?;
    let (stream, echo) = (gpu.stream()?, kernel(&gpu, "echo")?);
    let (mut echoed, other) = (stream.zeros::<u64>(6)?, stream.zeros::<u8>(9)?);

    let arguments =
        (&mut echoed, true, f16::ONE, ByValue([1u32, 2, 3]), 0.5f64, None::<&Buffer<u8>>);
    // SAFETY: the kernel writes six elements of its first argument.
    unsafe { stream.launch(&echo, ONE_THREAD.shared_memory(1024), arguments) }?;
    assert_eq!(stream.download(&echoed)?, [1, 0x3c00, 3, 0.5f64.to_bits(), 0, 1024]);

    let (view, mut list) = (other.slice(3..)?, ArgumentList::new());
    list.push(&mut echoed)
        .push(200u8)
        .push(-1i16)
        .push(ByValue([0, 0, 9u32]))
        .push(7u64)
        .push(&view);
    // SAFETY: as above.
    unsafe { stream.launch(&echo, ONE_THREAD, list) }?;
    assert_eq!(stream.download(&echoed)?, [200, 0xffff, 9, 7, other.as_raw() + 3, 0]);
    Ok(())
}

pub(crate) fn bad_launches_and_modules_are_explained() -> Outcome {
    let gpu = Device::new(0)?;
    let (stream, add) = (gpu.stream()?, kernel(&gpu, "slow_add")?);
    let null = None::<&Buffer<u32>>;
    for grid in [
        Grid::new([1; 3], [2048, 1, 1]),
        Grid::new([1, 65536, 1], [1; 3]),
        Grid::covering(usize::MAX),
    ] {
        // SAFETY: with a length of 0 the kernel touches nothing.
        let outcome = unsafe { stream.launch(&add, grid, (null, null, 0u64, 0u32, 0u64)) };
        assert_refused(outcome, InvalidArgument, &["`slow_add`", "65535"]);
    }
    assert_refused(kernel(&gpu, "absent"), InvalidArgument, &["\"absent\""]);
    let broken = "\u{feff}.version 7.0\r\n.target sm_50\r\n.address_size 64\r\n.visible .entry f() { jump; }";
    // SAFETY: PTX is text, which the driver parses.
    assert_refused(
        unsafe { Module::load(&gpu, broken.as_bytes()) },
        CompileFailed,
        &["line 4", "jump"],
    );
    Ok(stream.synchronize()?)
}
