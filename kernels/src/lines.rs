//! What the operations along one axis share. A *line* is the elements that differ only along it.

use cutwater_core::{DType, DType::*, Layout, Result, error};
use smallvec::SmallVec;

use crate::{
    tensor::{Placement, fastest_first},
    walk::Walk,
};

pub(crate) type Shape = SmallVec<[usize; 8]>;

/// A tensor that is not empty, as its lines.
#[derive(Clone, Debug)]
pub(crate) struct Lines {
    /// From a line's number to its first element.
    pub(crate) starts: Walk,
    pub(crate) len: usize,
    pub(crate) stride: usize,
}

impl Lines {
    /// The lines along `axis`, numbered by the `others`, of which the first is the fastest.
    pub(crate) fn new(tensor: &Placement, axis: usize, others: &[usize]) -> Self {
        let len = tensor.layout.shape()[axis];
        let stride = if len == 1 { 1 } else { tensor.stride(axis) };
        Self { starts: Walk::of(tensor, others.iter().copied()), len, stride }
    }
}

/// The axes of more than one element but `axis`, in the order of their strides.
pub(crate) fn other_axes(layout: &Layout, axis: usize) -> Shape {
    fastest_first(layout).into_iter().filter(|&other| other != axis).collect()
}

/// A layout of the same type and shape with no gaps, in which `axis` is the fastest.
pub(crate) fn dense_lines(like: &Layout, axis: usize) -> Result<Layout> {
    let (mut strides, mut stride) = (Shape::from_elem(1, like.shape().len()), like.shape()[axis]);
    for other in other_axes(like, axis) {
        (strides[other], stride) = (stride, stride * like.shape()[other]);
    }
    Layout::strided(like.dtype(), like.shape(), &strides)
}

/// Refuses an axis that the tensor lacks.
pub(crate) fn len_of_axis(role: &str, layout: &Layout, axis: usize) -> Result<usize> {
    layout.shape().get(axis).copied().ok_or_else(|| {
        error!(
            InvalidArgument,
            "{role} is {layout}, which has no axis {axis}; name one of its {} axes, counting from 0",
            layout.shape().len()
        )
    })
}

/// The tensor's shape with another length along `axis`, which it has.
pub(crate) fn shape_with(layout: &Layout, axis: usize, len: usize) -> Shape {
    let mut shape = Shape::from_slice(layout.shape());
    shape[axis] = len;
    shape
}

pub(crate) fn is_integer(dtype: DType) -> bool {
    matches!(dtype, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
}

/// Refuses a type that cannot take sums of `terms`.
pub(crate) fn check_holds_sums(role: &str, terms: &Layout, sums: &Layout) -> Result<()> {
    let is_whole = is_integer(terms.dtype()) && is_integer(sums.dtype());
    if is_whole || matches!(sums.dtype(), F16 | BF16 | F32 | F64) {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "{role} is {sums}, which cannot hold sums of {}; use f16, bf16, f32 or f64",
        terms.dtype()
    ))
}

/// Refuses all but the integer types.
pub(crate) fn check_integer(role: &str, layout: &Layout) -> Result<()> {
    if is_integer(layout.dtype()) {
        return Ok(());
    }
    Err(error!(Unsupported, "{role} is {layout}, but must hold integers; `copy` converts"))
}

/// The same for a tensor of indices.
pub(crate) fn check_indices(keys: &Layout) -> Result<()> {
    if is_integer(keys.dtype()) {
        return Ok(());
    }
    Err(error!(Unsupported, "the indices are {keys}, but must be integers; `copy` converts"))
}

/// Refuses all but the types of 32 and 64 bits that hold every position in a line of `len`.
pub(crate) fn check_positions(role: &str, layout: &Layout, len: usize) -> Result<()> {
    match layout.dtype() {
        I64 | U64 => Ok(()),
        I32 if len <= 1 << 31 => Ok(()),
        U32 if len <= 1 << 32 => Ok(()),
        _ => Err(error!(
            Unsupported,
            "{role} is {layout}; give it an integer type of 32 or 64 bits that holds numbers below {len}"
        )),
    }
}
