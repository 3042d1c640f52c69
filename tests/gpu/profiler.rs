//! NVTX ranges and names under Nsight Compute.

use std::{
    env,
    process::{Command, ExitCode},
};

use cutwater::{Device, Result, kernels::eval_softmax, nvtx};
use cutwater_testing::Outcome;

const SCENE: &str = "PROFILER_SCENE";

pub(crate) fn nsight_compute_picks_kernels_by_their_range() -> Outcome {
    let mut ncu = Command::new("ncu");
    ncu.args(["--clock-control", "none", "--metrics", "launch__grid_size"]);
    ncu.args(["--nvtx", "--nvtx-include", "step/layer 1/"]);
    let output = ncu.arg(env::current_exe()?).env(SCENE, "1").output()?;
    let report = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{report}");
    assert_eq!(report.matches("launch__grid_size").count(), 1, "{report}");
    assert!(report.contains("layer 1") && !report.contains("layer 2"), "{report}");
    Ok(())
}

/// The profiled program's part. `None` in any other process.
pub(crate) fn play_scene() -> Option<ExitCode> {
    env::var_os(SCENE)?;
    one_kernel_in_each_range().unwrap();
    Some(ExitCode::SUCCESS)
}

fn one_kernel_in_each_range() -> Result<()> {
    let stream = Device::new(0)?.stream()?;
    nvtx::name_stream(&stream, "compute");
    let logits = stream.upload_tensor(&[1.0f32, 2.0, 3.0, 4.0], &[4])?;
    let _step = nvtx::range("step");
    for layer in 0..3 {
        let _layer = nvtx::range(format_args!("layer {layer}"));
        eval_softmax(&stream, &logits)?;
    }
    stream.synchronize()
}
