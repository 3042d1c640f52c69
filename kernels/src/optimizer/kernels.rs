//! The three kernels of a step.

use super::table::{CHUNK, GradientTypes};
use crate::variant::{Files, Variant, files};

/// As many as fill 16 bytes in the weights.
const PACK_LEN: usize = 4;

/// What `chunk.cuh` takes as given.
fn chunk_givens(threads: usize, gradients: &GradientTypes) -> String {
    let names: Vec<_> = gradients.iter().map(ToString::to_string).collect();
    format!(
        "#define GRADIENTS {}\n\
         constexpr int THREADS = {threads}, CHUNK = {CHUNK}, LEN = {PACK_LEN};\n",
        names.join(", ")
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SquaresKernel(pub(super) GradientTypes);

impl SquaresKernel {
    pub(super) const THREADS: usize = 128;
}

impl Variant for SquaresKernel {
    const FILES: Files = files![
        "optimizer" / "squares.cu",
        "optimizer" / "block_sum.cuh",
        "optimizer" / "chunk.cuh",
    ];

    fn source(&self) -> String {
        format!("{}#include \"squares.cu\"\n", chunk_givens(Self::THREADS, &self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FactorsKernel;

impl FactorsKernel {
    pub(super) const THREADS: usize = 1024;
    /// The size of `struct Factors`, in words of 32 bits.
    pub(super) const WORDS: usize = 12;
}

impl Variant for FactorsKernel {
    const FILES: Files = files![
        "optimizer" / "factors.cu",
        "optimizer" / "block_sum.cuh",
        "optimizer" / "factors.cuh",
    ];

    fn source(&self) -> String {
        format!(
            "constexpr int THREADS = {};\n\
             #include \"factors.cu\"\n\
             static_assert(sizeof(Factors) == 4 * {});\n",
            Self::THREADS,
            Self::WORDS
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct UpdateKernel {
    pub(super) gradients: GradientTypes,
    pub(super) moments: usize,
    pub(super) nesterov: bool,
}

impl UpdateKernel {
    pub(super) const THREADS: usize = 256;
}

impl Variant for UpdateKernel {
    const FILES: Files =
        files!["optimizer" / "update.cu", "optimizer" / "chunk.cuh", "optimizer" / "factors.cuh"];

    fn source(&self) -> String {
        let Self { gradients, moments, nesterov } = self;
        format!(
            "{}constexpr int MOMENTS = {moments};\n\
             constexpr bool NESTEROV = {nesterov};\n\
             #include \"update.cu\"\n",
            chunk_givens(Self::THREADS, gradients)
        )
    }
}
