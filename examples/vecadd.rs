//! Compiles a kernel at run time and launches it, then does the same with the library's tuned one.
#![allow(unsafe_code)]

mod support;

use std::process::ExitCode;

use cutwater::{Device, Grid, Module, Slice, kernels, loader::Library, nvrtc::Program};
use support::Outcome;

const LEN: usize = (1 << 25) + 1;

fn main() -> ExitCode {
    support::run(vecadd)
}

fn vecadd(gpu: &Device) -> Outcome {
    let module = if support::show(Library::Nvrtc).is_ok() {
        Program::new(include_str!("vecadd.cu")).name("vecadd.cu").load(gpu)?
    } else {
        println!("No NVRTC: using PTX made from the same source, which needs driver 520 or later");
        // SAFETY: PTX is text, which the driver parses.
        unsafe { Module::load(gpu, include_bytes!("generated/vecadd.ptx")) }?
    };
    let add = module.kernel("add")?;

    let stream = gpu.stream()?;
    let [host_a, host_b] = [1, 2].map(|seed| support::random(seed, LEN, f32::from));
    let (a, b) = (stream.upload(&host_a)?, stream.upload(&host_b)?);
    let report = |name: &str, sum: &Slice<f32>, seconds: f64| -> Outcome {
        let exact = host_a.iter().zip(&host_b).map(|(a, b)| f64::from(a + b));
        support::check(0.0, stream.download(sum)?.into_iter().map(f64::from).zip(exact))?;
        println!("{name}: {:.0} GB/s", 3.0 * sum.byte_len() as f64 / seconds / 1e9);
        Ok(())
    };

    let mut sum = stream.zeros::<f32>(LEN)?;
    // SAFETY: the kernel touches `LEN` elements of each buffer, and writes only `sum`.
    let launch = || unsafe { stream.launch(&add, Grid::covering(LEN), (&mut sum, &a, &b, LEN)) };
    let seconds = support::seconds(&stream, launch)?;
    report("vecadd.cu", &sum, seconds)?;

    stream.zero(&mut sum)?;
    let seconds = support::seconds(&stream, || kernels::add(&stream, &a, &b, &mut sum))?;
    report("kernels::add", &sum, seconds)
}
