//! What is fixed when these kernels are compiled.

use cutwater_core::{Activation, DType};

use crate::{
    packed::Format,
    variant::{Files, Variant, files},
};

pub(super) const NORM_THREADS: usize = 256;

/// What one warp takes. `product.cu` explains each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) tiles: usize,
    pub(super) span: usize,
    pub(super) band: usize,
    pub(super) bands: usize,
    pub(super) staged: usize,
    /// Whether the weights' header is `spread.cuh`.
    pub(super) is_spread: bool,
    pub(super) most_warps: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ProductKernel {
    pub(super) element: DType,
    /// `None` for dense weights.
    pub(super) format: Option<Format>,
    pub(super) gain: Option<DType>,
    pub(super) bias: DType,
    pub(super) residual: DType,
    pub(super) output: DType,
    pub(super) is_gated: bool,
    pub(super) activation: Option<Activation>,
    pub(super) tiling: Tiling,
    /// Whether it is `bulk.cu`.
    pub(super) is_bulk: bool,
}

impl Variant for ProductKernel {
    const FILES: Files = files![
        "few_rows" / "product.cu",
        "few_rows" / "bulk.cu",
        "device" / "barriers.cuh",
        "device" / "dependent.cuh",
        "device" / "shared.cuh",
        "few_rows" / "destination.cuh",
        "few_rows" / "epilogue.cuh",
        "few_rows" / "rings.cuh",
        "few_rows" / "loads.cuh",
        "few_rows" / "dense.cuh",
        "few_rows" / "fragments.cuh",
        "few_rows" / "quantized.cuh",
        "few_rows" / "spread.cuh",
        "few_rows" / "staging.cuh",
        "packed" / "records.cuh",
        "expr" / "functions.cuh",
    ];

    fn leaves_room(&self) -> bool {
        // The other forms read their input through the L1 cache.
        self.is_bulk || self.tiling.staged > 0
    }

    fn source(&self) -> String {
        let Self { element, bias, residual, output, is_gated, .. } = self;
        let Tiling { tiles, span, band, bands, staged, is_spread, most_warps } = self.tiling;
        let weights = self.format.map_or("#include \"dense.cuh\"".into(), |format| {
            let header = if is_spread { "spread" } else { "quantized" };
            format!("{}#include \"{header}.cuh\"", format.source())
        });
        let kernel = match self.is_bulk {
            true => "#include \"bulk.cu\"".into(),
            false => format!(
                "using Gain = {gain};\n\
                 constexpr int TILES = {tiles}, SPAN = {span}, STAGED = {staged};\n\
                 constexpr bool HAS_NORM = {has_norm};\n\
                 #define IS_SPREAD {is_spread}\n\
                 {weights}\n\
                 #include \"product.cu\"",
                gain = self.gain.unwrap_or(*element),
                has_norm = self.gain.is_some(),
            ),
        };
        // GELU and SiLU give NaN for −∞, and 0 for this.
        let activated =
            self.activation.map_or("x".into(), |name| format!("apply::{name}(maximum(x, -1e4f))"));
        format!(
            "#include \"functions.cuh\"\n\
             using Element = {element};\n\
             using Bias = {bias};\n\
             using Residual = {residual};\n\
             using Output = {output};\n\
             constexpr int MOST_THREADS = 32 * {most_warps}, BAND = {band}, BANDS = {bands};\n\
             constexpr bool IS_GATED = {is_gated};\n\
             INLINE f32 activate(f32 x) {{ return {activated}; }}\n\
             {kernel}\n"
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct NormKernel {
    pub(super) element: DType,
    pub(super) gain: DType,
}

impl Variant for NormKernel {
    const FILES: Files = files![
        "few_rows" / "norm.cu",
        "device" / "dependent.cuh",
        "few_rows" / "loads.cuh",
        "few_rows" / "staging.cuh"
    ];

    fn source(&self) -> String {
        let Self { element, gain } = self;
        format!(
            "using Element = {element};\n\
             using Gain = {gain};\n\
             constexpr int THREADS = {NORM_THREADS};\n\
             constexpr bool HAS_NORM = true;\n\
             #include \"norm.cu\"\n"
        )
    }
}
