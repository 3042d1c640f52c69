//! A tensor's values as text.

use super::{AsTensor, Tensor};
use crate::{DType, Result, Scalar, Stream};

/// A tensor of up to this many elements is shown whole.
const WHOLE: usize = 64;
/// What is left of 8 axes when each shows only its first position and its last.
const MOST_SHOWN: usize = 256;

impl Stream {
    /// Waits for the work that writes a tensor, and returns its type, shape and values as text for
    /// people to read. Of a large tensor it downloads and shows only the ends of each axis.
    ///
    /// ```text
    /// i32 [2, 100]
    /// [[0, 1, 2, ..., 97, 98, 99],
    ///  [100, 101, 102, ..., 197, 198, 199]]
    /// ```
    #[doc(alias = "print", alias = "display")]
    pub fn format_tensor(&self, tensor: &dyn AsTensor) -> Result<String> {
        let tensor = tensor.as_input();
        let (dtype, shape) = (tensor.layout.dtype(), tensor.layout.shape());
        let shown = |edge: usize| shape.iter().map(|&size| size.min(2 * edge)).product::<usize>();
        let values = match tensor.layout.count() {
            0 => "[]".into(),
            1..=WHOLE => self.nested_lists(&tensor, WHOLE, 1)?,
            _ => {
                let edge = [3, 2].into_iter().find(|&edge| shown(edge) <= MOST_SHOWN);
                self.nested_lists(&tensor, edge.unwrap_or(1), 1)?
            }
        };
        Ok(format!("{dtype} {shape:?}\n{values}"))
    }

    /// Shows `edge` positions at both ends of each axis. `depth` brackets are open at each item.
    fn nested_lists(&self, tensor: &Tensor<'_>, edge: usize, depth: usize) -> Result<String> {
        let Some((&size, inner)) = tensor.layout.shape().split_first() else {
            return Ok(self.numbers(tensor)?.concat());
        };
        let items = |start: usize, len: usize| match inner {
            [] => self.numbers(&tensor.narrow(0, start, len)?),
            _ => (start..start + len)
                .map(|index| self.nested_lists(&tensor.select(0, index)?, edge, depth + 1))
                .collect(),
        };
        let items = if size <= 2 * edge {
            items(0, size)?
        } else {
            [items(0, edge)?, vec!["...".into()], items(size - edge, edge)?].concat()
        };
        let separator = if inner.is_empty() { ", ".into() } else { format!(",\n{:depth$}", "") };
        Ok(format!("[{}]", items.join(&separator)))
    }

    fn numbers(&self, tensor: &Tensor<'_>) -> Result<Vec<String>> {
        fn each<T: Scalar>(bytes: &[u8], show: impl Fn(T) -> String) -> Vec<String> {
            bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).map(show).collect()
        }
        fn integers<T: Scalar + ToString>(bytes: &[u8]) -> Vec<String> {
            each(bytes, |integer: T| integer.to_string())
        }
        let bytes = &self.download_tensor::<u8>(tensor)?;
        Ok(match tensor.layout.dtype() {
            DType::F64 => each(bytes, decimal),
            DType::F32 => each(bytes, |value: f32| decimal(value.into())),
            // bf16 is the upper half of an f32, and f8e5m2 that of an f16.
            DType::BF16 => {
                each(bytes, |bits: u16| decimal(f32::from_bits(u32::from(bits) << 16).into()))
            }
            DType::F16 => each(bytes, |bits| decimal(from_f16(bits))),
            DType::F8E5M2 => each(bytes, |bits: u8| decimal(from_f16(u16::from(bits) << 8))),
            DType::F8E4M3 => each(bytes, |bits| decimal(from_e4m3(bits))),
            DType::I8 => integers::<i8>(bytes),
            DType::I16 => integers::<i16>(bytes),
            DType::I32 => integers::<i32>(bytes),
            DType::I64 => integers::<i64>(bytes),
            DType::U8 => integers::<u8>(bytes),
            DType::U16 => integers::<u16>(bytes),
            DType::U32 => integers::<u32>(bytes),
            DType::U64 => integers::<u64>(bytes),
        })
    }
}

fn decimal(value: f64) -> String {
    if value == 0.0 || (1e-2..1e6).contains(&value.abs()) {
        format!("{value:.4}")
    } else {
        format!("{value:.4e}")
    }
}

/// By hand, because the `half` crate is optional.
fn from_f16(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023) / 1024.0);
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(-14),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * 2f64.powi(exponent - 15),
    };
    if bits >> 15 == 0 { magnitude } else { -magnitude }
}

/// Its fields fit those of an f16, whose exponent has a bias that is 8 more.
fn from_e4m3(bits: u8) -> f64 {
    match (u16::from(bits >> 7), u16::from(bits & 127)) {
        (_, 127) => f64::NAN,
        (sign, magnitude) => from_f16(sign << 15 | magnitude << 7) * 256.0,
    }
}

#[cfg(all(test, feature = "half"))]
mod tests {
    use super::*;

    #[test]
    fn narrow_floats_have_their_values() {
        for bits in 0..=u16::MAX {
            let (ours, exact) = (from_f16(bits), half::f16::from_bits(bits).to_f64());
            assert!(ours == exact || ours.is_nan() && exact.is_nan(), "{bits:#x}");
        }
        assert_eq!([0x7e, 0xb8, 0x01].map(from_e4m3), [448.0, -1.0, 1.0 / 512.0]);
        assert!(from_e4m3(0xff).is_nan());
    }
}
