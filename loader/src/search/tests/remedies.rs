//! What a user is told about a driver that is missing or does not start.

use super::layout::{Layout, SYSTEM};
use crate::Library::Driver;

/// A machine on which nothing looks wrong, and whose driver gives `status`.
fn giving(status: i32) -> Layout {
    let layout = Layout::linux("12.4").change(SYSTEM, |file| file.init_error = status);
    let devices = ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm"];
    devices.iter().fold(layout, |layout, device| layout.text(device, ""))
}

#[test]
fn each_status_has_its_likeliest_cause() {
    for (status, words) in [
        (0, "nvidia-smi -L"),
        (2, "ulimit -v"),
        (3, "fork"),
        (100, "MIG"),
        (304, "permissions"),
        (802, "nvidia-fabricmanager of the driver's release (550.120)"),
        (805, "MPS"),
        (999, "rmmod nvidia_uvm"),
    ] {
        giving(status).run().advises(&[words]);
    }
}

#[test]
fn a_missing_module_is_named() {
    let unloaded = giving(100).without("/proc").without("/dev");
    unloaded.run().advises(&["kernel module is not loaded", "modprobe nvidia`"]);
    unloaded.clone().var("CUDA_VISIBLE_DEVICES", "0").run().advises(&["kernel module"]);
    unloaded.text("/sys/module/nouveau/refcnt", "").run().advises(&["blacklist"]);
    giving(999).without("/dev/nvidia-uvm").run().advises(&["modprobe nvidia-uvm"]);
    giving(100).without("/dev").run().advises(&["no file for a GPU"]);
}

#[test]
fn a_device_file_that_may_not_be_opened_is_named() {
    let denying = |prefix| giving(100).change(prefix, |file| file.is_denied = true);
    denying("/dev/nvidiactl").run().advises(&["permission to open /dev/nvidiactl", "usermod"]);
    denying("/dev/nvidia1").run().advises(&["nvidia-smi -L"]);
    let both = denying("/dev/nvidia1").change("/dev/nvidia0", |file| file.is_denied = true);
    both.text("/.dockerenv", "").run().advises(&["/dev/nvidia0", "--group-add"]);
}

#[test]
fn a_variable_that_hides_the_gpus_is_quoted() {
    let with = |value| giving(100).var("CUDA_VISIBLE_DEVICES", value);
    for value in ["", " ", "-1", "none", "'0'", "0,0"] {
        with(value).run().advises(&[&format!("is \"{value}\", which hides every GPU")]);
    }
    with("7").run().advises(&["CUDA_VISIBLE_DEVICES is \"7\". Unset it"]);
    with("7").without("/dev").run().advises(&["no file for a GPU", "CUDA_VISIBLE_DEVICES"]);
    with("NoDevFiles").var("SLURM_JOB_ID", "7").run().advises(&["--gres"]);
    giving(100).var("SLURM_JOB_ID", "7").run().advises(&["--gres"]);
    giving(999).var("CUDA_VISIBLE_DEVICES", "").run().advises(&["uvm"]);
}

#[test]
fn a_container_is_told_what_it_was_started_without() {
    let container = |status| giving(status).text("/.dockerenv", "");
    container(100).without("/dev").run().advises(&["--gpus all"]);
    let hidden = container(100).without("/dev").var("NVIDIA_VISIBLE_DEVICES", "void");
    hidden.run().advises(&["NVIDIA_VISIBLE_DEVICES is \"void\""]);
    let no_uvm = container(999).without("/dev/nvidia-uvm").var("NVIDIA_VISIBLE_DEVICES", "void");
    no_uvm.run().advises(&["nvidia-uvm", "on the host"]);
    let no_compute = no_uvm.var("NVIDIA_DRIVER_CAPABILITIES", "graphics,utility");
    no_compute.run().advises(&["NVIDIA_DRIVER_CAPABILITIES=compute"]);
    no_compute.without(SYSTEM).run().fails(Driver, &["\"graphics,utility\""]);
    container(0)
        .without(SYSTEM)
        .without("/dev/nvidia0")
        .without("/dev/nvidia1")
        .run()
        .fails(Driver, &["give the container"]);
    container(0).without(SYSTEM).run().fails(Driver, &["NVIDIA_DRIVER_CAPABILITIES=compute"]);
}

#[test]
fn a_flatpak_is_told_its_permission_or_its_extension() {
    let flatpak = |status| giving(status).text("/.flatpak-info", "").var("FLATPAK_ID", "org.a.B");
    flatpak(100).without("/dev").run().advises(&["flatpak override --user --device=dri org.a.B"]);
    flatpak(803).run().fails(Driver, &["GL.nvidia-550-120"]);
    flatpak(0).without(SYSTEM).run().fails(Driver, &["GL.nvidia-550-120"]);
}

#[test]
fn systems_without_the_usual_kernel_module_are_not_told_to_load_it() {
    let bare = || giving(100).without("/proc").without("/dev");
    bare().text("/dev/dxg", "").run().advises(&["on Windows, not inside WSL"]);
    bare().text("/etc/nv_tegra_release", "").run().advises(&["--runtime nvidia"]);
    let windows = Layout::windows("12.4").change("C:", |file| file.init_error = 100);
    windows.run().advises(&["Device Manager"]);
    windows.var("CUDA_VISIBLE_DEVICES", "-1").run().advises(&["hides every GPU"]);
}

#[test]
fn a_container_with_a_driver_of_its_own_is_told_to_use_the_hosts() {
    for status in [803, 804] {
        let container = giving(status).text("/.dockerenv", "");
        let outcome = container.run();
        outcome.fails(Driver, &["remove the image's own libcuda", "--gpus all", "=compute"]);
        outcome.does_not_advise(&["reboot"]);
        container.clone().without("/dev").run().fails(Driver, &["own libcuda", "--gpus all"]);
        let no_compute = container.var("NVIDIA_DRIVER_CAPABILITIES", "utility");
        no_compute.run().fails(Driver, &["own libcuda", "is \"utility\"", "=compute"]);
    }
}

#[test]
fn a_sandbox_that_gives_999_is_told_how_to_get_its_device_files() {
    let container = giving(999).text("/.dockerenv", "");
    let no_uvm = container.clone().without("/dev/nvidia-uvm");
    no_uvm.run().advises(&["on the host", "make the container again", "--device /dev/nvidia-uvm"]);
    container.without("/dev").run().advises(&["give the container", "--gpus all"]);
    giving(999).text("/.flatpak-info", "").without("/dev").run().advises(&["flatpak override"]);
    giving(999).without("/dev").run().advises(&["modprobe nvidia-uvm", "start the program"]);
}

#[test]
fn lxc_has_remedies_of_its_own() {
    let marks: [fn(Layout) -> Layout; 2] = [
        |layout| layout.text("/run/systemd/container", "lxc\n"),
        |layout| layout.var("container", "lxc"),
    ];
    for lxc in marks {
        lxc(giving(100)).without("/dev").run().advises(&["pct set"]).does_not_advise(&["docker"]);
        let no_uvm = lxc(giving(999)).without("/dev/nvidia-uvm");
        no_uvm.run().advises(&["on the host", "add /dev/nvidia-uvm to the container's devices"]);
        lxc(giving(803)).run().fails(Driver, &["(550.120) in the container", "--no-kernel-module"]);
        let empty = lxc(giving(0)).without(SYSTEM).without("/dev");
        empty.run().fails(Driver, &["pct set", "--no-kernel-module"]);
        let denied = lxc(giving(100)).change("/dev/nvidiactl", |file| file.is_denied = true);
        denied.run().advises(&["mode=0666"]);
    }
}

#[test]
fn wsl_is_no_container_although_systemd_calls_it_one() {
    let wsl = giving(100).without("/proc").without("/dev").text("/run/systemd/container", "wsl\n");
    let wsl = wsl.text("/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2");
    wsl.run().advises(&["on Windows, not inside WSL"]);
    wsl.without(SYSTEM).run().fails(Driver, &["on Windows, not inside WSL"]);
}

#[test]
fn a_clusters_node_without_a_gpu_is_told_to_use_a_gpu_job() {
    for status in [100, 999] {
        let node = || giving(status).without("/proc").without("/dev");
        for (layout, request) in [
            (node().text("/etc/slurm/slurm.conf", ""), "--gres"),
            (node().var("SLURM_CONF", "/sw/slurm.conf"), "--gres"),
            (node().var("SLURM_JOB_ID", "7").var("CUDA_VISIBLE_DEVICES", "0"), "--gres"),
            (node().var("PBS_JOBID", "7.head"), "qsub"),
            (node().var("LSB_JOBID", "7"), "bsub"),
        ] {
            layout.run().advises(&[request]).does_not_advise(&["sudo"]);
            layout.clone().without(SYSTEM).run().fails(Driver, &[request]);
            let apptainer = layout.text("/.singularity.d/runscript", "");
            apptainer.run().advises(&[request, "--nv"]);
            apptainer.without(SYSTEM).run().fails(Driver, &[request, "--nv"]);
        }
    }
}

#[test]
fn one_who_has_a_gpu_is_not_told_to_ask_for_one() {
    let job = || giving(100).var("SLURM_JOB_ID", "7").var("SLURM_JOB_GPUS", "0");
    let unloaded = job().without("/proc").without("/dev").text("/etc/slurm/slurm.conf", "");
    for (layout, words) in [
        (job().var("CUDA_VISIBLE_DEVICES", ""), "the value that Slurm sets"),
        (job().without("/dev").text("/.singularity.d/runscript", ""), "--nv"),
        (unloaded.clone(), "administrators"),
        (giving(100).text("/etc/slurm/slurm.conf", ""), "nvidia-smi -L"),
        (giving(100).var("PBS_JOBID", "7.head"), "nvidia-smi -L"),
    ] {
        layout.run().advises(&[words]).does_not_advise(&["ask "]);
    }
    unloaded.without(SYSTEM).run().fails(Driver, &["administrators"]);
}
