//! The functions that a product or a convolution can end with.

use std::fmt;

/// A function that is applied to each result of a product or a convolution, in the same kernel
/// where the library has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// The greater of the result and 0. A NaN may give NaN or 0.
    Relu,
    /// GELU, by the error function.
    Gelu,
    /// GELU, by its approximation with `tanh`. This is the one that cuBLAS has.
    GeluTanh,
    /// The result times its sigmoid.
    #[doc(alias = "Swish")]
    Silu,
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Silu => "silu",
        })
    }
}
