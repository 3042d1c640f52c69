//! What to do in a container or a Flatpak that lacks the host's GPU or driver.

use super::{cluster_remedy, system, values};
use crate::machine::Machine;

/// For a container without the GPU's device files.
pub(super) fn without_devices(machine: &dyn Machine) -> String {
    let options = if system::is_lxc(machine) {
        "add /dev/nvidia0, /dev/nvidiactl and /dev/nvidia-uvm to its devices (in Proxmox, `pct set \
         ID --dev0 /dev/nvidia0` and so on), and restart it."
    } else {
        "`docker run --gpus all` (with the NVIDIA Container Toolkit), `apptainer run --nv`, or an \
         nvidia.com/gpu limit in Kubernetes."
    };
    let job = cluster_remedy::without_gpu(machine).map(|remedy| format!("{remedy} Then "));
    let also = setting(machine).map(|setting| format!(" Also, {setting}"));
    let (job, also) = (job.unwrap_or_default(), also.unwrap_or_default());
    format!("{job}give the container the host's GPU: {options}{also}")
}

/// For a container without the host's driver library.
pub(super) fn without_driver(machine: &dyn Machine) -> String {
    // Not by the control device, which a driver that runs as root makes even with no GPU.
    let has_gpu = !system::gpu_devices(machine).is_empty();
    if system::is_lxc(machine) {
        // Nothing puts the host's driver into it, as NVIDIA's runtime does for Docker.
        let devices = if has_gpu { String::new() } else { without_devices(machine) + " Also, " };
        let release = system::kernel_module(machine).map(|release| format!(" ({release})"));
        return format!(
            "{devices}install the host's release of the driver{} in the container, with \
             `--no-kernel-module` for NVIDIA's installer.",
            release.unwrap_or_default()
        );
    } else if !has_gpu {
        return without_devices(machine);
    }
    setting(machine).unwrap_or_else(|| {
        "the container has the GPU but not the host's CUDA driver. Start it with `--gpus all` and \
         NVIDIA_DRIVER_CAPABILITIES=compute,utility, or with `apptainer run --nv`."
            .into()
    })
}

/// For a container whose driver library does not fit the host's kernel module.
pub(super) fn with_other_driver(machine: &dyn Machine) -> String {
    format!(
        "a container needs the host's release of the driver, so remove the image's own libcuda, in \
         a driver package or a `compat` folder. Also, {} If the error stays, check that \
         `nvidia-smi` works on the host.",
        without_driver(machine)
    )
}

/// A container gets its device files as it starts, so one that the host makes later is not seen.
pub(super) fn to_add_device(machine: &dyn Machine, device: &str) -> String {
    if system::is_lxc(machine) {
        format!("add {device} to the container's devices and restart the container")
    } else {
        format!("make the container again, with `--gpus all` or `--device {device}`")
    }
}

/// A variable that tells NVIDIA's container runtime to leave CUDA or the GPUs out.
pub(super) fn setting(machine: &dyn Machine) -> Option<String> {
    let value = |name| Some(values::var(machine, name)?.to_string_lossy().into_owned());
    let lacks_compute = |list: &String| !list.contains("compute") && list.trim() != "all";
    if let Some(list) = value("NVIDIA_DRIVER_CAPABILITIES").filter(lacks_compute) {
        return Some(format!(
            "NVIDIA_DRIVER_CAPABILITIES is {list:?}, which leaves CUDA out. Start the container \
             with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        ));
    }
    // The runtime itself sets `void` once it has put the devices in.
    let has_gpu = !system::gpu_devices(machine).is_empty();
    let hides_all = |list: &String| !has_gpu && matches!(list.trim(), "none" | "void");
    value("NVIDIA_VISIBLE_DEVICES").filter(hides_all).map(|list| {
        format!("NVIDIA_VISIBLE_DEVICES is {list:?}, which hides every GPU. Set it to `all`.")
    })
}

pub(super) fn flatpak_extension(machine: &dyn Machine) -> String {
    match system::kernel_module(machine) {
        Some(release) => format!(
            "a Flatpak needs its own copy of the host's driver. On the host, run `flatpak install \
             flathub org.freedesktop.Platform.GL.nvidia-{}`.",
            release.replace('.', "-")
        ),
        None => {
            "install the NVIDIA driver on the host and reboot. Then run `flatpak update`, which \
                 fetches the same release for Flatpaks."
                .into()
        }
    }
}
