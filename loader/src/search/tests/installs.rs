//! Where libraries are found, and which incomplete ones are refused.

use super::{
    layout::{File, Kind, Layout, SYSTEM},
    outcome::{ALL_FOUR, TOOLKIT},
};
use crate::Library::{Cublas, CublasLt, Cudnn, Nvrtc};

const DEFAULT: &str = "/usr/local/cuda/lib64";

#[test]
fn each_place_outranks_all_that_follow_it() {
    let folders = [
        "/app",
        "/cuda-home/lib64",
        "/cuda-path/lib",
        "/venv/lib/python3.13/site-packages/nvidia/cu12/lib",
        "/conda/targets/x86_64-linux/lib",
        "/path",
        "/run-path",
        "/configured",
        SYSTEM,
        DEFAULT,
        "/usr/local/cuda-12.10/lib64",
        "/usr/local/cuda-12.9/lib64",
        "/opt/cuda/lib64",
        "/modules/cuda/12/lib64",
        "/home/me/.local/share/cutwater/v1/x86_64/10-cuda12/nvidia/cu12/lib",
        "/home/me/.local/share/cutwater/v1/x86_64/9-cuda12/nvidia/cu12/lib",
        "/home/me/.local/lib/python3.9/site-packages/nvidia/cu12/lib",
        "/usr/local/lib/python3.10/dist-packages/nvidia/cu12/lib",
    ];
    let program = File {
        path: "/app/run".into(),
        run_path: vec!["$ORIGIN/../run-path".into()],
        ..File::default()
    };
    let mut layout = Layout { exe: Some("/app/run".into()), ..Layout::linux("12.4") }
        .file(program)
        .text("/etc/ld.so.conf", "/configured\n")
        .text("/modules/cuda/12/bin/nvcc", "")
        .var("CUDA_HOME", "/cuda-home")
        .var("CUDA_PATH", "/cuda-path")
        .var("VIRTUAL_ENV", "/venv")
        .var("CONDA_PREFIX", "/conda")
        .var("LD_LIBRARY_PATH", "/path")
        .var("PATH", "/usr/bin:/modules/cuda/12/bin")
        .var("HOME", "/home/me");
    for (patch, folder) in folders.iter().rev().enumerate() {
        layout = layout.toolkit(folder, "12.4").cudnn(folder, &format!("9.8.{patch}"), "12");
        layout.run().takes(ALL_FOUR, folder).holds_one_copy_of_each();
    }
}

#[test]
fn a_variable_may_name_any_folder_or_file_of_an_install() {
    let toolkit = Layout::linux("12.4")
        .toolkit("/sdk/targets/x86_64-linux/lib", "12.4")
        .text("/sdk/targets/x86_64-linux/lib/stubs/README", "")
        .text("/sdk/include/cuda.h", "")
        .text("/sdk/bin/nvcc", "");
    for inside in [
        "",
        "/bin",
        "/bin/nvcc",
        "/include",
        "/targets/x86_64-linux",
        "/targets/x86_64-linux/lib/stubs",
    ] {
        toolkit.clone().var("CUDA_ROOT", &format!("/sdk{inside}")).run().takes(TOOLKIT, "/sdk");
    }
    for cuda in ["11.8", "12.4", "13.0"] {
        let wheels = Layout::linux("13.0").wheels("/w", cuda);
        for variable in ["CUDA_HOME", "VIRTUAL_ENV", "CUDNN_PATH", "CUTWATER_CUDNN"] {
            for inside in ["", "/nvidia", "/nvidia/cudnn", "/nvidia/cudnn/lib"] {
                wheels.clone().var(variable, &format!("/w{inside}")).run().takes(ALL_FOUR, "/w");
            }
        }
    }
}

#[test]
fn the_hpc_sdk_is_found_by_any_of_its_roots() {
    let sdk = "/opt/nvidia/hpc_sdk/Linux_x86_64/24.5";
    let layout = |sdk: &str| {
        Layout::linux("12.4")
            .nvrtc(&format!("{sdk}/cuda/12.4/lib64"), "12.4")
            .cublas(&format!("{sdk}/math_libs/12.4/lib64"), "12.4")
    };
    layout(sdk).run().takes(TOOLKIT, sdk);
    for root in ["/apps/sdk", "/apps/sdk/cuda", "/apps/sdk/cuda/12.4/lib64", "/current"] {
        let layout = layout("/apps/sdk").link("/current", "/apps/sdk/cuda/12.4");
        layout.var("CUDA_HOME", root).run().takes(TOOLKIT, "/apps/sdk");
    }
}

#[test]
fn windows_installs_are_found() {
    let windows = || Layout::windows("13.0");
    windows()
        .wheels("C:/v/Lib/site-packages", "13.0")
        .var("VIRTUAL_ENV", r"C:\v")
        .run()
        .takes(ALL_FOUR, "C:/v");
    windows()
        .toolkit("D:/env/Library/bin/x64", "13.0")
        .var("CONDA_PREFIX", r"d:\ENV\")
        .run()
        .takes(TOOLKIT, "D:/env");
    let toolkit = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v12.6/bin";
    windows().toolkit(toolkit, "12.6").run().takes(TOOLKIT, toolkit);
    let setup = "C:/Users/me/AppData/Local/cutwater/v1/x86_64/1-cuda12";
    let layout = windows().wheels(setup, "12.9").var("LOCALAPPDATA", r"C:\Users\me\AppData\Local");
    layout.run().takes(ALL_FOUR, setup);
}

#[test]
fn only_the_windows_releases_that_need_zlib_are_refused_without_it() {
    let layout = |version| {
        let layout = Layout::windows("12.0").toolkit("C:/cuda/bin", "11.8");
        layout.cudnn("C:/cuda/bin", version, "11").var("CUDA_PATH", "C:/cuda").run()
    };
    layout("8.2.4").takes(&[Cudnn], "C:/cuda");
    layout("8.6.0").fails(Cudnn, &["zlibwapi.dll"]);
    layout("8.9.7").takes(&[Cudnn], "C:/cuda");
}

#[test]
fn an_unfinished_setup_is_not_searched() {
    let layout = Layout::linux("12.4").wheels("/data/v1/x86_64/unfinished-7", "12.4");
    layout.var("CUTWATER_HOME", "/data").run().fails(Nvrtc, &["cutwater setup"]);
}

#[test]
fn a_family_with_any_file_missing_or_damaged_gives_way_to_a_whole_one() {
    let layout = Layout::linux("12.4")
        .wheels("/venv", "12.1")
        .toolkit(DEFAULT, "12.4")
        .cudnn(SYSTEM, "9.8.0", "12")
        .var("VIRTUAL_ENV", "/venv");
    for file in layout.files.iter().filter(|file| file.path.starts_with("/venv")) {
        let family: &[_] = match &file.lib[..5] {
            "nvrtc" => &[Nvrtc],
            "cubla" => &[Cublas, CublasLt],
            _ => &[Cudnn],
        };
        layout.clone().without(&file.path).run().takes(family, "/usr").holds_one_copy_of_each();
        for kind in [Kind::Truncated, Kind::WrongArch, Kind::Text] {
            let damaged = layout.clone().change(&file.path, |file| file.kind = kind);
            damaged.run().takes(family, "/usr").holds_one_copy_of_each();
        }
    }
}

#[test]
fn a_late_cudnn_needs_the_parts_that_its_release_added() {
    let layout = Layout::linux("12.4").toolkit(DEFAULT, "12.4").cudnn(SYSTEM, "9.21.0", "12");
    layout.run().fails(Cudnn, &["lacks libcudnn_engines_tensor_ir.so.9"]);
}

#[test]
fn stubs_are_refused_wherever_they_were_copied() {
    Layout::linux("12.4")
        .toolkit("/opt/lib", "12.4")
        .change("/opt/lib", |file| file.kind = Kind::Stub)
        .toolkit(DEFAULT, "12.4")
        .var("LD_LIBRARY_PATH", "/opt/lib")
        .run()
        .takes(TOOLKIT, DEFAULT)
        .holds_one_copy_of_each();
}

#[test]
fn a_link_under_another_versions_name_does_not_pass_for_that_version() {
    Layout::linux("12.4")
        .toolkit("/new", "13.0")
        .link("/usr/lib/libcublas.so.12", "/new/libcublas.so.13")
        .run()
        .fails(Cublas, &["needs a CUDA 13 driver", "12.4", "update the NVIDIA driver"]);
}

#[test]
fn a_lone_link_finds_the_companions_at_its_target() {
    Layout::linux("12.4")
        .toolkit(DEFAULT, "12.4")
        .cudnn("/unpacked", "9.8.0", "12")
        .link("/usr/lib/libcudnn.so", "/unpacked/libcudnn.so.9")
        .run()
        .takes(&[Cudnn], "/unpacked");
}

#[test]
fn releases_that_share_a_folder_are_not_mixed() {
    let both = Layout::linux("12.4")
        .toolkit(DEFAULT, "12.1")
        .toolkit(DEFAULT, "12.4")
        .cudnn(DEFAULT, "9.1.0", "12")
        .cudnn(DEFAULT, "9.8.0", "12")
        .link(&format!("{DEFAULT}/libcudnn_ops.so.9"), "libcudnn_ops.so.9.1.0")
        .link(&format!("{DEFAULT}/libcublasLt.so.12"), "libcublasLt.so.12.1.1.5");
    both.run().takes(&[Cudnn], &format!("{DEFAULT}/libcudnn.so.9.8")).holds_one_copy_of_each();
    let broken = both.without(&format!("{DEFAULT}/libcudnn_ops.so.9.8.0"));
    broken.run().takes(&[Cudnn], &format!("{DEFAULT}/libcudnn.so.9.1")).passes_over(
        Cudnn,
        DEFAULT,
        "different release",
    );
}

#[test]
fn a_wheels_nvrtc_takes_the_builtins_of_its_own_minor() {
    let folder = "/w/nvidia/cuda_nvrtc/lib";
    let layout =
        Layout::linux("12.4").nvrtc(folder, "12.9").nvrtc(folder, "12.1").var("CUDA_HOME", "/w");
    layout.run().takes(&[Nvrtc], folder);
    let layout = layout.without(&format!("{folder}/libnvrtc-builtins.so.12.1"));
    layout.run().fails(Nvrtc, &["lacks libnvrtc-builtins.so.12.1"]);
}

#[test]
fn a_wheels_cublas_is_refused_beside_the_cublaslt_of_another_release() {
    Layout::linux("12.4")
        .wheels("/w", "12.4")
        .change("/w/nvidia/cublas/lib/libcublasLt", |file| file.version = "12.1.0".into())
        .var("CUDA_HOME", "/w")
        .run()
        .fails(Cublas, &["libcublasLt.so.12", "different release"]);
}

#[test]
fn cublaslt_may_be_shipped_without_cublas() {
    let layout = Layout::linux("12.4").cublas("/opt/lib", "12.1").without("/opt/lib/libcublas.so");
    let layout = layout.var("LD_LIBRARY_PATH", "/opt/lib");
    layout.run().takes(&[CublasLt], "/opt/lib").fails(Cublas, &["cuBLAS"]);
    layout
        .toolkit(DEFAULT, "12.4")
        .run_in_order(&[CublasLt, Cublas])
        .takes(&[Cublas, CublasLt], DEFAULT);
}

#[test]
fn versions_outside_the_supported_range_are_named() {
    let outcome = Layout::linux("14.0").toolkit(DEFAULT, "10.2").cudnn(SYSTEM, "7.6.5", "10").run();
    outcome.fails(Nvrtc, &["version 10"]).fails(Cudnn, &["version 7"]);
}
