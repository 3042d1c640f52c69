//! What to do on a cluster, whose users get GPUs from a scheduler and cannot install drivers.

use super::{system, values};
use crate::machine::Machine;

const SLURM_JOB: &str = "SLURM_JOB_ID";
const ASK_SLURM: &str = "ask Slurm for a GPU, with `--gpus=1` or `--gres=gpu:1` for `srun` or \
    `sbatch`, in a partition that has them.";

/// The variable that marks each scheduler's jobs, and how to ask it for a GPU.
const SCHEDULERS: &[(&str, &str)] = &[
    (SLURM_JOB, ASK_SLURM),
    (
        "PBS_JOBID",
        "ask PBS for a GPU, as with `qsub -l select=1:ngpus=1`, in a queue that has them.",
    ),
    ("LSB_JOBID", "ask LSF for a GPU, as with `bsub -gpu num=1`, in a queue that has them."),
];

fn is_set(machine: &dyn Machine, variable: &str) -> bool {
    values::var(machine, variable).is_some()
}

/// Whether Slurm says that it gave this job a GPU.
pub(super) fn job_has_gpu(machine: &dyn Machine) -> bool {
    ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"].iter().any(|variable| is_set(machine, variable))
}

/// How to ask for a GPU, in a job that is not known to have one.
pub(super) fn request(machine: &dyn Machine) -> Option<&'static str> {
    let (_, request) = SCHEDULERS.iter().find(|(variable, _)| is_set(machine, variable))?;
    (!job_has_gpu(machine)).then_some(request)
}

/// For a job that asked for no GPU, or a node that has none, such as a login node.
pub(super) fn without_gpu(machine: &dyn Machine) -> Option<String> {
    let has_device = !system::gpu_devices(machine).is_empty();
    let is_bare = !has_device && !system::has_kernel_module(machine);
    if let Some(request) = request(machine) {
        // Slurm always names a job's GPUs. The others may only hide the rest of the device files.
        let got_none = machine.var("CUDA_VISIBLE_DEVICES").is_none()
            && (!has_device || is_set(machine, SLURM_JOB));
        let sign = if got_none { " (CUDA_VISIBLE_DEVICES is unset)" } else { "" };
        return (is_bare || got_none).then(|| format!("this job has no GPU{sign}; {request}"));
    }
    let has_slurm = is_set(machine, "SLURM_CONF") || system::has(machine, "/etc/slurm");
    // A workstation can have Slurm too.
    (is_bare && has_slurm && !job_has_gpu(machine)).then(|| {
        format!(
            "this looks like a cluster's login node, so run the program in a GPU job: {ASK_SLURM} \
             If this node has a GPU, its administrator has to load NVIDIA's kernel module."
        )
    })
}
