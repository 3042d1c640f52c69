//! What the loader knows about each library, one row apiece. The rows also make the enum
//! [`Library`], and the search, the exit's handling and `cutwater setup` all go by them.

use std::{fmt, ops::RangeInclusive};

use crate::{
    releases::{
        BuiltFor, CUDA_MAJORS,
        System::{Arm, Jetson, Windows},
        VersionCall, Wheel,
    },
    version::Version,
};

pub(crate) struct Spec {
    pub(crate) title: &'static str,
    /// The file name without `lib`, version or extension.
    pub(crate) stem: &'static str,
    /// The environment variable that overrides the search. Libraries that must come from one folder
    /// share it.
    pub(crate) variable: &'static str,
    /// The variables that name installs of this library alone.
    pub(crate) roots: &'static [&'static str],
    /// The usual file names, the newest first. Empty where the library does not exist.
    pub(crate) linux_files: &'static [&'static str],
    pub(crate) windows_files: &'static [&'static str],
    /// The library's own majors that can be used.
    pub(crate) majors: RangeInclusive<u32>,
    pub(crate) built_for: BuiltFor,
    pub(crate) companions: Companions,
    pub(crate) helpers: &'static [Helper],
    pub(crate) version_call: VersionCall,
    /// How many seconds an exit of the process waits for a call into it.
    pub(crate) patience: u8,
    /// Within one CUDA major, the newest release comes first.
    pub(crate) wheels: &'static [Wheel],
}

/// The files that have to come from the same folder as a library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Companions {
    /// None. Whatever it needs is among its helpers.
    None,
    /// Whichever of NVIDIA's libraries it is linked with.
    Linked,
    /// NVRTC's builtins, of the same minor version.
    Builtins,
    /// Another library, of the same release, which is opened first.
    Needs(Library),
    /// No files. But the library named here will later need the very copy that was chosen.
    NeededBy(Library),
    /// cuDNN's parts, of the same release.
    Parts,
}

/// Another library that this one uses. It must be for the same CUDA major, but may come from any
/// install, and it is opened first so that the system does not pick a copy.
pub(crate) struct Helper {
    pub(crate) library: Library,
    /// The first CUDA major in which it is used.
    pub(crate) since: u32,
    pub(crate) is_required: bool,
}

const fn needs(library: Library, since: u32) -> Helper {
    Helper { library, since, is_required: true }
}

const fn may_use(library: Library, since: u32) -> Helper {
    Helper { library, since, is_required: false }
}

/// The library's first versions in CUDA 11, 12 and 13.
const fn since([a, b, c]: [[u32; 3]; 3]) -> BuiltFor {
    const fn version([major, minor, patch]: [u32; 3]) -> Version {
        Version::new(major, minor, patch)
    }
    BuiltFor::Since([version(a), version(b), version(c)])
}

/// Such calls finish, and crash if their library is torn down under them.
pub(crate) const ENDS_BY_ITSELF: u8 = 60;
/// Such calls compile and load kernels, but also block while the GPU's queue is full.
const QUEUES_WORK: u8 = 5;
/// A long call is a wait for the GPU or for another rank, which may never end.
const WAITS_FOR_GPU: u8 = 1;

/// How many seconds an exit waits for a call of `function`, whose name ends with a NUL.
#[inline]
pub(crate) const fn patience(library: Library, function: &str) -> u8 {
    match function.as_bytes() {
        // These start a GPU and compile PTX.
        b"cuDevicePrimaryCtxRetain\0" | b"cuModuleLoadDataEx\0" => ENDS_BY_ITSELF,
        _ => library.spec().patience,
    }
}

macro_rules! libraries {
    (
        standard { $($(#[$doc:meta])* $name:ident $row:tt)* }
        optional { $($(#[$optional_doc:meta])* $optional:ident $optional_row:tt)* }
    ) => {
        /// One of NVIDIA's shared libraries.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Library {
            $($(#[$doc])* $name,)*
            $($(#[$optional_doc])* $optional,)*
        }

        impl Library {
            /// The libraries of cutwater's default features, the driver first.
            pub const ALL: &[Self] = &[$(Self::$name),*];
            /// The others. None is searched for until it is used or asked about.
            pub const OPTIONAL: &[Self] = &[$(Self::$optional),*];
            /// Both, each at the index that `as usize` gives it.
            pub(crate) const EVERY: &[Self] = &[$(Self::$name,)* $(Self::$optional,)*];

            #[inline]
            pub(crate) const fn spec(self) -> &'static Spec {
                match self {
                    $(Self::$name => const { &Spec $row },)*
                    $(Self::$optional => const { &Spec $optional_row },)*
                }
            }
        }
    };
}

libraries! {
    standard {
        /// The driver API: `libcuda.so.1` or `nvcuda.dll`.
        Driver {
            title: "CUDA driver",
            stem: "cuda",
            variable: "CUTWATER_DRIVER",
            roots: &[],
            linux_files: &["libcuda.so.1"],
            windows_files: &["nvcuda.dll"],
            // A newer driver runs older programs.
            majors: 11..=u32::MAX,
            built_for: BuiltFor::Any,
            companions: Companions::Linked,
            helpers: &[],
            version_call: VersionCall::Number(c"cuDriverGetVersion", Version::from_cuda_number),
            patience: WAITS_FOR_GPU,
            wheels: &[],
        }
        /// The run-time compiler.
        Nvrtc {
            title: "NVRTC",
            stem: "nvrtc",
            variable: "CUTWATER_NVRTC",
            roots: &[],
            linux_files: &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"],
            windows_files: &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"],
            majors: CUDA_MAJORS,
            built_for: BuiltFor::OwnMajor,
            companions: Companions::Builtins,
            helpers: &[],
            version_call: VersionCall::MajorMinor(c"nvrtcVersion"),
            patience: ENDS_BY_ITSELF,
            wheels: &[
                Wheel::new(13, "nvidia-cuda-nvrtc==13.0.88"),
                Wheel::new(12, "nvidia-cuda-nvrtc-cu12==12.9.86"),
                Wheel::new(11, "nvidia-cuda-nvrtc-cu11==11.8.89"),
            ],
        }
        /// cuBLAS.
        Cublas {
            title: "cuBLAS",
            stem: "cublas",
            variable: "CUTWATER_CUBLAS",
            roots: &[],
            linux_files: &["libcublas.so.13", "libcublas.so.12", "libcublas.so.11"],
            windows_files: &["cublas64_13.dll", "cublas64_12.dll", "cublas64_11.dll"],
            majors: CUDA_MAJORS,
            built_for: BuiltFor::OwnMajor,
            companions: Companions::Needs(Library::CublasLt),
            helpers: &[],
            version_call: VersionCall::Property(c"cublasGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-cublas==13.1.1.3"),
                Wheel::new(12, "nvidia-cublas-cu12==12.9.2.10"),
                Wheel::new(11, "nvidia-cublas-cu11==11.11.3.6"),
            ],
        }
        /// cuBLASLt.
        CublasLt {
            title: "cuBLASLt",
            stem: "cublasLt",
            variable: "CUTWATER_CUBLAS",
            roots: &[],
            linux_files: &["libcublasLt.so.13", "libcublasLt.so.12", "libcublasLt.so.11"],
            windows_files: &["cublasLt64_13.dll", "cublasLt64_12.dll", "cublasLt64_11.dll"],
            majors: CUDA_MAJORS,
            built_for: BuiltFor::OwnMajor,
            companions: Companions::NeededBy(Library::Cublas),
            helpers: &[],
            version_call: VersionCall::Property(c"cublasLtGetProperty"),
            patience: QUEUES_WORK,
            // It is in cuBLAS's.
            wheels: &[],
        }
        /// cuDNN.
        Cudnn {
            title: "cuDNN",
            stem: "cudnn",
            variable: "CUTWATER_CUDNN",
            roots: &["CUDNN_HOME", "CUDNN_PATH", "CUDNN_ROOT", "CUDNN_LIB", "CUDNN_LIBRARY"],
            linux_files: &["libcudnn.so.9", "libcudnn.so.8"],
            windows_files: &["cudnn64_9.dll", "cudnn64_8.dll"],
            majors: 8..=9,
            built_for: BuiltFor::Answer,
            companions: Companions::Parts,
            // Without NVRTC it only lacks the engines that are compiled at run time.
            helpers: &[needs(Library::CublasLt, 11), may_use(Library::Nvrtc, 11)],
            version_call: VersionCall::Property(c"cudnnGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-cudnn-cu13==9.19.1.2"),
                Wheel::new(12, "nvidia-cudnn-cu12==9.29.0.40").needing((7, 5)),
                Wheel::new(12, "nvidia-cudnn-cu12==9.10.2.21"),
                Wheel::new(11, "nvidia-cudnn-cu11==9.10.2.21").needing((5, 0)).except(&[Arm]),
                Wheel::new(11, "nvidia-cudnn-cu11==8.9.4.25").except(&[Arm]),
            ],
        }
        /// NCCL, which exists for Linux only.
        Nccl {
            title: "NCCL",
            stem: "nccl",
            variable: "CUTWATER_NCCL",
            roots: &["NCCL_HOME", "NCCL_ROOT", "NCCL_ROOT_DIR", "NCCL_LIB_DIR"],
            linux_files: &["libnccl.so.2"],
            windows_files: &[],
            majors: 2..=2,
            built_for: BuiltFor::Banner,
            companions: Companions::Linked,
            helpers: &[],
            version_call: VersionCall::Number(c"ncclGetVersion", Version::from_nccl_number),
            patience: WAITS_FOR_GPU,
            wheels: &[
                Wheel::new(13, "nvidia-nccl-cu13==2.28.9").except(&[Windows, Jetson]),
                Wheel::new(12, "nvidia-nccl-cu12==2.28.9").needing((6, 0)).except(&[Windows, Jetson]),
                Wheel::new(12, "nvidia-nccl-cu12==2.27.7").except(&[Windows, Jetson]),
                Wheel::new(11, "nvidia-nccl-cu11==2.21.5").except(&[Windows, Arm]),
            ],
        }
    }
    optional {
        /// cuFFT.
        Cufft {
            title: "cuFFT",
            stem: "cufft",
            variable: "CUTWATER_CUFFT",
            roots: &[],
            linux_files: &["libcufft.so.12", "libcufft.so.11", "libcufft.so.10"],
            windows_files: &["cufft64_12.dll", "cufft64_11.dll", "cufft64_10.dll"],
            majors: 10..=12,
            built_for: since([[10, 1, 3], [11, 0, 0], [12, 0, 0]]),
            companions: Companions::None,
            // It opens these by name, to build kernels at run time.
            helpers: &[may_use(Library::NvJitLink, 12), may_use(Library::Nvrtc, 12)],
            version_call: VersionCall::Property(c"cufftGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-cufft==12.0.0.61"),
                Wheel::new(12, "nvidia-cufft-cu12==11.4.1.4"),
                Wheel::new(11, "nvidia-cufft-cu11==10.9.0.58"),
            ],
        }
        /// cuRAND.
        Curand {
            title: "cuRAND",
            stem: "curand",
            variable: "CUTWATER_CURAND",
            roots: &[],
            linux_files: &["libcurand.so.10"],
            windows_files: &["curand64_10.dll"],
            majors: 10..=10,
            built_for: since([[10, 2, 0], [10, 3, 1], [10, 4, 0]]),
            companions: Companions::None,
            helpers: &[],
            version_call: VersionCall::Property(c"curandGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-curand==10.4.0.35"),
                Wheel::new(12, "nvidia-curand-cu12==10.3.10.19"),
                Wheel::new(11, "nvidia-curand-cu11==10.3.0.86"),
            ],
        }
        /// cuSOLVER.
        Cusolver {
            title: "cuSOLVER",
            stem: "cusolver",
            variable: "CUTWATER_CUSOLVER",
            roots: &[],
            linux_files: &["libcusolver.so.12", "libcusolver.so.11", "libcusolver.so.10"],
            windows_files: &["cusolver64_12.dll", "cusolver64_11.dll", "cusolver64_10.dll"],
            majors: 10..=12,
            built_for: since([[10, 4, 0], [11, 4, 2], [12, 0, 0]]),
            companions: Companions::None,
            helpers: &[needs(Library::Cublas, 11), needs(Library::Cusparse, 12)],
            version_call: VersionCall::Property(c"cusolverGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-cusolver==12.0.4.66"),
                Wheel::new(12, "nvidia-cusolver-cu12==11.7.5.82"),
                Wheel::new(11, "nvidia-cusolver-cu11==11.4.1.48"),
            ],
        }
        /// cuSPARSE.
        Cusparse {
            title: "cuSPARSE",
            stem: "cusparse",
            variable: "CUTWATER_CUSPARSE",
            roots: &[],
            linux_files: &["libcusparse.so.12", "libcusparse.so.11"],
            windows_files: &["cusparse64_12.dll", "cusparse64_11.dll"],
            majors: 11..=12,
            built_for: since([[11, 0, 0], [12, 0, 0], [12, 6, 0]]),
            companions: Companions::None,
            helpers: &[needs(Library::NvJitLink, 12)],
            version_call: VersionCall::Property(c"cusparseGetProperty"),
            patience: QUEUES_WORK,
            wheels: &[
                Wheel::new(13, "nvidia-cusparse==12.6.3.3"),
                Wheel::new(12, "nvidia-cusparse-cu12==12.5.10.65"),
                Wheel::new(11, "nvidia-cusparse-cu11==11.7.5.86"),
            ],
        }
        /// The run-time linker, which cuFFT and cuSPARSE use from CUDA 12 on.
        NvJitLink {
            title: "nvJitLink",
            stem: "nvJitLink",
            variable: "CUTWATER_NVJITLINK",
            roots: &[],
            linux_files: &["libnvJitLink.so.13", "libnvJitLink.so.12"],
            windows_files: &["nvJitLink_130_0.dll", "nvJitLink_120_0.dll"],
            majors: 12..=13,
            built_for: BuiltFor::OwnMajor,
            companions: Companions::None,
            helpers: &[],
            version_call: VersionCall::MajorMinorOrExports(c"nvJitLinkVersion", "__nvJitLinkCreate_"),
            patience: ENDS_BY_ITSELF,
            wheels: &[
                Wheel::new(13, "nvidia-nvjitlink==13.0.88"),
                Wheel::new(12, "nvidia-nvjitlink-cu12==12.9.86"),
            ],
        }
    }
}

impl Library {
    /// The name in the file's name, such as `cuda`, `nvrtc` or `cublasLt`.
    pub fn name(self) -> &'static str {
        self.spec().stem
    }

    /// The environment variable that overrides the search.
    #[doc(hidden)]
    pub fn variable(self) -> &'static str {
        self.spec().variable
    }

    /// The wheels that have it. Within one CUDA major, the newest release comes first.
    #[doc(hidden)]
    pub fn wheels(self) -> &'static [Wheel] {
        self.product().spec().wheels
    }

    /// The other libraries that its build for this CUDA major uses.
    #[doc(hidden)]
    pub fn helpers(self, cuda: u32) -> Vec<Self> {
        self.spec().helpers_in(cuda).map(|helper| helper.library).collect()
    }

    /// The library under whose name it is shipped: cuBLAS for cuBLASLt, and otherwise itself.
    pub(crate) fn product(self) -> Self {
        match self.spec().companions {
            Companions::NeededBy(product) => product,
            _ => self,
        }
    }

    pub(crate) fn is_optional(self) -> bool {
        Self::OPTIONAL.contains(&self)
    }
}

impl Spec {
    pub(crate) fn helpers_in(&self, cuda: u32) -> impl Iterator<Item = &Helper> {
        self.helpers.iter().filter(move |helper| helper.since <= cuda)
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spec().title)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_waits_out_the_drivers_compiler_but_not_a_kernel() {
        let seconds = |function| patience(Library::Driver, function);
        let functions = ["cuModuleLoadDataEx\0", "cuEventSynchronize\0"];
        assert_eq!(functions.map(seconds), [ENDS_BY_ITSELF, WAITS_FOR_GPU]);
    }
}
