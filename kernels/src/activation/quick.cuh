// The activations and their gradients in few instructions, for results of 16 bits. They lose a few of
// f32's bits, which such a result does not show.
#pragma once
#include "functions.cuh"

namespace quick {

using apply::bounded, apply::relu, apply::relu_gradient;
constexpr f32 MINUS_LOG2_E = -1.44269504f;
// The coefficients of what `gelu_tanh` gives its sigmoid.
constexpr f32 LINEAR = 2 * 0.79788456f, CUBIC = LINEAR * 0.044715f;

INLINE f32 exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE f32 reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE f32 sigmoid(f32 x) { return reciprocal(1 + exp2(x * MINUS_LOG2_E)); }
INLINE f32 tanh_gate(f32 x) { return reciprocal(1 + exp2(x * (MINUS_LOG2_E * LINEAR + MINUS_LOG2_E * CUBIC * (x * x)))); }
INLINE f32 gated_slope(f32 gate, f32 growth) { return gate + growth * (gate - gate * gate); }
INLINE f32 bell(f32 x) { return exp2(MINUS_LOG2_E / 2 * x * x); }

// The normal distribution's share below x, to within 10⁻⁶, by formula 7.1.26 of Abramowitz and Stegun.
INLINE f32 normal_share(f32 x) {
    const f32 t = reciprocal(1 + 0.3275911f * 0.70710678f * fabsf(x));
    const f32 series = 0.254829592f / 2 + t * (-0.284496736f / 2 + t * (1.421413741f / 2 + t * (-1.453152027f / 2 + t * (1.061405429f / 2))));
    const f32 tail = t * series * bell(x);
    return x < 0 ? tail : 1 - tail;
}

INLINE f32 silu(f32 x) { return x * sigmoid(x); }
INLINE f32 gelu(f32 x) { return x * normal_share(x); }
INLINE f32 gelu_tanh(f32 x) { return x * tanh_gate(x); }
INLINE f32 silu_gradient(f32 x, f32 upstream) { return upstream * gated_slope(sigmoid(x), bounded(x)); }

INLINE f32 gelu_gradient(f32 given, f32 upstream) {
    const f32 x = bounded(given);
    return upstream * (normal_share(x) + 0.39894228f * x * bell(x));
}

INLINE f32 gelu_tanh_gradient(f32 given, f32 upstream) {
    const f32 x = bounded(given);
    return upstream * gated_slope(tanh_gate(x), x * (LINEAR + 3 * CUBIC * (x * x)));
}

}  // namespace quick
