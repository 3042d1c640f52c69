//! How other CUDA code declares the memory that its work touches.

use std::fmt;

use super::Usage;
use crate::{sealed::Sealed, sys::CUdeviceptr};

/// A declaration that work will read or write some device memory, made by
/// [`Slice::read`](crate::Slice::read) or [`Slice::write`](crate::Slice::write) for
/// [`Stream::submit`](crate::Stream::submit).
#[must_use = "an access does nothing until it is submitted"]
pub struct Access<'a> {
    pub(crate) usage: Usage<'a>,
    pub(crate) address: CUdeviceptr,
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.usage.writes { "write" } else { "read" };
        write!(f, "Access({verb} at {:#x})", self.address)
    }
}

/// An array or a `Vec` of [`Access`]es.
pub trait Accesses<'a>: Sealed + AsRef<[Access<'a>]> {
    /// The device addresses, in the same order and in the same kind of collection.
    type Addresses;

    #[doc(hidden)]
    fn addresses(&self) -> Self::Addresses;
}

impl<const N: usize> Sealed for [Access<'_>; N] {}
impl<'a, const N: usize> Accesses<'a> for [Access<'a>; N] {
    type Addresses = [CUdeviceptr; N];

    fn addresses(&self) -> Self::Addresses {
        self.each_ref().map(|access| access.address)
    }
}

impl Sealed for Vec<Access<'_>> {}
impl<'a> Accesses<'a> for Vec<Access<'a>> {
    type Addresses = Vec<CUdeviceptr>;

    fn addresses(&self) -> Self::Addresses {
        self.iter().map(|access| access.address).collect()
    }
}
