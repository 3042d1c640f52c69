//! What to do on this machine about a driver that is missing, or that loads but offers no GPU.

use std::path::{Path, PathBuf};

use super::{cluster_remedy, container_remedy, system, values};
use crate::machine::{Machine, Os};

// What `cuInit` returns.
const SUCCESS: i32 = 0;
const OUT_OF_MEMORY: i32 = 2;
const NOT_INITIALIZED: i32 = 3;
pub(super) const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
const OPERATING_SYSTEM: i32 = 304;
const NOT_PERMITTED: i32 = 800;
const SYSTEM_NOT_READY: i32 = 802;
pub(super) const SYSTEM_DRIVER_MISMATCH: i32 = 803;
pub(super) const COMPAT_NOT_SUPPORTED_ON_DEVICE: i32 = 804;
const MPS_CONNECTION_FAILED: i32 = 805;
const MPS_MAX_CONNECTIONS_REACHED: i32 = 809;

const CONTROL_DEVICE: &str = "/dev/nvidiactl";
const UVM_DEVICE: &str = "/dev/nvidia-uvm";
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

const ON_WSL: &str = "install the NVIDIA driver on Windows, not inside WSL, then run `wsl --update` \
    and `wsl --shutdown`. It needs WSL 2.";
const ON_NIXOS: &str = "set `hardware.graphics.enable = true` and `services.xserver.videoDrivers = \
    [ \"nvidia\" ]`, then rebuild and reboot.";
const TELL_ADMINISTRATOR: &str =
    "this job was given a GPU, so report the node to the cluster's administrators.";

/// For a machine on which no usable driver was found.
pub(super) fn when_missing(machine: &dyn Machine) -> String {
    let has = |path| system::has(machine, path);
    let remedy = if machine.platform().os == Os::Windows {
        "if this machine has an NVIDIA GPU, install its driver from nvidia.com/drivers."
    } else if system::is_flatpak(machine) {
        return container_remedy::flatpak_extension(machine);
    } else if system::is_container(machine) {
        return container_remedy::without_driver(machine);
    } else if system::is_wsl(machine) {
        ON_WSL
    } else if has("/etc/NIXOS") {
        ON_NIXOS
    } else if system::is_jetson(machine) {
        "run `sudo apt install nvidia-l4t-cuda`."
    } else if let Some(release) = system::kernel_module(machine) {
        return format!(
            "NVIDIA's kernel module {release} is loaded, so install that release's CUDA driver \
             library (libcuda1, libnvidia-compute or nvidia-driver-cuda-libs), or set \
             CUTWATER_DRIVER to it."
        );
    } else if let Some(remedy) = cluster_remedy::without_gpu(machine) {
        return remedy;
    } else if cluster_remedy::job_has_gpu(machine) {
        TELL_ADMINISTRATOR
    } else if has("/usr/bin/ubuntu-drivers") {
        "if this machine has an NVIDIA GPU, run `sudo ubuntu-drivers install` and reboot."
    } else {
        "if this machine has an NVIDIA GPU, install your distribution's NVIDIA driver package \
         and reboot. The CUDA toolkit is not needed."
    };
    remedy.into()
}

/// For a driver whose release is not the kernel module's.
pub(super) fn when_mismatched(machine: &dyn Machine) -> String {
    if system::is_flatpak(machine) {
        return container_remedy::flatpak_extension(machine);
    } else if system::is_container(machine) {
        return container_remedy::with_other_driver(machine);
    }
    "if the driver was just updated, reboot. Otherwise install the driver libraries of the kernel \
     module's release; `compat` drivers work on data-centre GPUs only."
        .into()
}

/// For a driver whose `cuInit` gave `status`, or which started and counted no GPU.
pub(crate) fn when_not_started(machine: &dyn Machine, status: i32) -> String {
    let sees_no_gpu = matches!(status, SUCCESS | NO_DEVICE | INVALID_DEVICE);
    // A choice of other GPUs than the first may be a second cause.
    let with_choice = |fault: String| match visible_devices(machine) {
        Some(value) if sees_no_gpu && value != "0" => {
            format!("{fault} Also check that {VISIBLE_DEVICES} ({value:?}) names a GPU.")
        }
        _ => fault,
    };
    evident_from_status(machine, status)
        .or_else(|| hidden_gpus(machine).filter(|_| sees_no_gpu))
        .or_else(|| system_fault(machine, sees_no_gpu).map(with_choice))
        .unwrap_or_else(|| likeliest(machine, status, sees_no_gpu))
}

/// The statuses that have one cause, whatever the machine looks like.
fn evident_from_status(machine: &dyn Machine, status: i32) -> Option<String> {
    Some(match status {
        SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED_ON_DEVICE => when_mismatched(machine),
        SYSTEM_NOT_READY => format!(
            "GPUs that are joined by NVSwitch need the fabric manager. Install nvidia-fabricmanager \
             of the driver's release{} and run `sudo systemctl enable --now nvidia-fabricmanager`{}.",
            system::kernel_module(machine).map(|it| format!(" ({it})")).unwrap_or_default(),
            on_the_host(machine),
        ),
        MPS_CONNECTION_FAILED..=MPS_MAX_CONNECTIONS_REACHED => {
            "the MPS server did not take this process. Restart nvidia-cuda-mps-control, and check \
             that CUDA_MPS_PIPE_DIRECTORY is the one that it uses."
                .into()
        }
        _ => return None,
    })
}

/// The value exactly as the driver reads it: quotes count, and a blank one hides every GPU.
fn visible_devices(machine: &dyn Machine) -> Option<String> {
    Some(machine.var(VISIBLE_DEVICES)?.to_string_lossy().chars().take(200).collect())
}

/// A `CUDA_VISIBLE_DEVICES` that leaves no GPU on any machine. The driver stops at the first entry
/// that names none, and refuses a list that names one twice.
fn hidden_gpus(machine: &dyn Machine) -> Option<String> {
    let value = visible_devices(machine)?;
    let entries: Vec<_> = value.split(',').map(str::trim).collect();
    let names_a_gpu = |entry: &str| {
        entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-")
    };
    let repeats = |index: usize| entries[..index].contains(&entries[index]);
    let is_sound = names_a_gpu(entries[0]) && !(1..entries.len()).any(repeats);
    let remedy = match cluster_remedy::request(machine) {
        Some(request) => format!("In a batch job, {request}"),
        None if cluster_remedy::job_has_gpu(machine) => {
            "This job has a GPU, so remove what changes the value that Slurm sets.".into()
        }
        None => "Unset it, or list each GPU once, by its number or UUID in `nvidia-smi -L`.".into(),
    };
    (!is_sound).then(|| format!("{VISIBLE_DEVICES} is {value:?}, which hides every GPU. {remedy}"))
}

/// A fault that shows in the system's files, from the kernel module up.
fn system_fault(machine: &dyn Machine, sees_no_gpu: bool) -> Option<String> {
    let has = |path| system::has(machine, path);
    let (is_flatpak, is_container) = (system::is_flatpak(machine), system::is_container(machine));
    if machine.platform().os == Os::Windows {
        return None;
    } else if system::is_wsl(machine) {
        let lacks_gpu = is_container && !has("/dev/dxg");
        return Some(if lacks_gpu {
            container_remedy::without_devices(machine)
        } else {
            ON_WSL.into()
        });
    } else if system::is_jetson(machine) {
        // Its GPU is part of the processor, and has other modules and device files.
        let is_denied = has("/dev/nvmap") && !machine.may_use(Path::new("/dev/nvmap"));
        return is_denied.then(|| permission(machine, Path::new("/dev/nvmap")));
    }
    let has_module = system::has_kernel_module(machine);
    let gpus = system::gpu_devices(machine);
    let lacks_devices = !has(CONTROL_DEVICE) || gpus.is_empty();
    let in_cluster = cluster_remedy::without_gpu(machine).filter(|_| sees_no_gpu || !has_module);
    Some(if is_container && lacks_devices {
        let is_explained = has_module || in_cluster.is_some();
        let module =
            if is_explained { "" } else { " The host needs NVIDIA's kernel module loaded." };
        container_remedy::without_devices(machine) + module
    } else if let Some(remedy) = in_cluster {
        remedy
    } else if !has_module && !is_container {
        no_kernel_module(machine)
    } else if is_flatpak && lacks_devices {
        let app = values::var(machine, "FLATPAK_ID").unwrap_or_else(|| "APP".into());
        format!(
            "this Flatpak may not use the GPU. Run `flatpak override --user --device=dri {}`.",
            app.display()
        )
    } else if let Some(device) = denied_device(machine, &gpus) {
        permission(machine, &device)
    } else if sees_no_gpu && lacks_devices {
        "NVIDIA's kernel module is loaded, but /dev has no file for a GPU. Run `sudo nvidia-smi` to \
         make them; if it finds no GPU, `sudo dmesg | grep NVRM` says why."
            .into()
    } else if !has(UVM_DEVICE) {
        container_remedy::setting(machine)
            .filter(|_| is_container)
            .unwrap_or_else(|| no_uvm(machine))
    } else {
        return None;
    })
}

fn no_uvm(machine: &dyn Machine) -> String {
    let next = match system::is_container(machine) {
        true => container_remedy::to_add_device(machine, UVM_DEVICE),
        false => "start the program again".into(),
    };
    format!(
        "{UVM_DEVICE} is missing, and CUDA needs it. Run `sudo modprobe nvidia-uvm` and `sudo \
         nvidia-modprobe -u -c 0`{}, then {next}.",
        on_the_host(machine)
    )
}

fn no_kernel_module(machine: &dyn Machine) -> String {
    let remedy = if cluster_remedy::job_has_gpu(machine) {
        TELL_ADMINISTRATOR
    } else if system::has(machine, "/etc/NIXOS") {
        ON_NIXOS
    } else if system::has(machine, "/sys/module/nouveau") {
        "nouveau is loaded in its place, so blacklist that, rebuild the initramfs and reboot."
    } else {
        "if this machine has an NVIDIA GPU, run `sudo modprobe nvidia`. If that fails, reinstall \
         the module for the running kernel (`sudo dkms autoinstall`), and sign it if Secure Boot is \
         on."
    };
    format!("NVIDIA's kernel module is not loaded{}: {remedy}", on_the_host(machine))
}

/// A device file without which no GPU can be used. Being kept from only some GPUs is normal.
fn denied_device(machine: &dyn Machine, gpus: &[PathBuf]) -> Option<PathBuf> {
    let is_denied = |device: &PathBuf| machine.exists(device) && !machine.may_use(device);
    let shared = [CONTROL_DEVICE, UVM_DEVICE].map(PathBuf::from).into_iter().find(is_denied);
    shared.or_else(|| gpus.last().filter(|_| gpus.iter().all(is_denied)).cloned())
}

fn permission(machine: &dyn Machine, device: &Path) -> String {
    let remedy = if system::is_lxc(machine) {
        "Give it `mode=0666` among the container's devices on the host, and restart the container."
    } else if system::is_container(machine) {
        "Restart the container, with `--group-add` for the file's group if it does not run as root."
    } else {
        "Join the group that `ls -l` shows for it, usually with `sudo usermod -aG video $USER`, and \
         log in again."
    };
    format!("this user has no permission to open {}. {remedy}", device.display())
}

/// The usual cause of `status` on a machine where nothing looks wrong.
fn likeliest(machine: &dyn Machine, status: i32, sees_no_gpu: bool) -> String {
    if let Some(value) = visible_devices(machine).filter(|_| sees_no_gpu) {
        return format!(
            "{VISIBLE_DEVICES} is {value:?}. Unset it, or check that `nvidia-smi -L` lists that GPU."
        );
    }
    let remedy = match status {
        _ if machine.platform().os == Os::Windows => {
            "check that Device Manager shows the NVIDIA GPU as working, then reinstall its driver \
             from nvidia.com/drivers and reboot."
        }
        _ if system::is_jetson(machine) => {
            "check that this user is in the groups video and render, and that a container was \
             started with `--runtime nvidia`."
        }
        _ if sees_no_gpu => {
            "check that `nvidia-smi -L` lists a GPU, with an instance if it is in MIG mode, and that \
             this user has permission to open /dev/nvidia*. `sudo dmesg | grep NVRM` shows the \
             kernel module's errors."
        }
        OUT_OF_MEMORY => {
            "the driver reserves a large range of addresses, so lift any `ulimit -v`. Under \
             AddressSanitizer, set ASAN_OPTIONS=protect_shadow_gap=0."
        }
        NOT_INITIALIZED => {
            "if this process was forked after its parent used CUDA, fork first. Otherwise `sudo \
             dmesg | grep -E 'NVRM|uvm'` shows the kernel module's errors."
        }
        OPERATING_SYSTEM | NOT_PERMITTED => {
            "the system refused one of the driver's calls. Check this user's permissions on \
             /dev/nvidia*, and any sandbox: seccomp, SELinux, AppArmor or a systemd unit's."
        }
        _ => {
            return format!(
                "reload the nvidia-uvm module, which a suspend can break: run `sudo rmmod \
                 nvidia_uvm && sudo modprobe nvidia_uvm`{}, or reboot.",
                on_the_host(machine)
            );
        }
    };
    remedy.into()
}

fn on_the_host(machine: &dyn Machine) -> &'static str {
    if system::is_container(machine) || system::is_flatpak(machine) { " on the host" } else { "" }
}
