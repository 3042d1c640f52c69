//! Kernels that go wrong on purpose. A fault ends the context, so they have their own process.
#![allow(unsafe_code)]

use std::{env, process::ExitCode};

use cutwater_core::{Buffer, Device, ErrorKind::ContextLost, Grid, Module, Result, Stream};
use cutwater_testing::{Need, Outcome, Suite, assert_refused, tests};

fn main() -> ExitCode {
    // For the GPU bundle, which proves with it that its sanitizer run can fail.
    if env::args_os().any(|argument| argument == "--overrun") {
        return write_one_element_too_many().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    Suite::from_args()
        .needing(&[Need::Gpu], tests![after_a_fault_calls_say_that_the_context_is_lost])
        .run()
}

/// Copies `len` elements, whether or not the buffers have them.
fn wild_copy(
    stream: &Stream,
    from: &Buffer<u32>,
    to: Option<&mut Buffer<u32>>,
    len: usize,
) -> Result<()> {
    // SAFETY: it is not safe; the damage stays in this process's own GPU context.
    unsafe {
        let add = Module::load(&stream.device(), include_bytes!("gpu/kernels.ptx"))?
            .kernel("slow_add")?;
        stream.launch(&add, Grid::covering(len), (to, from, len, 0u32, 0u64))
    }
}

fn write_one_element_too_many() -> Result<()> {
    let stream = Device::new(0)?.stream()?;
    wild_copy(&stream, &stream.zeros(1002)?, Some(&mut stream.zeros(1001)?), 1002)?;
    stream.synchronize()
}

fn after_a_fault_calls_say_that_the_context_is_lost() -> Outcome {
    let gpu = Device::new(0)?;
    let (stream, other) = (gpu.stream()?, gpu.stream()?);
    let (mut small, _large, _event) =
        (stream.zeros(1)?, other.zeros::<u8>(1 << 28)?, other.record()?);
    wild_copy(&stream, &small, None, 1)?;
    assert_refused(stream.synchronize(), ContextLost, &["restart the process"]);
    assert_refused(other.zero(&mut small), ContextLost, &[]);
    assert_refused(other.download(&small), ContextLost, &[]);
    assert_refused(stream.zeros::<u8>(1 << 28), ContextLost, &[]);
    Ok(())
}
