//! Which products the kernel takes, and with what form of it.

use cutwater_core::{Activation, DType, DType::*, Device, Grid, Layout, Result};

use super::{
    code::{NormKernel, ProductKernel},
    pipeline::{self, Pipeline},
    schedule::Schedule,
};
use crate::{
    hardware::Hardware,
    packed::{Format, LARGEST, STEP},
    variant::Variant,
    walk::PACK_BYTES,
};

/// The elements in the widest load.
const PACK: usize = PACK_BYTES / 2;

/// The weights or the gate, without their data.
#[derive(Clone, Copy, Debug)]
pub enum Factor {
    Dense { layout: Layout, is_aligned: bool },
    Packed { format: Format, shape: [usize; 2] },
}

impl Factor {
    fn format(&self) -> Option<Format> {
        match *self {
            Self::Dense { .. } => None,
            Self::Packed { format, .. } => Some(format),
        }
    }

    fn is_readable_as(&self, dtype: DType, wanted: [usize; 2]) -> bool {
        match self {
            Self::Dense { layout, is_aligned } => {
                *is_aligned
                    && layout.dtype() == dtype
                    && layout.shape() == wanted
                    && has_aligned_rows(layout)
            }
            Self::Packed { shape, .. } => *shape == wanted,
        }
    }
}

/// Whether a vector, or each row of a matrix, is dense, and aligned if the first is.
pub(super) fn has_aligned_rows(layout: &Layout) -> bool {
    match (layout.shape(), layout.strides()) {
        ([_], [1]) | ([1, _], [_, 1]) => true,
        (_, [pitch, 1]) => pitch % PACK == 0,
        _ => false,
    }
}

/// A [`FewRows`](super::FewRows) without its data. An input or gains in any layout will do.
#[derive(Clone, Copy, Debug)]
pub struct FewRowsProblem {
    pub input: Layout,
    pub gains: Option<Layout>,
    pub weights: Factor,
    pub gate: Option<Factor>,
    pub bias: Option<Layout>,
    pub addend: Option<Layout>,
    pub output: Layout,
    pub activation: Option<Activation>,
}

/// That of `product.cu`, or of `bulk.cu`.
#[derive(Clone, Copy)]
pub(super) enum Dealing {
    ByWarps(Schedule),
    InBulk(Pipeline),
}

pub(super) struct Plan {
    /// Runs first, if the product cannot norm its input itself.
    pub(super) norm: Option<NormKernel>,
    pub(super) product: ProductKernel,
    pub(super) dealing: Dealing,
    pub(super) grid: Grid,
}

impl FewRowsProblem {
    /// The rows, the features and the terms, if the kernel can compute this.
    pub(super) fn sizes(&self) -> Option<[usize; 3]> {
        let (&[rows, terms], &[_, features]) = (self.input.shape(), self.output.shape()) else {
            return None;
        };
        let element = self.input.dtype();
        let is = |layout: Option<Layout>, shape: &[usize]| {
            layout.is_none_or(|own| matches!(own.dtype(), F32 | F16 | BF16) && own.shape() == shape)
        };
        let is_readable = |factor: &Factor| {
            factor.format() == self.weights.format()
                && factor.is_readable_as(element, [features, terms])
        };
        let is_known = |activation| {
            use Activation::*;
            matches!(activation, Relu | Gelu | GeluTanh | Silu)
        };
        let suits = matches!(element, F16 | BF16)
            && (1..=usize::from(u16::MAX)).contains(&rows)
            && (1..=LARGEST[0]).contains(&features)
            && (1..=LARGEST[1]).contains(&terms)
            && terms % PACK == 0
            && [self.weights].iter().chain(&self.gate).all(is_readable)
            && is(self.gains, &[terms])
            && is(self.bias, &[features])
            && is(self.addend, &[rows, features])
            && is(Some(self.output), &[rows, features])
            && self.activation.is_none_or(is_known);
        suits.then_some([rows, features, terms])
    }

    /// Whether the kernel takes this, and should be faster than cuBLAS and the steps around it.
    pub fn pays(&self, device: &Device) -> bool {
        let Some([rows, features, terms]) = self.sizes() else { return false };
        let Ok(hardware) = Hardware::of(device) else { return false };
        // cuBLAS would share long sums of a few features among more blocks.
        let fills_the_gpu = terms <= 4 * features.max(512);
        // With more rows every block's reading of the input begins to count, and what is left to gain
        // is the start-up, and any kernels around cuBLAS's.
        let is_short = features * terms <= 1 << 25;
        let is_fused = self.gains.is_some() || self.addend.is_some();
        let is_for_bulk = self.is_for_bulk([rows, features, terms], device, hardware);
        let most_dense_rows = match self.gate {
            Some(_) => 32,
            None if is_for_bulk && (is_short || is_fused) => 32,
            None if is_short => 16,
            None => 8,
        };
        match (self.weights.format(), hardware.generation >= 80) {
            (Some(_), true) => rows <= 64,
            (Some(_), false) => rows <= 16,
            (None, true) => rows <= most_dense_rows && fills_the_gpu,
            (None, false) => rows == 1 && fills_the_gpu,
        }
    }

    /// Whether `bulk.cu` takes it. Blackwell has the same instructions, but some of its drivers make maps
    /// of small tensors with which the copy engine faults.
    fn is_for_bulk(
        &self,
        [rows, _, terms]: [usize; 3],
        device: &Device,
        hardware: Hardware,
    ) -> bool {
        // A map's rows do not overlap, and are less than 2⁴⁰ bytes apart.
        let can_be_mapped = |layout: &Layout| {
            layout.shape()[0] == 1 || (terms..1 << 39).contains(&layout.strides()[0])
        };
        let is_dense = |factor: &Factor| match factor {
            Factor::Dense { layout, .. } => can_be_mapped(layout),
            Factor::Packed { .. } => false,
        };
        device.properties().compute_capability.major == 9
            && hardware.has_counting_barriers()
            && pipeline::ROWS.contains(&rows)
            && terms % STEP == 0
            && (can_be_mapped(&self.input) || !self.reads_input_in_place())
            && [self.weights].iter().chain(&self.gate).all(is_dense)
    }

    /// Whether an aligned input of this layout needs no copy.
    pub fn reads_input_in_place(&self) -> bool {
        has_aligned_rows(&self.input)
    }

    /// Compiles the product, so that a failure to do so is known before it is chosen.
    pub fn prepare(&self, device: &Device) -> Result<()> {
        let hardware = Hardware::of(device)?;
        self.sizes().map_or(Ok(()), |sizes| {
            self.plan(sizes, device, hardware).product.kernel(device).map(drop)
        })
    }

    pub(super) fn plan(&self, sizes: [usize; 3], device: &Device, hardware: Hardware) -> Plan {
        let (element, output) = (self.input.dtype(), self.output.dtype());
        let (format, is_gated) = (self.weights.format(), self.gate.is_some());
        let gain = self.gains.map(|gains| gains.dtype());
        let is_bulk = self.is_for_bulk(sizes, device, hardware);
        let (dealing, tiling, grid) = if is_bulk {
            let own = Pipeline::new(sizes, is_gated, gain.is_some(), hardware);
            (Dealing::InBulk(own), own.tiling, own.grid())
        } else {
            let own = Schedule::new(sizes, format, is_gated, hardware);
            (Dealing::ByWarps(own), own.tiling, own.grid())
        };
        let product = ProductKernel {
            element,
            format,
            gain: gain.filter(|_| tiling.staged > 0),
            bias: self.bias.map_or(output, |bias| bias.dtype()),
            residual: self.addend.map_or(output, |addend| addend.dtype()),
            output,
            is_gated,
            activation: self.activation,
            tiling,
            is_bulk,
        };
        let norm = gain.filter(|_| tiling.staged == 0).map(|gain| NormKernel { element, gain });
        Plan { norm, product, dealing, grid: grid.dependent(hardware.overlaps_launches) }
    }
}
