//! What can be passed to a kernel.

use std::{ffi::c_void, ptr};

use crate::{
    Buffer, GrowableBuffer, Pod, Slice, TensorMap, View, ViewMut, order::Usage, sealed::Sealed,
    sys::CUdeviceptr,
};

/// One argument as the driver takes it.
#[expect(missing_debug_implementations, reason = "other crates cannot name it")]
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    pub(super) bytes: &'a [u8],
    usage: Option<Usage<'a>>,
}

impl<'a> Parameter<'a> {
    #[inline]
    fn value<T: Pod>(value: &'a T) -> Self {
        Self { bytes: bytemuck::bytes_of(value), usage: None }
    }

    #[inline]
    fn memory<T>(slice: &'a Slice<T>, writes: bool) -> Self {
        Self { bytes: bytemuck::bytes_of(slice.address_slot()), usage: Some(slice.usage(writes)) }
    }

    #[inline]
    fn pointer(self) -> *mut c_void {
        ptr::from_ref(self.bytes).cast_mut().cast()
    }
}

/// A value that a kernel can take.
///
/// | Rust | In the kernel |
/// |---|---|
/// | `&` a [`Buffer`], view or [`Slice`] | a pointer that it only reads through |
/// | `&mut` one of those | a pointer that it may write through |
/// | an `Option` of either | that pointer, or null |
/// | [`Peer`] of one of those | that pointer, into another GPU's memory |
/// | an integer, a float, `f16`, `bf16`, `bool` | the type of the same size |
/// | [`ByValue`] | a struct with the same layout |
/// | `&` a [`TensorMap`] | a `const __grid_constant__ CUtensorMap` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "pass `&buffer` to read, `&mut buffer` to write, a number, or `ByValue(plain_struct)`"
)]
pub trait Argument: Sealed {
    #[doc(hidden)]
    fn parameter(&self) -> Parameter<'_>;

    /// What the argument touches, for as long as its own borrow lasts.
    #[doc(hidden)]
    fn into_usage<'a>(self) -> Option<Usage<'a>>
    where
        Self: 'a;
}

/// Passes a plain `#[repr(C)]` struct or an array to a kernel by value.
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T>(pub T);

/// Passes a kernel memory of another GPU, as `Peer(&buffer)` or `Peer(&mut buffer)`. The launch is
/// ordered with that GPU's work on it, and keeps it alive.
///
/// It is refused unless the memory is of the kernel's own device, or of one that
/// [`enable_peer_access`](crate::Device::enable_peer_access) has opened to it.
#[derive(Clone, Copy, Debug)]
pub struct Peer<A>(pub A);

impl<A: Argument> Sealed for Peer<A> {}
impl<A: Argument> Argument for Peer<A> {
    #[inline]
    fn parameter(&self) -> Parameter<'_> {
        let Parameter { bytes, usage } = self.0.parameter();
        Parameter { bytes, usage: usage.map(Usage::on_a_peer) }
    }

    #[inline]
    fn into_usage<'a>(self) -> Option<Usage<'a>>
    where
        Self: 'a,
    {
        self.0.into_usage().map(Usage::on_a_peer)
    }
}

macro_rules! argument {
    ($([$($generics:tt)*] $type:ty => |$this:ident| $parameter:expr, $usage:expr;)*) => {$(
        impl<$($generics)*> Sealed for $type {}
        impl<$($generics)*> Argument for $type {
            #[inline]
            fn parameter(&self) -> Parameter<'_> {
                let $this = self;
                $parameter
            }

            #[inline]
            #[allow(unused_variables)]
            fn into_usage<'a>(self) -> Option<Usage<'a>> where Self: 'a {
                let $this = self;
                $usage
            }
        }
    )*};
}

macro_rules! numbers {
    ($($type:ty),*) => { argument!($([] $type => |this| Parameter::value(this), None;)*); };
}

const NULL: &CUdeviceptr = &0;

macro_rules! memory {
    ($($type:ty => $writes:literal),*) => {$(argument! {
        [T] $type => |this| Parameter::memory(this, $writes), Some(Slice::usage(this, $writes));
        [T] Option<$type> => |this| this.as_ref().map_or(Parameter::value(NULL), Argument::parameter), this?.into_usage();
    })*};
}

numbers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
#[cfg(feature = "half")]
numbers!(half::f16, half::bf16);
memory!(&Slice<T> => false, &Buffer<T> => false, &View<'_, T> => false, &ViewMut<'_, T> => false);
memory!(&mut Slice<T> => true, &mut Buffer<T> => true, &mut ViewMut<'_, T> => true);
memory!(&GrowableBuffer<T> => false, &mut GrowableBuffer<T> => true);
argument! {
    [] bool => |this| Parameter::value(if *this { &1u8 } else { &0u8 }), None;
    [T: Pod] ByValue<T> => |this| Parameter::value(&this.0), None;
    [] &TensorMap => |this| Parameter { bytes: this.bytes(), usage: Some(this.usage()) }, Some(this.usage());
}

/// All the arguments of a launch: a tuple of up to 16 [`Argument`]s, or an
/// [`ArgumentList`](crate::ArgumentList), by value or by `&mut`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple, such as `(&mut out,)` for one argument, or an `ArgumentList`"
)]
pub trait Arguments: Sealed {
    /// Calls `launch` with each argument's size in bytes, what the arguments touch, and the address
    /// of each one's bytes.
    #[doc(hidden)]
    fn with<R>(
        &self,
        launch: impl FnOnce(&[usize], &[Option<Usage<'_>>], &mut [*mut c_void]) -> R,
    ) -> R;
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: Argument),*> Sealed for ($($name,)*) {}
        impl<$($name: Argument),*> Arguments for ($($name,)*) {
            #[inline]
            fn with<R>(&self, launch: impl FnOnce(&[usize], &[Option<Usage<'_>>], &mut [*mut c_void]) -> R) -> R {
                #[allow(non_snake_case)]
                let ($($name,)*) = self;
                launch(
                    &[$($name.parameter().bytes.len()),*],
                    &[$($name.parameter().usage),*],
                    &mut [$($name.parameter().pointer()),*],
                )
            }
        }
    };
}
tuples!(A B C D E F G H I J K L M N O P);
