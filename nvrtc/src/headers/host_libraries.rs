//! Stand-ins for the headers of NVIDIA's host libraries, which kernel files often include and seldom
//! need. One is used only after the real header turned out to be missing or not to compile.

/// Includes those of CUDA's headers that are installed.
macro_rules! brings {
    ($($name:literal),*) => {
        concat!($("#if __has_include(<", $name, ">)\n#include <", $name, ">\n#endif\n"),*)
    };
}

/// The names of some headers, and the types that they give to a kernel.
pub(super) const STAND_INS: &[(&str, &str)] = &[
    (
        "cublas.h cublas_api.h cublas_v2.h cublasLt.h cublasXt.h cusolverDn.h cusolverMg.h \
         cusolverSp.h cusolverSp_LOWLEVEL_PREVIEW.h",
        concat!(
            "#include <stdint.h>\n",
            brings!("cuComplex.h", "cuda_fp16.h", "cuda_bf16.h", "library_types.h")
        ),
    ),
    (
        "cusparse.h cusparse_v2.h",
        concat!("#include <stdint.h>\n", brings!("cuComplex.h", "cuda_fp16.h", "library_types.h")),
    ),
    ("cusolver_common.h cusolverRf.h", brings!("cuComplex.h", "library_types.h")),
    (
        "cufft.h",
        concat!(
            brings!("cuComplex.h", "library_types.h"),
            "typedef float cufftReal;\ntypedef double cufftDoubleReal;\n\
             typedef float2 cufftComplex;\ntypedef double2 cufftDoubleComplex;\n\
             #define CUFFT_FORWARD -1\n#define CUFFT_INVERSE 1\n"
        ),
    ),
    ("cufftw.h cufftXt.h", "#include <cufft.h>\n"),
    (
        "cudnn.h cudnn_adv.h cudnn_backend.h cudnn_cnn.h cudnn_frontend.h cudnn_graph.h cudnn_ops.h",
        concat!("#include <stdint.h>\n", brings!("library_types.h")),
    ),
    ("nccl.h", brings!("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h")),
    ("cudaProfiler.h", brings!("cuda.h")),
    (
        "curand.h cuda_profiler_api.h nvToolsExt.h nvToolsExtCuda.h nvToolsExtCudaRt.h \
         nvtx3/nvToolsExt.h nvtx3/nvToolsExtCuda.h nvtx3/nvToolsExtCudaRt.h nvtx3/nvtx3.hpp",
        "\n",
    ),
];

/// How the names that these libraries declare begin, in lower case.
const PREFIXES: &str = "cublas cusparse cusolver cufft fftw curand cudnn nccl nvtx cuprofiler";

pub(super) fn text(name: &str) -> Option<&'static str> {
    let found = STAND_INS.iter().find(|(names, _)| names.split(' ').any(|it| it == name));
    found.map(|&(_, text)| text)
}

/// Whether `identifier` looks like one that such a library declares.
pub(crate) fn is_of_host_library(identifier: &str) -> bool {
    let identifier = identifier.to_ascii_lowercase();
    PREFIXES.split(' ').any(|prefix| identifier.starts_with(prefix))
}
