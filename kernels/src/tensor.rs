//! What the kernels need to know of tensors.

use cutwater_core::{DType, Layout, Result, Tensor, TensorMut, error, internal};

/// More than any GPU holds. Strides of 0 can describe far more, which would run for years.
pub const MOST_ELEMENTS: usize = 1 << 40;

/// All that the choice of a kernel may know of a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) layout: Layout,
    /// The tensor's address divided by the size of an element, which shows how it is aligned.
    pub(crate) start: usize,
}

pub(crate) trait Placed {
    fn placement(&self) -> Placement;
}

impl Placed for Tensor<'_> {
    fn placement(&self) -> Placement {
        Placement::new(*self.layout(), self.memory().as_raw())
    }
}

impl Placed for TensorMut<'_> {
    fn placement(&self) -> Placement {
        self.as_tensor().placement()
    }
}

impl Placement {
    pub(crate) fn new(layout: Layout, address: u64) -> Self {
        Self { layout, start: address as usize >> layout.dtype().size().ilog2() }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub(crate) fn stride(&self, axis: usize) -> usize {
        self.layout.strides()[axis]
    }
}

/// How many elements it has, repeats included.
pub fn count(layout: &Layout) -> usize {
    layout.shape().iter().product()
}

/// Refuses a shape of more than [`MOST_ELEMENTS`].
pub(crate) fn check_elements(role: &str, shape: &[usize]) -> Result<()> {
    match shape.iter().copied().fold(1, usize::saturating_mul) {
        ..=MOST_ELEMENTS => Ok(()),
        _ => Err(error!(
            InvalidArgument,
            "{role} has the shape {shape:?}, with more than 2^40 elements; leave out the axes that \
             only repeat them"
        )),
    }
}

/// The bytes from the first element to the end of the last.
pub fn byte_len(layout: &Layout) -> usize {
    layout.extent() * layout.dtype().size()
}

pub(crate) fn contiguous(like: &Layout) -> Result<Layout> {
    Layout::contiguous(like.dtype(), like.shape())
}

/// Whether the elements fill their memory, with no gaps and no repeats.
pub fn is_dense(layout: &Layout) -> bool {
    layout.extent() == count(layout) && internal::is_nested(layout)
}

/// The axes of more than one element, in the order of their strides.
pub(crate) fn fastest_first(layout: &Layout) -> smallvec::SmallVec<[usize; 8]> {
    let axes = (0..layout.shape().len()).filter(|&axis| layout.shape()[axis] > 1);
    let mut axes: smallvec::SmallVec<_> = axes.collect();
    axes.sort_unstable_by_key(|&axis| layout.strides()[axis]);
    axes
}

/// Refuses all but the types that are computed in f32.
pub fn check_float(role: &str, layout: &Layout) -> Result<()> {
    match layout.dtype() {
        DType::F32 | DType::F16 | DType::BF16 => Ok(()),
        _ => Err(error!(
            Unsupported,
            "{role} is {layout}, but must be f32, f16 or bf16; `copy` converts"
        )),
    }
}

/// Refuses any other type.
pub fn check_dtype(role: &str, layout: &Layout, dtype: DType) -> Result<()> {
    if layout.dtype() == dtype {
        return Ok(());
    }
    Err(error!(Unsupported, "{role} is {layout}, but must be {dtype}; `copy` converts"))
}

/// Refuses any other shape.
pub fn check_shape(role: &str, layout: &Layout, shape: &[usize]) -> Result<()> {
    if layout.shape() == shape {
        return Ok(());
    }
    Err(error!(InvalidArgument, "{role} is {layout}; give it the shape {shape:?}"))
}

/// Refuses all but the types of positions, lengths and page numbers.
pub(crate) fn check_index(role: &str, layout: &Layout) -> Result<()> {
    match layout.dtype() {
        DType::I32 | DType::U32 | DType::I64 | DType::U64 => Ok(()),
        _ => Err(error!(
            Unsupported,
            "{role} is {layout}, but must be i32, u32, i64 or u64; `copy` converts"
        )),
    }
}

/// `layout` repeated to fill `shape`, or a refusal that names its role.
pub(crate) fn broadcast(role: &str, layout: &Layout, shape: &[usize]) -> Result<Layout> {
    layout.broadcast(shape).map_err(|_| {
        error!(InvalidArgument, "{role} is {layout}; give it a shape that broadcasts to {shape:?}")
    })
}
