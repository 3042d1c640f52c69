//! Device memory that has been checked against a layout.

use cutwater_core::{
    Buffer, DType, Layout, Result, Scalar, Slice, Stream, View, ViewMut, error, internal,
};

use crate::copy;

/// Memory to read, and the layout of the elements in it.
#[derive(Debug)]
pub struct Tensor<'a> {
    pub(crate) layout: Layout,
    pub(crate) memory: View<'a, u8>,
}

/// Memory to write, and the layout of the elements in it. Gaps between them are left alone.
#[derive(Debug)]
pub struct TensorMut<'a> {
    pub(crate) layout: Layout,
    pub(crate) memory: ViewMut<'a, u8>,
}

impl<'a> Tensor<'a> {
    /// `memory` holds at least the layout's [`extent`](Layout::extent), as elements of its type or
    /// as untyped bytes (`u8`).
    pub fn new<T: Scalar>(memory: &'a Slice<T>, layout: Layout) -> Result<Self> {
        internal::check_operand("the tensor", &layout, memory)?;
        Ok(Self { layout, memory: memory.cast()? })
    }

    /// Where the elements are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn place(&self) -> Place {
        Place::new(self.layout, self.memory.as_raw())
    }

    /// A copy with another layout of the same shape.
    pub(crate) fn rearranged(&self, stream: &Stream, layout: Layout) -> Result<Temporary> {
        let mut temporary = Temporary::new(stream, layout)?;
        copy(stream, self, &mut temporary.tensor_mut()?)?;
        Ok(temporary)
    }
}

impl<'a> TensorMut<'a> {
    /// As [`Tensor::new`], and no two elements may share memory.
    pub fn new<T: Scalar>(memory: &'a mut Slice<T>, layout: Layout) -> Result<Self> {
        internal::check_operand("the output", &layout, memory)?;
        internal::check_output("the output", &layout)?;
        Ok(Self { layout, memory: memory.cast_mut()? })
    }

    /// Where the elements are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn place(&self) -> Place {
        Place::new(self.layout, self.memory.as_raw())
    }

    /// Has `write` fill this tensor if it `suits`, and otherwise a contiguous one to copy from.
    pub(crate) fn write_through(
        &mut self,
        stream: &Stream,
        suits: bool,
        write: impl FnOnce(&mut TensorMut<'_>) -> Result<()>,
    ) -> Result<()> {
        if suits {
            return write(self);
        }
        let mut temporary = Temporary::new(stream, contiguous(&self.layout)?)?;
        write(&mut temporary.tensor_mut()?)?;
        copy(stream, &temporary.tensor()?, self)
    }
}

/// A tensor of our own, for a layout that a kernel cannot take as it is.
pub(crate) struct Temporary {
    layout: Layout,
    memory: Buffer<u8>,
}

impl Temporary {
    fn new(stream: &Stream, layout: Layout) -> Result<Self> {
        Ok(Self { layout, memory: stream.alloc(layout.extent() * layout.dtype().size())? })
    }

    pub(crate) fn tensor(&self) -> Result<Tensor<'_>> {
        Tensor::new(&self.memory, self.layout)
    }

    pub(crate) fn tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        TensorMut::new(&mut self.memory, self.layout)
    }
}

/// All that the choice of a kernel may know of a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) layout: Layout,
    /// The address over the size of an element.
    pub(crate) start: usize,
}

impl Place {
    pub(crate) fn new(layout: Layout, address: u64) -> Self {
        Self { layout, start: address as usize / layout.dtype().size() }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub(crate) fn stride(&self, axis: usize) -> usize {
        self.layout.strides()[axis]
    }
}

pub(crate) fn count(layout: &Layout) -> usize {
    layout.shape().iter().product()
}

pub(crate) fn contiguous(like: &Layout) -> Result<Layout> {
    Layout::contiguous(like.dtype(), like.shape())
}

/// Refuses all but the types that are computed in f32.
pub(crate) fn check_float(role: &str, layout: &Layout) -> Result<()> {
    match layout.dtype() {
        DType::F32 | DType::F16 | DType::BF16 => Ok(()),
        _ => Err(error!(
            Unsupported,
            "{role} is {layout}, but must be f32, f16 or bf16; `copy` converts"
        )),
    }
}

pub(crate) fn check_shape(role: &str, layout: &Layout, shape: &[usize]) -> Result<()> {
    if layout.shape() == shape {
        return Ok(());
    }
    Err(error!(InvalidArgument, "{role} is {layout}; give it the shape {shape:?}"))
}
