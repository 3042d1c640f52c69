//! How near a result must be.

use cutwater_core::{Activation, DType};

use crate::round_to;

/// The exact value of a result, and how far arithmetic may take it before its last rounding.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    /// In f64.
    pub value: f64,
    /// An absolute error.
    pub slack: f64,
}

/// A sum in f32.
impl FromIterator<f64> for Expected {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        let mut count = 0;
        let terms = terms.into_iter().inspect(|_| count += 1);
        terms.fold(Self { value: 0.0, slack: 0.0 }, Self::plus).of_terms(count)
    }
}

/// A sum of results, whose errors add up too.
impl std::iter::Sum for Expected {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let add = |sum: Self, term: Self| Self {
            value: sum.value + term.value,
            slack: sum.slack + term.slack,
        };
        terms.fold(Self::exactly(0.0), add)
    }
}

/// Half the gap above 1, and half the smallest gap.
fn gaps(dtype: DType) -> (f64, f64) {
    let (fraction, smallest) = match dtype {
        DType::F8E5M2 => (2, -17),
        DType::F8E4M3 => (3, -10),
        DType::BF16 => (7, -126),
        DType::F16 => (10, -25),
        DType::F32 => (23, -126),
        _ => return (0.0, 0.0),
    };
    (2f64.powi(-1 - fraction), 2f64.powi(smallest))
}

impl Expected {
    /// The share of each term's magnitude that a sum in f32 may lose: 32 units in the last place.
    /// TF32 or a 16-bit accumulator loses far more.
    pub const F32_LOSS: f64 = 32.0 * f32::EPSILON as f64;

    /// The same share for products of `dtype`. The 8-bit tensor cores keep some 14 bits until they
    /// add to f32. TF32 keeps 10, and some kernels cut both factors short instead of rounding them.
    pub fn loss_of(dtype: DType, tf32: bool) -> f64 {
        match dtype {
            DType::F8E4M3 | DType::F8E5M2 => 1.0 / 2048.0,
            DType::F32 if tf32 => 1.0 / 512.0,
            _ => Self::F32_LOSS,
        }
    }

    /// For a convolution by Winograd's method, whose error follows the numbers near a sum's terms.
    /// `greatest_sum` is what the sum would be if each factor were as large as any in its tensor.
    pub fn by_winograd(self, greatest_sum: f64) -> Self {
        Self { slack: self.slack + greatest_sum / 16_384.0, ..self }
    }

    /// With no error but that of the last rounding.
    pub fn exactly(value: f64) -> Self {
        Self { value, slack: 0.0 }
    }

    /// The sum in f32 of numbers that are themselves inexact.
    pub fn sum_of(terms: impl Iterator<Item = Self>) -> Self {
        let mut slack = 0.0;
        let sum: Self = terms.inspect(|term| slack += term.slack).map(|term| term.value).collect();
        Self { slack: sum.slack + slack, ..sum }
    }

    /// With one more term.
    pub fn plus(self, term: f64) -> Self {
        Self { value: self.value + term, slack: self.slack + Self::F32_LOSS * term.abs() }
    }

    /// With a residual and a bias, in either order, and a rounding to `dtype` before each addition.
    pub fn plus_rounding(self, terms: [Option<f64>; 2], dtype: DType) -> Self {
        let [one_way, other_way] = [terms, [terms[1], terms[0]]].map(|terms| {
            terms.into_iter().flatten().fold(self, |sum, term| sum.rounded(dtype).plus(term))
        });
        Self { slack: one_way.slack.max(other_way.slack), ..one_way }
    }

    /// For a sum of this many terms. Tensor cores truncate each partial sum, which adds up in a very
    /// long one.
    pub fn of_terms(self, count: usize) -> Self {
        Self { slack: self.slack * (count as f64 / 4096.0).sqrt().max(1.0), ..self }
    }

    /// Multiplied by an exact factor.
    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, slack: self.slack * factor.abs() }
    }

    /// For a sum that may lose this share of its terms' magnitudes, in place of f32's.
    pub fn losing(self, share: f64) -> Self {
        Self { slack: self.slack * (share / Self::F32_LOSS), ..self }
    }

    /// After a rounding on the way.
    pub fn rounded(self, dtype: DType) -> Self {
        let (relative, smallest) = gaps(dtype);
        Self { slack: self.slack + relative * (self.value.abs() + self.slack) + smallest, ..self }
    }

    /// After a function that ends a product or a convolution with an output of `dtype`. A smooth one
    /// may see its argument rounded to that type, and for 16 bits or fewer may use an 11-bit `tanh`.
    pub fn activated(self, activation: Option<Activation>, dtype: DType) -> Self {
        let x = self.value;
        let value = match activation {
            None => return self,
            Some(Activation::Relu) => return Self { value: x.max(0.0), ..self },
            Some(Activation::Gelu) => x * normal_share_below(x),
            Some(Activation::GeluTanh) => {
                x / (1.0
                    + (-(8.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).exp())
            }
            Some(Activation::Silu) => x / (1.0 + (-x).exp()),
            Some(other) => panic!("there is no reference for {other}"),
        };
        let own =
            [2f64.powi(-11), 2f64.powi(-11), Self::F32_LOSS, 1e-13][dtype.size().ilog2() as usize];
        let argument = if dtype.size() == 1 { self } else { self.rounded(dtype) };
        // None of them is steeper than this.
        Self { value, slack: 1.13 * argument.slack + own * x.abs() }
    }

    /// For a gradient that is rounded to `dtype`, and then taken back through a function that was
    /// given `x`. With 16 bits the slope may lose a few more of f32's bits.
    pub fn through(self, activation: Activation, x: f64, dtype: DType) -> Self {
        let (slope, size) = activation_slope(activation, x);
        let own = match dtype.size() {
            2 => 2f64.powi(-16),
            8 => 1e-13,
            _ => 8.0 * Self::F32_LOSS * size + f64::from(f32::MIN_POSITIVE),
        };
        let given = self.rounded(dtype);
        let slack = given.slack * slope.abs() + own * (given.value.abs() + given.slack);
        Self { value: self.value * slope, slack }
    }

    /// Whether `actual` is within the slack and one rounding to `dtype`. Only NaN passes for NaN.
    pub fn allows(self, dtype: DType, actual: f64) -> bool {
        let nearest = round_to(dtype, self.value);
        let is_near =
            nearest.is_finite() && (actual - self.value).abs() <= self.rounded(dtype).slack;
        is_near || actual == nearest || actual.is_nan() && self.value.is_nan()
    }
}

/// An activation's slope at `x`, and the sum of the magnitudes of its two terms.
pub fn activation_slope(activation: Activation, x: f64) -> (f64, f64) {
    let x = x.clamp(-1e6, 1e6);
    let sigmoid = |u: f64| 1.0 / (1.0 + (-u).exp());
    let gated = |u: f64, growth: f64| (sigmoid(u), x * growth * sigmoid(u) * sigmoid(-u));
    let density = (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
    let (share, bend) = match activation {
        Activation::Relu => (if x <= 0.0 { 0.0 } else { 1.0 }, 0.0),
        // The series cancels in this tail, where Laplace's continued fraction is exact.
        Activation::Gelu if x < -2.0 => {
            (density / (1..400).rev().fold(-x, |rest, n| f64::from(n) / rest - x), x * density)
        }
        Activation::Gelu => (normal_share_below(x), x * density),
        Activation::GeluTanh => {
            let (factor, cubic) = ((8.0 / std::f64::consts::PI).sqrt(), 0.044_715 * x * x);
            gated(factor * x * (1.0 + cubic), factor * (1.0 + 3.0 * cubic))
        }
        Activation::Silu => gated(x, 1.0),
        other => panic!("there is no reference for {other}"),
    };
    (share + bend, share + bend.abs())
}

/// The normal distribution's cumulative function, by a series whose terms all have one sign.
fn normal_share_below(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms = (1..300)
        .scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

#[cfg(test)]
mod tests {
    use cutwater_core::f16;

    use super::*;
    use crate::random;

    #[test]
    fn the_tolerance_tells_f32_from_lesser_arithmetic() {
        let (a, b) = (random::<f32>(1, 64), random::<f32>(2, 64));
        let pairs = || a.iter().zip(&b);
        let expected: Expected = pairs().map(|(&a, &b)| f64::from(a) * f64::from(b)).collect();
        let allows = |sum: f32| expected.allows(DType::F32, sum.into());
        let ten_bits = |x: &f32| f16::from_f32(*x).to_f32();
        assert!(allows(pairs().map(|(a, b)| a * b).sum()));
        assert!(!allows(pairs().map(|(a, b)| ten_bits(a) * ten_bits(b)).sum()));
        assert!(!allows(f32::NAN));
    }

    #[test]
    fn a_bias_may_be_added_before_a_residual_that_cancels_the_sum() {
        let (sum, residual, bias) = (1.219_291_687, -0.972_656_25, 0.992_187_5);
        let bf16 = DType::BF16;
        let expected = Expected::exactly(sum).plus_rounding([Some(residual), Some(bias)], bf16);
        assert_eq!(round_to(bf16, round_to(bf16, sum + bias) + residual), 1.25);
        assert!(expected.allows(bf16, 1.25) && !expected.allows(bf16, 1.265_625));
    }

    #[test]
    fn the_slopes_agree_with_finite_differences() {
        use Activation::*;
        for function in [Relu, Gelu, GeluTanh, Silu] {
            let at = |x| Expected::exactly(x).activated(Some(function), DType::F64).value;
            for x in (-40..40).map(|step| f64::from(step) / 5.0 + 0.01) {
                let slope = (at(x + 1e-5) - at(x - 1e-5)) / 2e-5;
                assert!((activation_slope(function, x).0 - slope).abs() < 1e-8, "{function} {x}");
            }
        }
    }

    #[test]
    fn the_activations_have_their_known_values() {
        let at_one =
            |function| Expected { value: 1.0, slack: 0.0 }.activated(Some(function), DType::F64);
        assert!(at_one(Activation::Gelu).allows(DType::F64, 0.841_344_746_068_542_9));
        assert!(at_one(Activation::GeluTanh).allows(DType::F64, 0.841_191_990_608_276_8));
        assert!(at_one(Activation::Silu).allows(DType::F64, 0.731_058_578_630_004_9));
    }
}
