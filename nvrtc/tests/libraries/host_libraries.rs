//! Kernel files that include the headers of cuBLAS and the other host libraries.

use cutwater_core::ErrorKind::CompileFailed;
use cutwater_nvrtc::{Cache, Target};
use cutwater_testing::{Outcome, assert_refused, tests};

use crate::{
    AMPERE, Folder, SHOW_VALUE, ptx,
    support::{Group, program},
    value,
};

pub(crate) const TESTS: &[Group<'_>] = &[
    (
        &[],
        tests![
            only_a_host_header_that_fails_is_replaced,
            a_stand_in_is_not_offered_to_a_program_that_asks,
            a_host_header_that_is_installed_later_is_noticed,
            the_remedy_for_a_call_of_a_host_library_works,
        ],
    ),
    (&["cuda_fp16.h", "crt/mma.h", "nv/target"], tests![host_headers_bring_their_number_types]),
];

fn host_headers_bring_their_number_types() -> Outcome {
    for (headers, parameters, name) in [
        ("cublas_v2.h cublasLt.h", "cuComplex, __nv_bfloat16", "6float213__nv_bfloat16"),
        ("cusparse.h", "cuDoubleComplex, __half", "7double26__half"),
        ("cufftXt.h cusolverDn.h", "cufftComplex, cufftDoubleReal", "6float2d"),
        ("curand.h cudnn.h nccl.h nvtx3/nvToolsExt.h cuda_profiler_api.h", "half", "6__half"),
    ] {
        let includes: String = headers.split(' ').map(|it| format!("#include <{it}>\n")).collect();
        let ptx = ptx(program(format!("{includes}__global__ void k({parameters}) {{}}")))?;
        assert!(ptx.contains(&format!(".entry _Z1k{name}(")), "{ptx}");
    }
    Ok(())
}

fn only_a_host_header_that_fails_is_replaced() -> Outcome {
    let folder = Folder::new();
    folder.write("first/nccl.h", "#define VALUE 7");
    folder.write("first/nvtx3/nvToolsExt.h", "#define BROKEN\n#include \"../detail/inner.h\"");
    folder.write("first/detail/inner.h", "void log_to(FILE*);");
    let includes =
        "#include <nccl.h>\n#include <nvtx3/nvToolsExt.h>\n#ifdef BROKEN\n#error\n#endif";
    assert_eq!(value(&folder.program(includes)), 7);

    // A header beside the source is the program's own, whatever its name.
    folder.write("src/cudnn.h", "int x = typo;");
    let own = folder.program("#include \"cudnn.h\"\n#define VALUE 1");
    assert_refused(own.compile(Target::Ptx(AMPERE)), CompileFailed, &["\"typo\" is undefined"]);
    Ok(())
}

fn a_stand_in_is_not_offered_to_a_program_that_asks() -> Outcome {
    let source = "#include <nvToolsExtCudaRt.h>
        #if __has_include(<cudnn_frontend.h>)
        #include <cudnn_frontend.h>
        #else
        constexpr uint VALUE = 4;
        #endif";
    assert_eq!(value(&program([source, SHOW_VALUE].concat())), 4);
    Ok(())
}

fn a_host_header_that_is_installed_later_is_noticed() -> Outcome {
    let folder = Folder::new();
    let source = "#include <cudnn_frontend.h>\n#ifndef VALUE\n#define VALUE 1\n#endif";
    let program = folder.program(source).cache(Cache::Folder(folder.path("cache")));
    assert_eq!(value(&program), 1);
    folder.write("second/cudnn_frontend.h", "#define VALUE 2");
    assert_eq!(value(&program), 2);
    Ok(())
}

fn the_remedy_for_a_call_of_a_host_library_works() -> Outcome {
    let start = "#include <cudnn_frontend.h>\n#define VALUE 3\n";
    let host = "void start(cudnnHandle_t* handle) { cudnnCreate(handle); }\n";
    let outcome = program([start, host].concat()).compile(Target::Ptx(AMPERE));
    assert_refused(outcome, CompileFailed, &["cudnn_frontend.h is", "`#ifndef __CUDACC_RTC__`"]);
    let hidden = format!("{start}#ifndef __CUDACC_RTC__\n{host}#endif{SHOW_VALUE}");
    assert_eq!(value(&program(hidden)), 3);
    Ok(())
}
