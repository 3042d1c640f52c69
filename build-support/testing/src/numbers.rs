//! Seeded inputs, and how near a result must be.

use std::fmt::Debug;

use cutwater_core::{Scalar, bf16, f16};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// A floating-point element type.
pub trait Float: Scalar + Debug + PartialEq {
    /// The gap between 1 and the next number.
    const EPSILON: f64;
    /// The nearest value.
    fn narrow(value: f64) -> Self;
    /// The same value.
    fn widen(self) -> f64;
}

macro_rules! float {
    ($($type:ty: $epsilon:expr, $narrow:expr;)*) => {$(
        impl Float for $type {
            const EPSILON: f64 = $epsilon;
            fn narrow(value: f64) -> Self {
                $narrow(value)
            }
            fn widen(self) -> f64 {
                self.into()
            }
        }
    )*};
}

float! {
    f32: f32::EPSILON as f64, |value| value as f32;
    f16: f16::EPSILON.to_f64_const(), f16::from_f64;
    bf16: bf16::EPSILON.to_f64_const(), bf16::from_f64;
}

/// `len` numbers, uniform from -1 to 1.
pub fn random<T: Float>(seed: u64, len: usize) -> Vec<T> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..len).map(|_| T::narrow(rng.random_range(-1.0f32..1.0).into())).collect()
}

/// An endless run of indices into a tensor of `shape`, which must not be empty. The first two are
/// its corners.
pub fn random_indices<const N: usize>(
    seed: u64,
    shape: [usize; N],
) -> impl Iterator<Item = [usize; N]> {
    let mut rng = StdRng::seed_from_u64(seed);
    let inside = std::iter::repeat_with(move || shape.map(|size| rng.random_range(0..size)));
    [[0; N], shape.map(|size| size - 1)].into_iter().chain(inside)
}

/// The exact value of a sum, and the sum of its terms' magnitudes, which bounds its error.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    value: f64,
    magnitude: f64,
}

impl FromIterator<f64> for Expected {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        terms.into_iter().fold(Self { value: 0.0, magnitude: 0.0 }, |sum, term| Self {
            value: sum.value + term,
            magnitude: sum.magnitude + term.abs(),
        })
    }
}

impl Expected {
    /// Allows one rounding to `T`, and an accumulation in f32 that loses 32 units in the last place
    /// of the terms' magnitudes. TF32 or a 16-bit accumulator loses far more. NaN never passes.
    pub fn allows<T: Float>(self, actual: T) -> bool {
        let smallest_f16 = 2f64.powi(-24);
        let rounding = T::EPSILON / 2.0 * self.value.abs() + smallest_f16;
        (actual.widen() - self.value).abs()
            <= rounding + 32.0 * <f32 as Float>::EPSILON * self.magnitude
    }

    /// Panics unless the result at `place` is allowed.
    #[track_caller]
    pub fn check<T: Float>(self, actual: T, place: impl Debug) {
        assert!(self.allows(actual), "{place:?}: got {actual:?}, expected {}", self.value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tolerance_tells_f32_from_lesser_arithmetic() {
        let (a, b) = (random::<f32>(1, 64), random::<f32>(2, 64));
        let pairs = || a.iter().zip(&b);
        let expected: Expected = pairs().map(|(a, b)| a.widen() * b.widen()).collect();
        let ten_bits = |x: &f32| f16::from_f32(*x).to_f32();
        assert!(expected.allows(pairs().map(|(a, b)| a * b).sum::<f32>()));
        assert!(!expected.allows(pairs().map(|(a, b)| ten_bits(a) * ten_bits(b)).sum::<f32>()));
        assert!(!expected.allows(f32::NAN));
    }
}
