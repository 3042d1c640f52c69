//! CUDA's own headers, found with no setting, before and after the stand-ins.

use cutwater_core::ErrorKind::CompileFailed;
use cutwater_nvrtc::Target;
use cutwater_testing::{Library, Outcome, assert_refused, tests};

use crate::{
    AMPERE, SHOW_VALUE, ptx,
    support::{Group, program},
    value,
};

pub(crate) const TESTS: &[Group<'_>] = &[
    (&["cuda_fp16.h"], tests![halves_and_bfloats]),
    (&["mma.h", "crt/mma.h"], tests![tensor_cores]),
    (&["cooperative_groups.h", "cuda/std/type_traits"], tests![cooperative_groups]),
    (&["cuda/std/type_traits", "cuda_fp16.h"], tests![the_cuda_standard_library]),
    (&["cuda.h"], tests![the_drivers_header_has_its_version_and_types]),
    (&["cub/cub.cuh"], tests![no_remedy_names_a_package_that_is_installed]),
    // These would take a minute under an emulator, for which CI installs no cuRAND.
    (
        &["curand_kernel.h", "cub/cub.cuh"],
        tests![random_numbers, cub_and_the_stand_ins_that_rest_on_cuda_std],
    ),
];

/// `body` is that of a kernel with `float* x`, and its code must hold `instruction`.
fn check(headers: &[&str], body: &str, instruction: &str) -> Outcome {
    let ours = [
        "cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio", "cstdlib",
        "cstring",
    ];
    for order in [[&ours, headers], [headers, &ours]] {
        let includes: String =
            order.concat().iter().map(|it| format!("#include <{it}>\n")).collect();
        let source = format!(
            "{includes}__global__ void k(float* x) {{ {body}\n\
             x[9] = std::fmax(x[9], -INFINITY) + sqrt(threadIdx.x) + FLT_MIN + INT_MAX + std::uint64_t(UINT64_C(1));\n\
             x[8] = offsetof(float2, y); assert(x[7]); }}"
        );
        let compiled = program(source).compile(Target::Ptx(AMPERE))?;
        assert_eq!(compiled.log(), "", "{includes}");
        assert!(str::from_utf8(compiled.as_bytes())?.contains(instruction), "{includes}");
    }
    Ok(())
}

fn halves_and_bfloats() -> Outcome {
    let body = "x[0] = float(__hadd(__half(x[0]), __half(x[1]))) + float(__nv_bfloat16(x[2]));";
    check(&["cuda_fp16.h", "cuda_bf16.h"], body, "cvt.rn.bf16.f32")
}

fn tensor_cores() -> Outcome {
    let body = "using namespace nvcuda::wmma;
                fragment<accumulator, 16, 16, 16, float> sum;
                fill_fragment(sum, 1.0f);
                store_matrix_sync(x, sum, 16, mem_row_major);";
    check(&["mma.h"], body, "wmma.store")
}

fn cooperative_groups() -> Outcome {
    let body = "namespace cg = cooperative_groups;
                auto warp = cg::tiled_partition<32>(cg::this_thread_block());
                x[0] = cg::reduce(warp, x[threadIdx.x], cg::plus<float>());";
    check(&["cooperative_groups.h", "cooperative_groups/reduce.h"], body, "shfl.sync")
}

fn the_cuda_standard_library() -> Outcome {
    let body = "static_assert(cuda::std::is_same<cuda::std::int64_t, std::int64_t>::value);
                static_assert(cuda::std::numeric_limits<int32_t>::max() == INT32_MAX);
                reinterpret_cast<cuda::std::atomic<int>*>(x)->fetch_add(1);";
    let headers = ["cuda/std/cstdint", "cuda/std/cmath", "cuda/std/limits", "cuda/std/atomic"];
    check(&headers, body, "atom.add")
}

fn the_drivers_header_has_its_version_and_types() -> Outcome {
    let source = "#include <cuda.h>\n#define VALUE (CUDA_VERSION / 1000 * sizeof(CUdeviceptr))";
    let major = cutwater_loader::load(Library::Nvrtc)?.version().major;
    assert_eq!(value(&program([source, SHOW_VALUE].concat())), major * 8);
    Ok(())
}

fn random_numbers() -> Outcome {
    let source = "#include <curand_kernel.h>
        __global__ void draw(curandStatePhilox4_32_10_t* state, float* x) { *x = curand_uniform(state); }";
    assert!(ptx(program(source))?.contains("cvt.rn.f32.u32"));
    Ok(())
}

/// One program for all, since each compile of these headers takes a second.
fn cub_and_the_stand_ins_that_rest_on_cuda_std() -> Outcome {
    let source = "#include <cub/cub.cuh>\n#include <array>\n#include <complex>\n#include <tuple>
        struct Particle { float mass; std::complex<float> spin; };
        static_assert(sizeof(Particle) == 12 && alignof(std::complex<double>) == 8, \"as on the host\");
        __global__ void sum(int64_t* x, std::complex<float>* z) {
            long* same = x;
            z[1] *= std::exp(-z[0] / 2.f) + std::polar(1.f, std::arg(*z)) - std::pow(*z, 2);
            z[2] = *z == 0.f ? std::complex<float>(std::sqrt(std::complex<double>(*z))) : conj(*z);
            z[3] = pow(2.f, log10(*z)) * std::conj(std::norm(std::real(2.f)));
            __shared__ cub::BlockReduce<long, 128>::TempStorage room;
            auto [low, high] = std::make_tuple(same[threadIdx.x], std::abs(*z));
            *x = cub::BlockReduce<long, 128>(room).Sum(low + high);
        }";
    // On Windows `int64_t` is never `long`.
    let source = if cfg!(windows) { source.replace("long", "long long") } else { source.into() };
    assert!(ptx(program(source))?.contains("shfl.sync"));
    Ok(())
}

fn no_remedy_names_a_package_that_is_installed() -> Outcome {
    for (header, remedy) in [
        ("cuda/std/inttypes.h", "Include <inttypes.h>"),
        ("cub/misspelt.cuh", "check its name"),
        ("latch", "<cuda/std/latch>"),
    ] {
        let outcome = program(format!("#include <{header}>")).compile(Target::Ptx(AMPERE));
        assert!(!outcome.as_ref().unwrap_err().to_string().contains("pip"), "{header}");
        assert_refused(outcome, CompileFailed, &[remedy]);
    }
    Ok(())
}
