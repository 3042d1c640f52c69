//! Checks quantized weights as users have them, and rearranges them on the GPU.
#![allow(unsafe_code)]

use std::iter;

use cutwater_core::{AsTensor, ByValue, DType, Result, Slice, Stream, Tensor, error, internal};

use super::{Format, GgufType, PackedWeights, STEP, TILE, format::Offsets};
use crate::{
    tensor::{check_dtype, check_float, check_shape},
    variant::{Files, Variant, files, grid},
};

const THREADS: usize = 256;
/// The kernels count rows, and the bytes of a tile, in 32 bits.
pub(crate) const LARGEST: [usize; 2] = [1 << 30, 1 << 24];
/// A group is a multiple of this many weights.
const GRAIN: usize = 32;

pub(super) fn blocks(
    stream: &Stream,
    kind: GgufType,
    bytes: &[u8],
    shape: [usize; 2],
) -> Result<PackedWeights> {
    check_blocks(kind, bytes.len(), shape)?;
    check_not_captured(stream)?;
    let blocks = stream.upload(bytes)?;
    let kernel = PackKernel { format: kind.format(), source: Some(kind) };
    let source = Source {
        memory: [Some(&blocks), None, None],
        strides: [[0; 2]; 3],
        group: 1,
        is_signed: false,
    };
    // SAFETY: the buffer is aligned, and has every block of this shape.
    unsafe { pack(stream, &kernel, source, shape) }
}

fn check_blocks(kind: GgufType, bytes: usize, shape @ [rows, width]: [usize; 2]) -> Result<()> {
    check_size(shape)?;
    let block = kind.block_len();
    if width % block != 0 {
        return Err(error!(
            InvalidArgument,
            "{kind} weights of shape {shape:?} need a width that is a multiple of {block}; give \
             [rows, width], which a GGUF file lists in the opposite order"
        ));
    }
    let expected = rows * (width / block) * kind.block_bytes();
    if bytes != expected {
        return Err(error!(
            InvalidArgument,
            "{kind} weights of shape {shape:?} take {expected} bytes, but {bytes} were given; check \
             the type, and that the file is whole"
        ));
    }
    Ok(())
}

pub(super) fn groups(
    stream: &Stream,
    bits: usize,
    integers: &dyn AsTensor,
    scales: &dyn AsTensor,
    zero_points: Option<&dyn AsTensor>,
) -> Result<PackedWeights> {
    let (integers, scales) = (integers.as_input(), scales.as_input());
    let zero_points = zero_points.map(AsTensor::as_input);
    let (shape, group) = check_groups(&integers, &scales, zero_points.as_ref())?;
    check_not_captured(stream)?;
    let format = Format {
        bits,
        scale: scales.layout().dtype(),
        groups: if group % STEP == 0 { 1 } else { STEP / GRAIN },
        offsets: if zero_points.is_some() { Offsets::ZeroPoints } else { Offsets::None },
    };
    let tensors = [Some(&integers), Some(&scales), zero_points.as_ref()];
    let strides = |tensor: &Tensor<'_>| [0, 1].map(|axis| tensor.layout().strides()[axis]);
    let source = Source {
        memory: tensors.map(|tensor| tensor.map(Tensor::memory)),
        strides: tensors.map(|tensor| tensor.map_or([0; 2], strides)),
        group,
        is_signed: integers.layout().dtype() == DType::I8,
    };
    // SAFETY: the tensors have these strides and the format's types, and a scale and any zero point
    // for each group of the shape.
    unsafe { pack(stream, &PackKernel { format, source: None }, source, shape) }
}

/// The shape of the weights, and the length of a group.
fn check_groups(
    integers: &Tensor<'_>,
    scales: &Tensor<'_>,
    zero_points: Option<&Tensor<'_>>,
) -> Result<([usize; 2], usize)> {
    let (integers, scales) = (integers.layout(), scales.layout());
    let (&[rows, width], &[_, groups]) = (integers.shape(), scales.shape()) else {
        return Err(error!(
            InvalidArgument,
            "the integers are {integers} and the scales are {scales}; give them the axes [rows, \
             width] and [rows, groups]"
        ));
    };
    if !matches!(integers.dtype(), DType::I8 | DType::U8) {
        return Err(error!(
            Unsupported,
            "the integers are {integers}, but must be i8 or u8, one for each weight; `map` unpacks"
        ));
    }
    check_size([rows, width])?;
    check_float("the tensor of scales", scales)?;
    check_shape("the tensor of scales", scales, &[rows, groups])?;
    let group = width.checked_div(groups).unwrap_or(0);
    if group * groups != width || group % GRAIN != 0 {
        return Err(error!(
            InvalidArgument,
            "rows of {width} weights have {groups} scales; give a scale to each group of a multiple \
             of {GRAIN} weights"
        ));
    }
    if let Some(zero_points) = zero_points {
        check_dtype("the tensor of zero points", zero_points.layout(), integers.dtype())?;
        check_shape("the tensor of zero points", zero_points.layout(), scales.shape())?;
    }
    Ok(([rows, width], group))
}

fn check_size(shape @ [rows, width]: [usize; 2]) -> Result<()> {
    if rows <= LARGEST[0] && width <= LARGEST[1] {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "packed weights end at {LARGEST:?}, and these are {shape:?}; split them"
    ))
}

fn check_not_captured(stream: &Stream) -> Result<()> {
    internal::check_eager(stream, "packing weights", iter::empty())
}

/// The integers, the scales and the zero points. GGUF blocks take the place of the integers.
struct Source<'a> {
    memory: [Option<&'a Slice<u8>>; 3],
    strides: [[usize; 2]; 3],
    group: usize,
    is_signed: bool,
}

/// # Safety
///
/// `source` holds weights of this shape, of the kind that the kernel reads.
unsafe fn pack(
    stream: &Stream,
    kernel: &PackKernel,
    source: Source<'_>,
    shape @ [rows, width]: [usize; 2],
) -> Result<PackedWeights> {
    let (format, tiles) = (kernel.format, rows.div_ceil(TILE));
    let mut memory = stream.alloc::<u8>(tiles * format.tile_bytes(width))?;
    let mut sizes = [0; 8];
    sizes[..6].copy_from_slice(source.strides.as_flattened());
    sizes[6..]
        .copy_from_slice(&[rows | width << 32, source.group | usize::from(source.is_signed) << 32]);
    let [integers, scales, zero_points] = source.memory;
    let grid = grid((tiles * width.div_ceil(STEP)).div_ceil(THREADS / 32), [THREADS, 1]);
    let arguments = (&mut memory, integers, scales, zero_points, ByValue(sizes));
    // SAFETY: the kernel reads only weights inside the shape, which the caller vouches for. One
    // thread writes each byte of the tiles, and there are none of either if a size is 0.
    unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }?;
    // A product reads the weights without waiting for the kernel ahead of it, which must not be this.
    stream.synchronize()?;
    Ok(PackedWeights { memory, format, shape })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PackKernel {
    pub(super) format: Format,
    /// `None` for tensors.
    pub(super) source: Option<GgufType>,
}

impl Variant for PackKernel {
    const FILES: Files = files!["packed" / "pack.cu", "packed" / "records.cuh"];

    fn source(&self) -> String {
        format!(
            "{}\
             enum Origin {{ TENSORS, Q8_0, Q4_0, Q4_K, Q6_K }};\n\
             constexpr int THREADS = {THREADS}, SOURCE = {};\n\
             #include \"pack.cu\"\n",
            self.format.source(),
            self.source.map_or("TENSORS".into(), |kind| kind.to_string()),
        )
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::assert_refused;

    use super::*;

    #[test]
    fn blocks_must_fill_their_shape() {
        let check = |bytes, shape| check_blocks(GgufType::Q4_K, bytes, shape);
        check(3 * 2 * 144, [3, 512]).unwrap();
        assert_refused(check(863, [3, 512]), InvalidArgument, &["864 bytes", "863"]);
        assert_refused(check(864, [512, 3]), InvalidArgument, &["256", "opposite order"]);
        assert_refused(check(0, [usize::MAX, 256]), Unsupported, &["1073741824"]);
    }
}
