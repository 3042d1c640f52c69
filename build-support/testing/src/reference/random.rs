//! The numbers that a generator draws.

use cutwater_core::DType;

use crate::Expected;

/// Philox4x32-10, with the low and the high half of its counter.
fn philox(low: u64, high: u64, key: u64) -> [u32; 4] {
    let halves = |wide: u64| [wide as u32, (wide >> 32) as u32];
    let ([mut a, mut b], [mut c, mut d], mut key) = (halves(low), halves(high), halves(key));
    for _ in 0..10 {
        let [a_low, a_high] = halves(u64::from(a) * 0xd251_1f53);
        let [c_low, c_high] = halves(u64::from(c) * 0xcd9e_8d57);
        [a, b, c, d] = [c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    [a, b, c, d]
}

fn fraction(seed: u64, draw: u64, element: usize) -> f64 {
    f64::from(philox(element as u64 / 4, draw, seed)[element % 4]) / 2f64.powi(32)
}

/// An element of a uniform draw, by its place in row-major order: 24 bits, cut to the type's.
pub fn uniform(seed: u64, draw: u64, element: usize, dtype: DType) -> Expected {
    let whole = ((fraction(seed, draw, element) * 2f64.powi(24)).floor() / 2f64.powi(24)) as f32;
    let dropped = match dtype {
        DType::BF16 => 16,
        DType::F16 => 13,
        _ => 0,
    };
    Expected::exactly(f32::from_bits(whole.to_bits() >> dropped << dropped).into())
}

/// An element of a normal draw, which Box and Muller's method makes in pairs.
pub fn normal(seed: u64, draw: u64, element: usize) -> Expected {
    let radius = (-2.0 * (fraction(seed, draw, element & !1) + 2f64.powi(-33)).ln()).sqrt();
    let (sine, cosine) = (std::f64::consts::TAU * fraction(seed, draw, element | 1)).sin_cos();
    Expected { value: radius * [cosine, sine][element % 2], slack: 2e-6 * radius + 1e-7 / radius }
}

/// What dropout multiplies an element by.
pub fn dropout(seed: u64, draw: u64, element: usize, probability: f32) -> f64 {
    let probability = f64::from(probability);
    let is_kept = uniform(seed, draw, element, DType::F32).value >= probability;
    if is_kept { 1.0 / (1.0 - probability) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those that D. E. Shaw Research publishes with Random123.
    #[test]
    fn philox_gives_its_known_answers() {
        assert_eq!(philox(0, 0, 0), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        assert_eq!(
            philox(0x85a308d3_243f6a88, 0x03707344_13198a2e, 0x299f31d0_a4093822),
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
        );
    }
}
