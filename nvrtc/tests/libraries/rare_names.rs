//! Names that a program gets, or is spared, only after every dialect has failed.

use cutwater_core::{ComputeCapability, ErrorKind::CompileFailed};
use cutwater_loader::Version;
use cutwater_nvrtc::Target;
use cutwater_testing::{Library, Outcome, assert_refused, tests};

use crate::{
    AMPERE, SHOW_VALUE, ptx,
    support::{Group, program},
    value,
};

pub(crate) const TESTS: &[Group<'_>] = &[
    (
        &[],
        tests![
            a_dependent_launch_waits,
            bits_are_counted_by_the_compiler_or_by_one_instruction,
            the_small_names_have_their_values,
            a_program_keeps_its_own_rare_names,
            a_global_may_have_the_name_of_an_algorithm,
        ],
    ),
    (
        &["cuda_runtime.h", "crt/host_defines.h"],
        tests![a_dependent_launch_waits_beside_cudas_headers],
    ),
    (&["cuda_fp16.h"], tests![the_constants_of_halves_have_their_bits]),
    // As for the other tests of CUB, cuRAND tells that this is no emulator.
    (&["curand_kernel.h", "cub/cub.cuh"], tests![cub_has_its_rarer_parts]),
];

fn nvrtc_is_at_least(major: u32, minor: u32) -> bool {
    cutwater_loader::load(Library::Nvrtc).unwrap().version() >= Version::new(major, minor, 0)
}

fn check_dependent_launch(start: &str) -> Outcome {
    let program = program(format!(
        "{start}\n__global__ void k(int* x) {{
            cudaGridDependencySynchronize(); *x = 1; cudaTriggerProgrammaticLaunchCompletion();
        }}"
    ));
    if nvrtc_is_at_least(11, 8) {
        let compiled = program.compile(Target::Ptx(ComputeCapability::new(9, 0)))?;
        let ptx = str::from_utf8(compiled.as_bytes())?;
        let order = ["griddepcontrol.wait", "st.global", "griddepcontrol.launch_dependents"];
        assert!(order.map(|it| ptx.find(it).expect(ptx)).is_sorted(), "{ptx}");
        assert_refused(program.compile(Target::Cubin(AMPERE)), CompileFailed, &["sm_90"]);
    }
    Ok(())
}

fn a_dependent_launch_waits() -> Outcome {
    check_dependent_launch("")?;
    check_dependent_launch("typedef char uint; constexpr float M_PI = 3;")
}

fn a_dependent_launch_waits_beside_cudas_headers() -> Outcome {
    check_dependent_launch("#include <cuda_runtime.h>")?;
    check_dependent_launch(
        "#include <cuda_runtime.h>\n#include <cuda_device_runtime_api.h>\nuint f();\nconstexpr float c = M_PI_4f;",
    )
}

fn the_constants_of_halves_have_their_bits() -> Outcome {
    let names = ["ZERO", "MIN_DENORM", "ONE", "MAX_NORMAL", "INF", "NAN", "NEG_ZERO"];
    let mut source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n".to_owned();
    let mut expected = Vec::new();
    for (suffix, to_bits, all) in [
        ("FP16", "__half_as_ushort", [0, 1, 0x3c00, 0x7bff, 0x7c00, 0x7fff, 0x8000]),
        ("BF16", "__bfloat16_as_ushort", [0, 1, 0x3f80, 0x7f7f, 0x7f80, 0x7fff, 0x8000]),
    ] {
        for (name, bits) in names.iter().zip(all) {
            let mark = (expected.len() + 1) << 16;
            source += &format!(
                "__global__ void {name}_{suffix}(int* x) {{ *x = {mark} + {to_bits}(CUDART_{name}_{suffix}); }}\n"
            );
            expected.push(mark + bits);
        }
    }
    let ptx = ptx(program(source))?;
    for number in expected {
        assert!(ptx.contains(&format!(", {number};")), "{number:x}: {ptx}");
    }
    Ok(())
}

fn bits_are_counted_by_the_compiler_or_by_one_instruction() -> Outcome {
    let source = "static_assert(__builtin_clz(64) == 25 && __builtin_clzll(64) == 57, \"\");
        static_assert(__builtin_ctz(48) == 4 && __builtin_ctzll(1ULL << 63) == 63, \"\");
        static_assert(__builtin_popcount(-1) == 32 && __builtin_popcountll(-1) == 64, \"\");
        static_assert(__builtin_clzl(1) == 8 * sizeof(long) - 1, \"\");
        __global__ void k(int* x, long long y) {
            *x = __builtin_clz(*x) + __builtin_ctzll(y) + __builtin_popcount(*x);
        }";
    let ptx = ptx(program(source))?;
    for instruction in ["clz.b32", "brev.b64", "clz.b64", "popc.b32"] {
        assert!(ptx.contains(instruction) && !ptx.contains("bra"), "{instruction}: {ptx}");
    }
    Ok(())
}

fn the_small_names_have_their_values() -> Outcome {
    let source = "#include <alloca.h>\n#include <cstdbool>\n#include <new>
        static_assert(M_2_SQRTPIf == 1.12837917f && M_1_PIf == 0.318309886f && M_2_PIf == 0.636619772f);
        static_assert(M_PI_4f == 0.785398163f && M_LN10f == 2.30258509f && M_LOG10Ef == 0.434294482f);
        static __always_inline __device__ float root(float x) { return __builtin_sqrtf(__builtin_fabsf(x)); }
        __global__ void k(float* x) { *std::launder(x) = __builtin_fmaxf(root(*x), 1); }";
    let code = ptx(program(source))?;
    assert!(["abs.f32", "sqrt.rn.f32", "max.f32"].iter().all(|it| code.contains(it)), "{code}");
    Ok(())
}

fn cub_has_its_rarer_parts() -> Outcome {
    let source = "#include <cub/cub.cuh>
        __global__ void k(int* x) {
            x[0] = sizeof(cub::BlockRunLengthDecode<int, 128, 2, 2>::TempStorage);
            x[1] = cub::ArgIndexInputIterator<int*>(x)[77].key;
        }";
    if nvrtc_is_at_least(12, 0) {
        assert!(ptx(program(source))?.contains("77"));
    }
    Ok(())
}

fn a_program_keeps_its_own_rare_names() -> Outcome {
    let source =
        "constexpr uint M_PI_4f = 3;\n#ifndef CUDART_ONE_FP16\n#define VALUE M_PI_4f\n#endif";
    assert_eq!(value(&program([source, SHOW_VALUE].concat())), 3);
    Ok(())
}

fn a_global_may_have_the_name_of_an_algorithm() -> Outcome {
    let source = "#include <cmath>\nusing namespace std;\nconstexpr uint count = 3, size = 40;
        constexpr int VALUE = std::max(count, 1u) + size + make_index_sequence<100>::size();";
    assert_eq!(value(&program([source, SHOW_VALUE].concat())), 143);
    Ok(())
}
