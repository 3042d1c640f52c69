//! A product for Hopper that keeps the value before an activation, or applies the activation's
//! gradient, while the tensor cores go on with the next tile.
#![allow(missing_docs, reason = "hidden, and for cutwater's own crates")]

use cutwater_core::{
    Activation, ComputeCapability, DType, Device, Layout, Result, Slice, Stream, Swizzle, Tensor,
    TensorBuf, TensorMap, TensorMut, error,
};
use cutwater_loader::Version;
use cutwater_nvrtc::Target;

use crate::{
    expr::gradient_function,
    hardware::Hardware,
    tensor::count,
    variant::{Files, Variant, files, grid, words},
    walk::PACK_BYTES,
};

/// The side of the square of results that four warps compute.
const TILE: usize = 128;
/// The side of the square of a factor that one copy loads.
const BOX: usize = 64;
/// The rows of results that a warp stores at a time.
const SLAB: usize = 16;
const HOPPER: ComputeCapability = ComputeCapability::new(9, 0);
const SLAB_SHAPE: [u32; 2] = [SLAB as u32, BOX as u32];
const SWIZZLE: Swizzle = Swizzle::Bytes128;
const STAGES: usize = 5;
const THREADS: usize = 384;
const SHARED_BYTES: usize = 226 << 10;
/// Of each side and each distance between rows, so that the kernel can count in 32 bits.
const LARGEST: usize = 1 << 22;
const LONGEST_SUM: usize = 1 << 14;

/// `left [m, k] × right [k, n]`, in f16 or bf16. The value before the activation has the output's
/// layout. Every tensor must be aligned to 16 bytes.
#[derive(Clone, Debug)]
pub struct ActivatedProduct {
    kernel: ProductKernel,
    /// As the copies see them, with dense rows: so the right factor may be transposed.
    layouts: [Layout; 3],
    /// The tiles down and across.
    tiles: [usize; 2],
    multiprocessors: usize,
}

impl ActivatedProduct {
    /// `None` unless the kernel takes these layouts of the factors and the output on this GPU.
    pub fn new(
        device: &Device,
        activation: Activation,
        is_backward: bool,
        [left, right, output]: [Layout; 3],
    ) -> Option<Self> {
        let Hardware { generation, nvrtc, multiprocessors, shared_bytes, .. } =
            Hardware::of(device).ok()?;
        let (&[m, k], &[_, n], element) = (left.shape(), right.shape(), left.dtype()) else {
            return None;
        };
        let is_right_by_rows = right.strides()[1] == 1;
        let stored = if is_right_by_rows { right } else { right.permute(&[1, 0]).ok()? };
        let can_be_copied = |layout: &Layout| match (layout.shape(), layout.strides()) {
            (&[1..=LARGEST, columns], &[stride, 1]) => {
                let is_aligned = [columns, stride].iter().all(|len| len * 2 % PACK_BYTES == 0);
                layout.dtype() == element
                    && (1..=stride).contains(&columns)
                    && stride <= LARGEST
                    && is_aligned
            }
            _ => false,
        };
        let layouts = [left, stored, output];
        let has_hopper = device.properties().compute_capability == HOPPER
            && generation == 90
            && nvrtc >= Version::new(12, 4, 0)
            && shared_bytes >= SHARED_BYTES;
        let suits = has_hopper
            && matches!(element, DType::F16 | DType::BF16)
            && [right.shape(), output.shape()] == [[k, n], [m, n]]
            && k <= LONGEST_SUM
            && layouts.iter().all(can_be_copied);
        let gradient = gradient_function(activation).ok()?;
        let function = if is_backward { gradient.into() } else { activation.to_string() };
        let kernel = ProductKernel { element, function, is_backward, is_right_by_rows };
        let tiles = [m.div_ceil(TILE), n.div_ceil(TILE)];
        suits.then_some(Self { kernel, layouts, tiles, multiprocessors })
    }

    /// Whether it should beat cuBLAS and a second pass: it keeps the GPU full, and its sums are short
    /// enough for that pass to matter.
    pub fn pays(&self) -> bool {
        let [k, results] = [self.layouts[0].shape()[1], count(&self.layouts[2])];
        let rounds = (self.tiles[0] * self.tiles[1]).div_ceil(self.multiprocessors);
        k <= 1536 && 5 * results >= 4 * rounds * self.multiprocessors * TILE * TILE
    }

    pub fn compiled(self, device: &Device) -> Result<Self> {
        self.kernel.kernel(device).map(|_| self)
    }

    /// Queues `pre_activation = alpha × left × right + bias`, and its activation into `output`. The
    /// bias is dense.
    pub fn forward(
        &self,
        stream: &Stream,
        factors: [&Slice<u8>; 2],
        alpha: f32,
        bias: Option<&Slice<u8>>,
        output: &mut Slice<u8>,
        pre_activation: &mut Slice<u8>,
    ) -> Result<()> {
        let layout = self.layouts[2];
        let fits = |bias: &Slice<u8>| {
            bias.len() >= 2 * layout.shape()[1] && bias.as_raw().is_multiple_of(4)
        };
        if self.kernel.is_backward || !bias.is_none_or(fits) {
            return Err(error!(Other, "the call does not fit {self:?}"));
        }
        let kept =
            TensorMap::writing(&mut TensorMut::new(pre_activation, layout)?, &SLAB_SHAPE, SWIZZLE)?;
        self.launch(stream, factors, alpha, output, &kept, (bias, None))
    }

    /// Queues `output = alpha × left × right × activation′(pre_activation)`. With `wants_sums` it
    /// returns a short f32 matrix whose columns have the same sums as the output's.
    pub fn backward(
        &self,
        stream: &Stream,
        factors: [&Slice<u8>; 2],
        alpha: f32,
        pre_activation: &Slice<u8>,
        output: &mut Slice<u8>,
        wants_sums: bool,
    ) -> Result<Option<TensorBuf>> {
        if !self.kernel.is_backward {
            return Err(error!(Other, "the call does not fit {self:?}"));
        }
        let layout = self.layouts[2];
        let kept = TensorMap::reading(&Tensor::new(pre_activation, layout)?, &SLAB_SHAPE, SWIZZLE)?;
        // Each of a tile's four warps has a row.
        let shape = [4 * self.tiles[0], layout.shape()[1]];
        let sums =
            wants_sums.then(|| TensorBuf::alloc(stream, Layout::contiguous(DType::F32, &shape)?));
        let mut sums = sums.transpose()?;
        let mut written = sums.as_mut().map(TensorBuf::as_tensor_mut).transpose()?;
        self.launch(
            stream,
            factors,
            alpha,
            output,
            &kept,
            (None, written.as_mut().map(TensorMut::memory_mut)),
        )?;
        Ok(sums)
    }

    fn launch(
        &self,
        stream: &Stream,
        factors: [&Slice<u8>; 2],
        alpha: f32,
        output: &mut Slice<u8>,
        pre_activation: &TensorMap,
        (bias, partial_sums): (Option<&Slice<u8>>, Option<&mut Slice<u8>>),
    ) -> Result<()> {
        let Self { kernel, layouts, tiles, multiprocessors } = self;
        let [left, right] = [0, 1].map(|own| {
            TensorMap::reading(&Tensor::new(factors[own], layouts[own])?, &[BOX as u32; 2], SWIZZLE)
        });
        let output =
            TensorMap::writing(&mut TensorMut::new(output, layouts[2])?, &SLAB_SHAPE, SWIZZLE)?;
        let problem =
            words::<4>(&[tiles, &[layouts[0].shape()[1].div_ceil(BOX), layouts[2].shape()[1]]]);
        let blocks = (tiles[0] * tiles[1]).min(*multiprocessors);
        let grid = grid(blocks, [THREADS, 1]).shared_memory(SHARED_BYTES);
        let arguments =
            (&left?, &right?, &output, pre_activation, bias, partial_sums, problem, alpha);
        // SAFETY: the maps have the kernel's boxes, and bound every copy; those that it stores through
        // are for writing. The callers have sized the bias and the sums, whose columns it bounds.
        unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ProductKernel {
    pub(super) element: DType,
    /// The name of the activation, or of its gradient.
    pub(super) function: String,
    pub(super) is_backward: bool,
    /// Whether the right factor is dense along n, and not along k.
    pub(super) is_right_by_rows: bool,
}

impl Variant for ProductKernel {
    const FILES: Files = files![
        "device" / "barriers.cuh",
        "device" / "shared.cuh",
        "expr" / "functions.cuh",
        "activation" / "quick.cuh",
        "activation" / "hopper.cuh",
        "activation" / "activated_product.cu"
    ];
    const TARGET: Option<Target> = Some(Target::SpecificCubin(HOPPER));

    fn source(&self) -> String {
        let Self { element, function, is_backward, is_right_by_rows } = self;
        let arguments = if *is_backward { "x, sum" } else { "x" };
        format!(
            "using Element = {element};\n\
             #define FUNCTION(x, sum) quick::{function}({arguments})\n\
             constexpr bool IS_BACKWARD = {is_backward}, IS_RIGHT_BY_ROWS = {is_right_by_rows};\n\
             constexpr u32 TILE = {TILE}, BOX = {BOX}, SLAB = {SLAB}, STAGES = {STAGES};\n\
             constexpr u32 SHARED_BYTES = {SHARED_BYTES};\n\
             #include \"activated_product.cu\"\n"
        )
    }
}
