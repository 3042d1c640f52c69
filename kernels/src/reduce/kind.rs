//! The kinds of reduction, and the types and shapes that each takes and gives.

use cutwater_core::{DType, DType::*, Layout, Result, error};

use crate::tensor::{check_elements, count};

/// What [`reduce`](crate::reduce) makes of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, which is 0 for none. Integers are added in 64 bits, and wrap.
    Sum,
    /// Their mean, which is NaN for none. That of integers is taken in f32.
    Mean,
    /// The greatest, or NaN if any is.
    Max,
    /// The least, or NaN if any is.
    Min,
    /// The position of the first NaN, or else of the first of the greatest. Several axes count in
    /// row-major order.
    ArgMax,
    /// As [`ArgMax`](Self::ArgMax), for the least.
    ArgMin,
}

impl Reduction {
    pub(super) fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The type that elements of `dtype` are reduced in. It has at least 32 bits, which is what
    /// threads exchange.
    pub(super) fn value_type(self, dtype: DType) -> DType {
        match (self, dtype) {
            (_, F64) => F64,
            (Self::Mean, _) => F32,
            (_, U64) => U64,
            (_, float) if value_bits(float).is_none() => F32,
            (Self::Sum, _) | (_, I64) => I64,
            (_, U32) => U32,
            _ => I32,
        }
    }

    /// The type of a new output.
    pub(super) fn result_type(self, dtype: DType) -> DType {
        match (self, dtype) {
            (Self::ArgMax | Self::ArgMin, _) => I64,
            (_, F16 | BF16) => dtype,
            (Self::Max | Self::Min, integer) if value_bits(integer).is_some() => integer,
            _ => self.value_type(dtype),
        }
    }

    /// The axes of the shape `from` that `output` reduces, the last first.
    pub(super) fn axes(from: &[usize], output: &Layout) -> impl Iterator<Item = usize> {
        (0..from.len()).rev().filter(|&axis| output.shape().get(axis).is_none_or(|&size| size == 1))
    }

    /// Checks that elements of `dtype` in the shape `from` reduce to `output`, and returns how many
    /// make each result.
    pub(super) fn check(self, dtype: DType, from: &[usize], output: &Layout) -> Result<usize> {
        check_elements("the input", from)?;
        let to = output.shape();
        let fits = |(&from, &to): (&usize, &usize)| to == from || to == 1;
        if !(to.is_empty() || to.len() == from.len() && from.iter().zip(to).all(fits)) {
            return Err(error!(
                InvalidArgument,
                "cannot reduce the shape {from:?} to {to:?}; give the output the input's shape with \
                 a 1 for each axis to reduce, or no axes to reduce them all"
            ));
        }
        // Only an empty shape can saturate, by its other axes.
        let len = Self::axes(from, output).fold(1usize, |len, axis| len.saturating_mul(from[axis]));
        if len == 0 && count(output) > 0 && !matches!(self, Self::Sum | Self::Mean) {
            return Err(error!(
                InvalidArgument,
                "the {self:?} of no elements has no value; reduce only axes of {from:?} that are not 0"
            ));
        }
        self.check_output_type(dtype, len, output).map(|()| len)
    }

    fn check_output_type(self, dtype: DType, len: usize, output: &Layout) -> Result<()> {
        let is_whole = value_bits(self.value_type(dtype)).is_some();
        match (self.gives_position(), value_bits(output.dtype())) {
            (true, Some(bits)) if len as u128 > 1 << bits => Err(error!(
                InvalidArgument,
                "the output is {output}, which cannot hold positions up to {}; use a wider type",
                len - 1
            )),
            (true, Some(_)) => Ok(()),
            (true, None) => Err(error!(
                Unsupported,
                "the output is {output}, but positions need an integer type"
            )),
            (false, Some(_)) if is_whole => Ok(()),
            (false, _) if matches!(output.dtype(), F16 | BF16 | F32 | F64) => Ok(()),
            (false, _) => Err(error!(
                Unsupported,
                "the output is {output}, which cannot hold the {self:?} of {dtype}; give it the type \
                 {}, and convert that with `copy`",
                self.result_type(dtype)
            )),
        }
    }
}

/// The bits of an integer type, less its sign. A floating-point type has none.
fn value_bits(dtype: DType) -> Option<usize> {
    match dtype {
        U8 | U16 | U32 | U64 => Some(8 * dtype.size()),
        I8 | I16 | I32 | I64 => Some(8 * dtype.size() - 1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::assert_refused;

    use super::{Reduction::*, *};

    #[test]
    fn the_outputs_shape_names_the_axes() {
        let len = |reduction: Reduction, from: &[usize], dtype, to: &[usize]| {
            reduction.check(F16, from, &Layout::contiguous(dtype, to)?)
        };
        assert_eq!(len(Sum, &[2, 3, 5], F32, &[]).unwrap(), 30);
        assert_eq!(len(Max, &[2, 3, 5], F16, &[1, 3, 1]).unwrap(), 10);
        assert_eq!(len(ArgMax, &[128], I8, &[]).unwrap(), 128);
        assert_eq!(len(Sum, &[1 << 40, 1 << 40, 0], F32, &[]).unwrap(), 0);
        assert_refused(len(Sum, &[3, 3], F32, &[3]), InvalidArgument, &["[3, 3] to [3]"]);
        assert_refused(len(Min, &[3, 0], F32, &[3, 1]), InvalidArgument, &["no elements"]);
        assert_refused(len(ArgMin, &[129], I8, &[]), InvalidArgument, &["up to 128"]);
        assert_refused(len(ArgMax, &[3], F32, &[]), Unsupported, &["integer"]);
        assert_refused(len(Sum, &[1 << 30, 1 << 30], F32, &[]), InvalidArgument, &["2^40"]);
        assert_refused(len(Sum, &[1 << 40, 1 << 40], F32, &[]), InvalidArgument, &["2^40"]);
        assert_refused(len(Mean, &[3], I32, &[]), Unsupported, &["i32"]);
    }

    #[test]
    fn a_new_output_holds_every_result() {
        let types = |dtype| [Sum, Mean, Max, ArgMin].map(|reduction| reduction.result_type(dtype));
        assert_eq!(types(BF16), [BF16, BF16, BF16, I64]);
        assert_eq!(types(F64), [F64, F64, F64, I64]);
        assert_eq!(types(F8E4M3), [F32, F32, F32, I64]);
        assert_eq!(types(U8), [I64, F32, U8, I64]);
        assert_eq!(types(U64), [U64, F32, U64, I64]);
        let whole = Layout::contiguous(I32, &[]).unwrap();
        assert!(Sum.check(U8, &[3], &whole).is_ok());
        assert_refused(Mean.check(U8, &[3], &whole), Unsupported, &["Mean of u8", "f32"]);
    }
}
