//! From source to a loaded kernel, in a new process whose libraries are open and whose earlier
//! runs have filled every cache.

use std::{env, process::Command, time::Instant};

use cudarc::driver::CudaContext;
use cutwater::{
    Device, Stream,
    loader::{self, Library},
    nvrtc::Program,
};

use crate::{
    Timings,
    host_costs::SOURCE,
    report::{Outcome, Side, in_few_turns},
};

pub(crate) fn warm(_: &Stream) -> Outcome<Timings> {
    let side = |name: &'static str| {
        Side::new(name, move || {
            let output = Command::new(env::current_exe()?).args(["--jit-side", name]).output()?;
            let seconds = String::from_utf8(output.stdout)?.trim().parse();
            Ok(seconds.map_err(|_| {
                format!("{name}'s side failed: {}", String::from_utf8_lossy(&output.stderr))
            })?)
        })
    };
    in_few_turns(vec![side("cutwater"), side("cudarc")])
}

/// The new process's part: prints its time in seconds.
pub(crate) fn time_side(name: &str) -> Outcome {
    // These open the driver and NVRTC for both sides.
    let gpu = Device::new(0)?;
    loader::load(Library::Nvrtc)?;
    let elapsed = if name == "cudarc" {
        let context = CudaContext::new(0)?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: each pointer is valid for one `int`.
        unsafe { cudarc::nvrtc::sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
        let start = Instant::now();
        let _kernel =
            context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?.load_function("add")?;
        start.elapsed()
    } else {
        let start = Instant::now();
        let _kernel = Program::new(SOURCE).load(&gpu)?.kernel("add")?;
        start.elapsed()
    };
    println!("{}", elapsed.as_secs_f64());
    Ok(())
}
