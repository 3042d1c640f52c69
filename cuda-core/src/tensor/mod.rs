//! Device memory that has been checked against a layout.

mod printout;
mod region;
mod transfer;
mod views;

use std::fmt;

pub use region::Region;
use smallvec::SmallVec;

use crate::{
    Buffer, DType, Error, Layout, Refused, Result, Scalar, Slice, Stream, View, ViewMut, error,
    sealed::Sealed,
};

/// Memory to read, and the layout of the elements in it.
///
/// ```no_run
/// use cutwater_core::{DType, Device, Layout, Tensor};
///
/// let memory = Device::new(0)?.stream()?.zeros::<f32>(6)?;
/// let matrix = Tensor::new(&memory, Layout::contiguous(DType::F32, &[2, 3])?)?;
/// let last_columns_as_rows = matrix.narrow(1, 1, 2)?.t()?;
/// # Ok::<(), cutwater_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor<'a> {
    layout: Layout,
    memory: View<'a, u8>,
}

/// Memory to write, and the layout of the elements in it. Gaps between them are left alone.
#[derive(Debug)]
pub struct TensorMut<'a> {
    layout: Layout,
    memory: ViewMut<'a, u8>,
}

/// A [`Tensor`], a [`TensorMut`] or a [`TensorBuf`], as the input of an operation.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor",
    note = "pass a `Tensor`, a `TensorMut` or a `TensorBuf`; `Tensor::new` gives a buffer a layout"
)]
pub trait AsTensor: Sealed {
    /// Its elements, for reading.
    // Not `as_tensor`: on a `&mut TensorBuf` that would hide the type's own method, whose result lives longer.
    fn as_input(&self) -> Tensor<'_>;
}

macro_rules! as_tensor {
    ($($type:ty => $convert:path),*) => {$(
        as_tensor!(@each $convert: $type, &$type, &mut $type);
    )*};
    (@each $convert:path: $($type:ty),*) => {$(
        impl Sealed for $type {}
        impl AsTensor for $type {
            #[inline]
            fn as_input(&self) -> Tensor<'_> {
                $convert(self)
            }
        }
    )*};
}
as_tensor!(Tensor<'_> => Tensor::clone, TensorMut<'_> => TensorMut::as_tensor, TensorBuf => TensorBuf::as_tensor);

impl<'a> Tensor<'a> {
    /// `memory` holds at least the layout's [`extent`](Layout::extent), as elements of its type or
    /// as untyped bytes (`u8`).
    pub fn new<T: Scalar>(memory: &'a Slice<T>, layout: Layout) -> Result<Self> {
        check_holds("the tensor", &layout, memory)?;
        Ok(Self { layout, memory: memory.cast()? })
    }

    /// Where the elements are.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The memory that it was made from, as bytes. That of a view runs from its first element to
    /// its last.
    #[inline]
    pub fn memory(&self) -> &Slice<u8> {
        &self.memory
    }

    /// The same memory with another layout, which it must hold.
    #[doc(alias = "as_strided")]
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        check_holds("the tensor", &layout, &self.memory)?;
        Ok(Self { layout, memory: self.memory.clone() })
    }
}

impl<'a> TensorMut<'a> {
    /// As [`Tensor::new`], and no two elements may share memory.
    pub fn new<T: Scalar>(memory: &'a mut Slice<T>, layout: Layout) -> Result<Self> {
        check_writable(&layout, memory)?;
        Ok(Self { layout, memory: memory.cast_mut()? })
    }

    /// Where the elements are.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The memory that it was made from, as bytes. That of a view runs from its first element to
    /// its last.
    #[inline]
    pub fn memory(&self) -> &Slice<u8> {
        &self.memory
    }

    /// The same, for writing.
    #[inline]
    pub fn memory_mut(&mut self) -> &mut Slice<u8> {
        &mut self.memory
    }

    /// The same elements, as the input of another operation.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor { layout: self.layout, memory: self.memory.whole() }
    }

    /// The same elements, for a shorter time.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut { layout: self.layout, memory: self.memory.whole_mut() }
    }
}

/// A tensor that owns its memory.
///
/// ```no_run
/// let stream = cutwater_core::Device::new(0)?.stream()?;
/// let mut matrix = stream.upload_tensor(&[1f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// stream.upload_tensor_into(&[5f32, 6.0], &mut matrix.as_tensor_mut()?.select(1, 0)?)?;
/// assert_eq!(stream.download_tensor::<f32>(&matrix.t()?)?, [5.0, 6.0, 2.0, 4.0]);
/// # Ok::<(), cutwater_core::Error>(())
/// ```
#[derive(Debug)]
pub struct TensorBuf {
    layout: Layout,
    memory: Buffer<u8>,
    pub(crate) is_read_only: bool,
}

impl TensorBuf {
    /// `memory` is checked as for [`Tensor::new`].
    pub fn new<T: Scalar>(memory: Buffer<T>, layout: Layout) -> Result<Self, Refused<Buffer<T>>> {
        match check_holds("the tensor", &layout, &memory) {
            Ok(()) => Ok(Self { layout, memory: memory.into_bytes(), is_read_only: false }),
            Err(error) => Err(Refused::new(error, memory)),
        }
    }

    /// A tensor with arbitrary contents, for work that overwrites it.
    #[doc(alias = "empty")]
    pub fn alloc(stream: &Stream, layout: Layout) -> Result<Self> {
        Ok(Self::new(stream.alloc::<u8>(layout.extent() * layout.dtype().size())?, layout)?)
    }

    /// Where the elements are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The same memory with another layout, which it must hold.
    pub fn with_layout(self, layout: Layout) -> Result<Self, Refused<Self>> {
        match check_holds("the tensor", &layout, &self.memory) {
            Ok(()) => Ok(Self { layout, ..self }),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// As [`reshape`](Self::reshape), for a result that owns the memory.
    pub fn into_shape(self, shape: &[usize]) -> Result<Self, Refused<Self>> {
        match self.layout.reshape(shape) {
            Ok(layout) => self.with_layout(layout),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// Gives the memory back, gaps included. `T` is the tensor's type, or `u8` for the bytes of
    /// any type. A buffer can be written, so a tensor that was imported as read-only is refused.
    #[doc(alias = "into_inner")]
    pub fn into_buffer<T: Scalar>(self) -> Result<Buffer<T>, Refused<Self>> {
        if let Err(error) =
            self.check_not_read_only().and_then(|()| check_element::<T>(&self.layout))
        {
            return Err(Refused::new(error, self));
        }
        // The new buffer takes the place of the old one, which is dropped here.
        let resource = self.memory.usage(false).resource.clone();
        Ok(Buffer::new(resource, self.memory.as_raw(), self.memory.len() / size_of::<T>()))
    }

    /// As the input of an operation.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor { layout: self.layout, memory: self.memory.whole() }
    }

    /// As the output of an operation. This fails if elements share memory, or if the tensor was
    /// imported as read-only.
    pub fn as_tensor_mut(&mut self) -> Result<TensorMut<'_>> {
        self.check_not_read_only()?;
        TensorMut::new(&mut self.memory, self.layout)
    }

    fn check_not_read_only(&self) -> Result<()> {
        if self.is_read_only {
            return Err(error!(
                InvalidArgument,
                "{} was lent only for reading; copy it", self.layout
            ));
        }
        Ok(())
    }
}

/// A new tensor that `write` has filled. Each operation's allocating form is made with this.
#[inline]
pub fn new_output(
    stream: &Stream,
    layout: Layout,
    write: impl FnOnce(&mut TensorMut<'_>) -> Result<()>,
) -> Result<TensorBuf> {
    let mut output = TensorBuf::alloc(stream, layout)?;
    write(&mut output.as_tensor_mut()?)?;
    Ok(output)
}

/// A tensor that starts `start` of its elements into `memory`.
pub fn tensor_at(memory: &Slice<u8>, start: usize, layout: Layout) -> Result<Tensor<'_>> {
    Region { start, layout }.within(memory.whole())
}

/// As [`tensor_at`], for an output.
pub fn tensor_mut_at(
    memory: &mut Slice<u8>,
    start: usize,
    layout: Layout,
) -> Result<TensorMut<'_>> {
    Region { start, layout }.within_mut(memory.whole_mut())
}

/// Checks that `T` is the layout's type, or untyped bytes.
fn check_element<T: Scalar>(layout: &Layout) -> Result<()> {
    if T::DTYPE == layout.dtype() || T::DTYPE == DType::U8 {
        return Ok(());
    }
    Err(error!(
        InvalidArgument,
        "the tensor is {layout}, not {}; use its own type or untyped bytes as u8, or convert it \
         with `kernels::eval_copy`",
        T::DTYPE
    ))
}

fn check_writable<T: Scalar>(layout: &Layout, memory: &Slice<T>) -> Result<()> {
    check_holds("the output", layout, memory)?;
    if is_nested(layout) {
        return Ok(());
    }
    Err(error!(
        InvalidArgument,
        "the output is {layout}, so its elements may share memory; use larger strides"
    ))
}

#[inline]
fn check_holds<T: Scalar>(role: &str, layout: &Layout, memory: &Slice<T>) -> Result<()> {
    let (dtype, size) = (layout.dtype(), layout.dtype().size());
    let refuse = |fault: fmt::Arguments<'_>| Err(does_not_hold(role, layout, fault));
    // Every operation comes through here, so it does not divide. Sizes are powers of two, and a
    // layout's bytes fit an `isize`.
    if T::DTYPE != dtype && T::DTYPE != DType::U8 {
        refuse(format_args!("its buffer holds {}; pass {dtype}, or untyped bytes as u8", T::DTYPE))
    } else if memory.byte_len() < layout.extent() * size {
        let (needed, held) = (layout.extent(), memory.byte_len() / size);
        refuse(format_args!(
            "that needs {needed} elements and its buffer holds {held}; pass a longer one"
        ))
    } else if memory.as_raw() & (size as u64 - 1) != 0 {
        let address = memory.as_raw();
        refuse(format_args!(
            "its address {address:#x} is not a multiple of {size}; slice at whole elements"
        ))
    } else {
        Ok(())
    }
}

#[cold]
fn does_not_hold(role: &str, layout: &Layout, fault: fmt::Arguments<'_>) -> Error {
    error!(InvalidArgument, "{role} is {layout}, but {fault}")
}

/// Whether each axis steps over all those with smaller strides, so that no two elements share
/// memory.
pub fn is_nested(layout: &Layout) -> bool {
    let axes = layout.strides().iter().zip(layout.shape()).filter(|&(_, &size)| size > 1);
    let step = |reach, (&stride, &size): (&usize, &usize)| {
        (stride > reach).then(|| reach + (size - 1) * stride)
    };
    // Most layouts have their fastest axis last, and need no sorting.
    if layout.extent() == 0 || axes.clone().rev().try_fold(0, step).is_some() {
        return true;
    }
    let mut axes: SmallVec<[_; 8]> = axes.collect();
    axes.sort_unstable();
    axes.into_iter().try_fold(0, step).is_some()
}
