//! Cluster modules, and how the fallbacks keep out of the way of the main places.

use super::{
    layout::{Layout, SYSTEM},
    outcome::{ALL_FOUR, TOOLKIT},
};
use crate::Library::{self, Cublas, CublasLt, Cudnn, Nccl, Nvrtc};

const DEFAULT: &str = "/usr/local/cuda/lib64";

/// A toolkit, a cuDNN and an NCCL, in folders whose names say nothing.
fn cluster() -> Layout {
    let layout = Layout::linux("12.4").toolkit("/sw/a/lib64", "12.4").text("/sw/a/bin/nvcc", "");
    layout.cudnn("/sw/b/lib", "9.8.0", "12").nccl("/sw/c/lib", "2.21.5", "12.4")
}

#[test]
fn modules_are_found_by_the_variables_that_they_set() {
    for [cuda, cudnn, nccl] in [
        ["EBROOTCUDA", "EBROOTCUDNN", "EBROOTNCCL"],
        ["EBROOTCUDACORE", "CUDNN_DIR", "NCCL_BASE"],
        ["TACC_CUDA_DIR", "TACC_CUDNN_LIB", "OLCF_NCCL_ROOT"],
        ["CUDAToolkit_ROOT", "CUDNN_INSTALL_PATH", "NCCL_PATH"],
        ["CUDAROOT", "CUDNNROOT", "NCCLROOT"],
        ["CUDADIR", "CUDNNDIR", "NCCLDIR"],
        ["CUDAHOME", "CUDNNHOME", "NCCLHOME"],
    ] {
        let outcome = cluster().var(cuda, "/sw/a").var(cudnn, "/sw/b/").var(nccl, "/sw/c").run();
        outcome.takes(TOOLKIT, "/sw/a").takes(&[Cudnn], "/sw/b").takes(&[Nccl], "/sw/c");
        assert_eq!(outcome.explanation(Cudnn).chosen().unwrap().source, cudnn);
    }
    let headers = cluster().text("/sw/b/include/cudnn.h", "").var("CUDAROOT", "/sw/a");
    headers.var("CUDNN_INCLUDE_DIR", "/sw/b/include").run().takes(&[Cudnn], "/sw/b");
    for variable in
        ["USE_CUDA", "CUDA_CACHE_PATH", "CUDA_MPS_LOG_DIR", "CONDA_BACKUP_CUDA_HOME", "EBROOTGCC"]
    {
        cluster().var(variable, "/sw/a").run().fails(Nvrtc, &[]);
    }
}

#[test]
fn modules_are_found_by_the_lists_that_they_extend() {
    for (variable, list) in [
        ("LIBRARY_PATH", "/sw/gone:/sw/c/lib:/sw/b/lib:/sw/a/lib64:"),
        ("CMAKE_PREFIX_PATH", "/sw/c/.:/sw/b/.:/sw/a/."),
    ] {
        let outcome = cluster().var(variable, list).run();
        outcome.takes(TOOLKIT, "/sw/a").takes(&[Cudnn], "/sw/b").takes(&[Nccl], "/sw/c");
    }
    let layout =
        cluster().cudnn("/sw/cuDNN/9/lib", "9.1.0", "12").text("/sw/cuDNN/9/include/h", "");
    let layout = layout.link("/links/nvcc", "/sw/a/bin/nvcc").var("PATH", "/links");
    let outcome = layout.var("CPATH", "/sw/cuDNN/9/include").run();
    outcome.takes(TOOLKIT, "/sw/a").takes(&[Cudnn], "/sw/cuDNN");
}

#[test]
fn a_module_that_only_lies_below_a_folder_named_for_cuda_is_not_searched() {
    let with = |root: &str| {
        let layout = Layout::linux("12.4").toolkit(&format!("{root}/lib64"), "12.4");
        let headers = format!("{root}/targets/x86_64-linux/include");
        layout.text(&format!("{headers}/a.h"), "").var("CPATH", &headers).run()
    };
    for root in ["/sw/CUDA/12.4", "/sw/gcc12/cuda-12.4.1-hash"] {
        with(root).takes(TOOLKIT, root);
    }
    for root in ["/sw/CUDA/gcc12/fftw", "/sw/CUDA/12.4/fftw/3.3"] {
        with(root).fails(Nvrtc, &[]);
    }
}

#[test]
fn the_hpc_sdks_module_needs_no_nvhpc_root() {
    let (old, new) = ("/sw/sdk/Linux_x86_64/24.1", "/sw/sdk/Linux_x86_64/24.5");
    let sdk = [old, new].iter().fold(Layout::linux("12.4"), |layout, release| {
        layout
            .nvrtc(&format!("{release}/cuda/12.4/lib64"), "12.4")
            .cublas(&format!("{release}/math_libs/12.4/lib64"), "12.4")
            .text(&format!("{release}/compilers/bin/nvcc"), "")
    });
    let loaded = sdk.clone().var("PATH", &format!("{old}/compilers/bin"));
    loaded.run().takes(TOOLKIT, old);
    for variable in ["EBROOTNVHPC", "NVHPC"] {
        sdk.clone().var(variable, "/sw/sdk").run().takes(TOOLKIT, new);
        loaded.clone().var(variable, "/sw/sdk").run().takes(TOOLKIT, old);
    }
    loaded.toolkit(DEFAULT, "12.1").run().takes(TOOLKIT, DEFAULT);
}

#[test]
fn a_privileged_program_has_no_fallbacks() {
    let layout = cluster().python("/env").var("EBROOTCUDA", "/sw/a").var("PATH", "/env/bin");
    let layout = Layout { is_setuid: true, exe: Some("/env/bin/run".into()), ..layout };
    layout.run().fails(Nvrtc, &["setuid"]);
}

/// The layout, with a whole set of CUDA 12.4 among the fallbacks, run in every order.
fn with_fallback(layout: Layout, check: impl Fn(&super::outcome::Outcome)) {
    let layout = layout.python("/env").var("PATH", "/env/bin");
    let mut order = Library::ALL.to_vec();
    for _ in 0..order.len() {
        check(&layout.run_in_order(&order));
        order.rotate_left(1);
    }
}

#[test]
fn a_fallback_does_not_displace_a_copy_with_a_drawback() {
    let older_than_gpu = || Layout::linux("12.4").gpus(&[(9, 0)]).cublas(DEFAULT, "11.5");
    older_than_gpu().run().takes(&[Cublas, CublasLt], DEFAULT);
    with_fallback(older_than_gpu(), |outcome| {
        outcome.takes(&[Cublas, CublasLt], DEFAULT).takes(&[Nvrtc, Cudnn], "/env");
    });
}

#[test]
fn a_fallbacks_cudnn_does_not_change_the_major_of_the_others() {
    with_fallback(Layout::linux("13.0").toolkit(DEFAULT, "13.0"), |outcome| {
        outcome.takes(TOOLKIT, DEFAULT).takes(&[Cudnn], "/env");
    });
}

#[test]
fn a_fallback_supplies_only_what_is_missing() {
    with_fallback(Layout::linux("12.4").toolkit(DEFAULT, "12.1"), |outcome| {
        outcome.takes(TOOLKIT, DEFAULT).takes(&[Cudnn], "/env").holds_one_copy_of_each();
    });
    with_fallback(Layout::linux("12.4").cudnn(SYSTEM, "9.8.0", "12"), |outcome| {
        outcome.takes(TOOLKIT, "/env").takes(&[Cudnn], SYSTEM).holds_one_copy_of_each();
    });
}

#[test]
fn a_refused_cudnn_does_not_block_a_fallbacks() {
    with_fallback(Layout::linux("12.4").cudnn(SYSTEM, "9.12.0", "13"), |outcome| {
        outcome.takes(ALL_FOUR, "/env").holds_one_copy_of_each();
    });
}

#[test]
fn an_override_has_no_fallback() {
    with_fallback(Layout::linux("12.4").var("CUTWATER_NVRTC", "/none"), |outcome| {
        outcome.fails(Nvrtc, &["CUTWATER_NVRTC"]).takes(&[Cublas], "/env");
    });
}
