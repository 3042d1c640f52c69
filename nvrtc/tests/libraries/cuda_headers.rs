//! CUDA's own headers, found with no setting, before and after the stand-ins.

use cutwater_nvrtc::Target;
use cutwater_testing::{Outcome, tests};

use crate::{
    AMPERE,
    support::{Group, program},
};

pub(crate) const TESTS: &[Group<'_>] = &[
    (&["cuda_fp16.h"], tests![halves_and_bfloats]),
    (&["mma.h", "crt/mma.h"], tests![tensor_cores]),
    (&["cooperative_groups.h", "cuda/std/type_traits"], tests![cooperative_groups]),
    (&["cuda/std/type_traits", "cuda_fp16.h"], tests![the_cuda_standard_library]),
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
