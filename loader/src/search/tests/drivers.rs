//! Which driver is taken.

use super::layout::{File, Kind, Layout, SYSTEM};
use crate::Library::Driver;

const COMPAT: &str = "/usr/local/cuda/compat";

#[test]
fn a_driver_is_found_in_each_folder_that_a_platform_mounts_it_in() {
    for folder in [
        "/usr/lib64",
        "/.singularity.d/libs",
        "/usr/lib/x86_64-linux-gnu/nvidia/current",
        "/usr/lib/x86_64-linux-gnu/nvidia/tesla-470",
        "/usr/lib64-nvidia",
        "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    ] {
        Layout::bare_linux().driver(folder, "535.1", "12.2").run().takes(&[Driver], folder);
    }
}

#[test]
fn a_compat_driver_on_the_path_is_taken_only_if_it_starts() {
    let layout = Layout::linux("12.4").driver(COMPAT, "580.1", "13.0");
    layout.run().takes(&[Driver], SYSTEM);
    let layout = layout.var("LD_LIBRARY_PATH", COMPAT);
    layout.run().takes(&[Driver], COMPAT);
    layout
        .change(COMPAT, |file| file.init_error = 804)
        .run()
        .takes(&[Driver], SYSTEM)
        .passes_over(Driver, COMPAT, "804")
        .holds_one_copy_of_each();
}

#[test]
fn a_compat_driver_older_than_the_kernel_module_is_never_opened() {
    let layout = Layout::linux("12.4").driver(COMPAT, "520.61.05", "11.8");
    let outcome = layout.var("LD_LIBRARY_PATH", COMPAT).run();
    outcome.takes(&[Driver], SYSTEM).passes_over(Driver, COMPAT, "kernel module");
    assert!(outcome.machine.ever_opened().iter().all(|file| file.path.starts_with(SYSTEM)));
}

#[test]
fn with_no_word_from_the_kernel_a_mismatched_driver_still_leaves_no_trace() {
    Layout::bare_linux()
        .driver(SYSTEM, "535.1", "12.2")
        .change(SYSTEM, |file| file.init_error = 803)
        .driver("/usr/local/nvidia/lib64", "570.1", "12.8")
        .run()
        .takes(&[Driver], "/usr/local/nvidia")
        .holds_one_copy_of_each();
}

#[test]
fn an_update_without_a_reboot_is_named() {
    Layout::linux("12.4")
        .kernel_module("535.183.01")
        .change(SYSTEM, |file| file.init_error = 803)
        .run()
        .fails(Driver, &["803", "535.183.01", "550.120", "reboot"]);
}

#[test]
fn a_driver_that_sees_no_gpu_is_still_the_driver() {
    Layout::linux("12.4")
        .change(SYSTEM, |file| file.init_error = 100)
        .run()
        .takes(&[Driver], SYSTEM);
}

#[test]
fn faulty_files_ahead_of_the_driver_are_passed_over() {
    let faults = [
        (Kind::Stub, "stub"),
        (Kind::WrongArch, "architecture"),
        (Kind::Truncated, "empty"),
        (Kind::Text, "not a shared library"),
    ];
    for (kind, words) in faults {
        Layout::linux("12.4")
            .driver("/opt/lib", "550.120", "12.4")
            .change("/opt/lib", |file| file.kind = kind)
            .var("LD_LIBRARY_PATH", "/opt/lib")
            .run()
            .takes(&[Driver], SYSTEM)
            .passes_over(Driver, "/opt/lib", words)
            .holds_one_copy_of_each();
    }
    let looped =
        Layout::linux("12.4").link("/a/libcuda.so.1", "/b/x").link("/b/x", "../a/libcuda.so.1");
    looped
        .var("LD_LIBRARY_PATH", "/a")
        .run()
        .takes(&[Driver], SYSTEM)
        .passes_over(Driver, "/a", "loop");
}

#[test]
fn a_driver_in_the_process_is_kept_unless_it_is_a_stub() {
    let layout =
        Layout::linux("12.4").driver("/opt/lib", "580.1", "13.0").preload("/opt/lib/libcuda.so.1");
    layout.run().takes(&[Driver], "/opt/lib").holds_one_copy_of_each();
    layout.clone().var("CUTWATER_DRIVER", SYSTEM).run().fails(Driver, &["already loaded"]);
    let stubbed = layout.change("/opt/lib", |file| file.kind = Kind::Stub);
    stubbed.run().takes(&[Driver], SYSTEM);
    stubbed.var("CUTWATER_DRIVER", SYSTEM).run().takes(&[Driver], SYSTEM);
}

#[test]
fn an_unregistered_driver_gets_the_libraries_that_it_needs_from_its_own_folder() {
    let folder = "/usr/lib/aarch64-linux-gnu/tegra";
    let helper = |name: &str, needs: &[&str]| File {
        path: format!("{folder}/{name}"),
        soname: name.into(),
        needs: needs.iter().map(|&need| need.into()).collect(),
        ..File::default()
    };
    Layout { arch: "aarch64".into(), ..Layout::bare_linux() }
        .driver(folder, "1.1", "11.4")
        .change(folder, |driver| {
            driver.needs = vec!["libnvrm_gpu.so".into()];
            driver.opens = vec!["libnvidia-ptxjitcompiler.so.1".into()];
        })
        .file(helper("libnvrm_gpu.so", &["libnvos.so"]))
        .file(helper("libnvos.so", &[]))
        .file(helper("libnvidia-ptxjitcompiler.so.1", &[]))
        .run()
        .takes(&[Driver], folder);
}

#[test]
fn the_loaders_configuration_is_followed_through_includes_loops_and_the_cache() {
    let layout = Layout::bare_linux().driver("/srv/gpu driver", "535.1", "12.2");
    layout
        .clone()
        .text("/etc/ld.so.conf", "# top\r\ninclude\tld.so.conf.d/*.conf /etc/ld.so.conf\r\n")
        .text("/etc/ld.so.conf.d/gpu.conf", "\u{feff} /srv/gpu driver/ # here\r\nrelative\r\n")
        .run()
        .takes(&[Driver], "/srv");
    layout
        .text("/etc/ld.so.cache", "glibc-ld.so.cache1.1\0\0/srv/gpu driver/libcuda.so.1\0")
        .run()
        .takes(&[Driver], "/srv");
}

#[test]
fn the_remedy_fits_the_machine() {
    let marks = [
        ("/dev/dxg", "on Windows, not inside WSL"),
        ("/.dockerenv", "--gpus all"),
        ("/etc/NIXOS", "hardware.graphics"),
        ("/etc/nv_tegra_release", "nvidia-l4t-cuda"),
        ("/usr/bin/ubuntu-drivers", "ubuntu-drivers install"),
    ];
    for (mark, remedy) in marks {
        Layout::bare_linux().text(mark, "").run().fails(Driver, &[remedy]);
    }
    Layout::bare_linux().kernel_module("570.86.10").run().fails(Driver, &["570.86.10 is loaded"]);
    Layout::windows("12.4").without("C:").run().fails(Driver, &["nvcuda.dll", "nvidia.com"]);
}

/// A machine with a real driver, and `/shim/libcuda.so.1`, which is `file` or a link to it.
fn with_shim(file: &str) -> Layout {
    let shim = File {
        path: format!("/shim/{file}"),
        lib: "cuda".into(),
        soname: "libcuda.so.1".into(),
        cuda: "12.4".into(),
        ..File::default()
    };
    Layout::linux("12.4").link("/shim/libcuda.so.1", file).file(shim)
}

#[test]
fn a_shim_is_taken_if_it_is_first_on_the_path_and_starts() {
    for file in ["libcuda.so.1", "libtrace.so", "libtrace.so.2.1", "libcuda.so.12.4"] {
        let layout = with_shim(file).var("LD_LIBRARY_PATH", "/empty:/shim");
        layout.run().takes(&[Driver], "/shim").holds_one_copy_of_each();
        let behind = layout.clone().var("LD_LIBRARY_PATH", &format!("{SYSTEM}:/shim"));
        behind.run().takes(&[Driver], SYSTEM);
        for status in [100, 803, 999] {
            let broken = layout.clone().change("/shim", |file| file.init_error = status);
            let outcome = broken.run();
            outcome.takes(&[Driver], SYSTEM).holds_one_copy_of_each();
            outcome.passes_over(Driver, "/shim", &format!("cuInit gave error {status}"));
        }
    }
}

#[test]
fn a_shim_outranks_the_driver_of_wsl() {
    let wsl = with_shim("libtrace.so").without("/proc").text("/dev/dxg", "");
    let wsl = wsl.driver("/usr/lib/wsl/lib", "1.1", "12.4");
    wsl.clone().var("LD_LIBRARY_PATH", "/shim").run().takes(&[Driver], "/shim");
    wsl.var("LD_LIBRARY_PATH", "/usr/lib/wsl/lib:/shim").run().takes(&[Driver], "/usr/lib/wsl");
}

#[test]
fn a_preloaded_shim_is_the_driver_whatever_its_file_is_called() {
    let layout = with_shim("libtrace.so").preload("/shim/libtrace.so");
    let layout = layout.var("LD_PRELOAD", "libother.so:/shim/libtrace.so");
    layout.run().takes(&[Driver], "/shim").holds_one_copy_of_each();
    layout
        .change("/shim", |file| file.soname = "libtrace.so".into())
        .run()
        .takes(&[Driver], SYSTEM);
}
