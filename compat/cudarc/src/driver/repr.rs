//! The types that device memory and kernel arguments may have.
#![allow(unsafe_code)]

use cutwater::{bf16, f16};

/// A type whose bytes mean the same to a kernel.
///
/// # Safety
///
/// It must have the layout of the kernel's type and own nothing, since it is copied as bytes. To be
/// uploaded, it must have no padding.
pub unsafe trait DeviceRepr {
    /// Whether this is the type in which candle sends dims and strides.
    #[doc(hidden)]
    const IS_USIZE: bool = false;

    /// The value, if it is of that type.
    #[doc(hidden)]
    fn as_usize(&self) -> Option<usize> {
        None
    }
}

/// A type for which all zeroes are a value.
///
/// # Safety
///
/// That must be so.
pub unsafe trait ValidAsZeroBits {}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        // SAFETY: it is a plain number.
        unsafe impl DeviceRepr for $type {}
        // SAFETY: it is a plain number.
        unsafe impl ValidAsZeroBits for $type {}
    )*};
}

numbers!(bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, f16, bf16, f32, f64);
#[cfg(feature = "f8")]
numbers!(float8::F8E4M3, float8::F8E5M2);
#[cfg(feature = "f4")]
numbers!(float4::F4E2M1, float4::F4E2M1x2, float4::E8M0);

// SAFETY: it is a plain number.
unsafe impl DeviceRepr for usize {
    const IS_USIZE: bool = true;

    fn as_usize(&self) -> Option<usize> {
        Some(*self)
    }
}
// SAFETY: it is a plain number.
unsafe impl ValidAsZeroBits for usize {}

// SAFETY: an array has the layout of C's, and is nothing but its elements.
unsafe impl<T: DeviceRepr, const N: usize> DeviceRepr for [T; N] {}
// SAFETY: an array is nothing but its elements.
unsafe impl<T: ValidAsZeroBits, const N: usize> ValidAsZeroBits for [T; N] {}
