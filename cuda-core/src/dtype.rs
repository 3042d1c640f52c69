//! Element types as run-time values.

use std::fmt;

use crate::{Pod, bf16, f16};

/// A Rust type that has a [`DType`].
pub trait Scalar: Pod + Send + Sync + sealed::Sealed {
    /// This type as a run-time value.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! dtypes {
    ($($variant:ident = $type:ident),*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl DType {
            /// The size of one element in bytes, which is also its alignment.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)*
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($type),)*
                })
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Scalar for $type {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes!(
    F16 = f16,
    BF16 = bf16,
    F32 = f32,
    F64 = f64,
    I8 = i8,
    I16 = i16,
    I32 = i32,
    I64 = i64,
    U8 = u8,
    U16 = u16,
    U32 = u32,
    U64 = u64
);
