//! Seeded inputs.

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
