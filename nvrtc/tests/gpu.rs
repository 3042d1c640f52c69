//! Compiled code on a real GPU.
#![allow(unsafe_code)]

use std::process::ExitCode;

use cutwater_core::{ComputeCapability, Device, ErrorKind, Grid, Module};
use cutwater_nvrtc::{Program, Target};
use cutwater_testing::{Library, Need, Outcome, Suite, assert_refused, tests};

const SOURCE: &str =
    "extern \"C\" __global__ void architecture(unsigned* x) { *x = __CUDA_ARCH__; }";

fn main() -> ExitCode {
    let tests = tests![
        a_program_is_compiled_for_the_device_at_hand,
        ptx_for_an_older_gpu_runs,
        a_cubin_of_another_generation_is_refused,
    ];
    Suite::from_args().needing(&[Need::Gpu, Need::Library(Library::Nvrtc)], tests).run()
}

fn architecture(module: &Module) -> cutwater_core::Result<ComputeCapability> {
    let stream = module.device().stream()?;
    let mut x = stream.zeros::<u32>(1)?;
    // SAFETY: one thread writes one element.
    unsafe {
        stream.launch(&module.kernel("architecture")?, Grid::new([1; 3], [1; 3]), (&mut x,))
    }?;
    let number = stream.download(&x)?[0];
    Ok(ComputeCapability::new(number / 100, number / 10 % 10))
}

fn a_program_is_compiled_for_the_device_at_hand() -> Outcome {
    let gpu = Device::new(0)?;
    let compiled_for = architecture(&Program::new(SOURCE).load(&gpu)?)?;
    match Target::for_device(&gpu)? {
        Target::Ptx(generation) => assert_eq!(compiled_for, generation),
        _ => assert_eq!(compiled_for, gpu.properties().compute_capability),
    }
    Ok(())
}

fn ptx_for_an_older_gpu_runs() -> Outcome {
    let gpu = Device::new(0)?;
    let older = gpu.properties().compute_capability.min(ComputeCapability::new(7, 5));
    assert_eq!(
        architecture(&Program::new(SOURCE).compile(Target::Ptx(older))?.load(&gpu)?)?,
        older
    );
    Ok(())
}

fn a_cubin_of_another_generation_is_refused() -> Outcome {
    let gpu = Device::new(0)?;
    let (major, minor) =
        if gpu.properties().compute_capability.major == 8 { (7, 5) } else { (8, 0) };
    let foreign =
        Program::new(SOURCE).compile(Target::Cubin(ComputeCapability::new(major, minor)))?;
    assert_refused(foreign.load(&gpu), ErrorKind::Unsupported, &["compute capability"]);
    Ok(())
}
