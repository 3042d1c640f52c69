// The functions that an expression can apply, under the names that `functions.rs` gives them.
#pragma once
#include "packs.cuh"

// A number as it is passed: its bytes, then zeroes.
template <class T>
INLINE T number(u64 bits) {
    return same_bits<Pack<u64, 1>>(bits).template part<T>(0);
}

// The values of several outputs. With more than two, `rest` is itself a `Results`.
template <class First, class Rest>
struct Results {
    First first;
    Rest rest;
};

template <class First, class Rest>
INLINE Results<First, Rest> results(First first, Rest rest) { return {first, rest}; }

namespace apply {

// Integers wrap, which C++ promises only for unsigned types of at least 32 bits.
template <class T>
INLINE auto wrapping(T x) {
    if constexpr (IS_FLOAT<T>) return x;
    else if constexpr (sizeof(T) == 8) return u64(x);
    else return u32(x);
}

template <class T> INLINE T add(T a, T b) { return convert<T>(wrapping(a) + wrapping(b)); }
template <class T> INLINE T sub(T a, T b) { return convert<T>(wrapping(a) - wrapping(b)); }
template <class T> INLINE T mul(T a, T b) { return convert<T>(wrapping(a) * wrapping(b)); }
template <class T> INLINE T neg(T a) { return convert<T>(-wrapping(a)); }

template <class T>
INLINE T div(T a, T b) {
    if constexpr (IS_FLOAT<T>) return a / b;
    else return b == 0 ? T(0) : IS_SIGNED<T> && b == T(-1) ? neg(a) : T(a / b);
}

// `bitand` and `bitor` are keywords of C++, so these all have a prefix.
template <class T> INLINE T bit_and(T a, T b) { return a & b; }
template <class T> INLINE T bit_or(T a, T b) { return a | b; }
template <class T> INLINE T bit_xor(T a, T b) { return a ^ b; }
template <class T> INLINE T bit_not(T a) { return convert<T>(~wrapping(a)); }

// C++ leaves a shift undefined unless this holds. A negative amount wraps to a vast one.
template <class T> INLINE bool is_within_width(T amount) { return wrapping(amount) < 8 * sizeof(T); }
template <class T> INLINE T shl(T a, T b) { return is_within_width(b) ? convert<T>(wrapping(a) << b) : T(0); }

template <class T>
INLINE T shr(T a, T b) {
    if constexpr (IS_SIGNED<T>) return a >> (is_within_width(b) ? int(b) : int(8 * sizeof(T) - 1));
    else return is_within_width(b) ? T(a >> b) : T(0);
}

// These have long slow paths. A copy for each step and element would take a minute to compile.
#define CALLED __device__ __noinline__
template <class T> CALLED T sin(T a) { return ::sin(a); }
template <class T> CALLED T cos(T a) { return ::cos(a); }
template <class T> CALLED T powf(T a, T b) { return ::pow(a, b); }
template <class T> CALLED T float_rem(T a, T b) { return ::fmod(a, b); }

template <class T>
INLINE T rem(T a, T b) {
    if constexpr (IS_FLOAT<T>) return float_rem(a, b);
    else return sub(a, mul(div(a, b), b));
}

template <class T>
INLINE T abs(T a) {
    if constexpr (IS_FLOAT<T>) return ::fabs(a);
    else if constexpr (IS_SIGNED<T>) return a < 0 ? neg(a) : a;
    else return a;
}

template <class T> INLINE T min(T a, T b) { return minimum(a, b); }
template <class T> INLINE T max(T a, T b) { return maximum(a, b); }
template <class T> INLINE T relu(T a) { return maximum(a, T(0)); }

template <class T> INLINE bool lt(T a, T b) { return a < b; }
template <class T> INLINE bool le(T a, T b) { return a <= b; }
template <class T> INLINE bool gt(T a, T b) { return a > b; }
template <class T> INLINE bool ge(T a, T b) { return a >= b; }
template <class T> INLINE bool eq(T a, T b) { return a == b; }
template <class T> INLINE bool ne(T a, T b) { return a != b; }
template <class T> INLINE T select(bool condition, T a, T b) { return condition ? a : b; }
INLINE bool both(bool a, bool b) { return a && b; }
INLINE bool either(bool a, bool b) { return a || b; }
INLINE bool invert(bool a) { return !a; }

using ::ceil, ::erf, ::exp, ::floor, ::sqrt, ::tanh;
template <class T> INLINE T ln(T a) { return ::log(a); }
template <class T> INLINE T round_ties_even(T a) { return ::rint(a); }
INLINE f32 rsqrt(f32 a) { return ::rsqrtf(a); }
INLINE f64 rsqrt(f64 a) { return ::rsqrt(a); }

// The exact division has a slow branch, and this one is within 2 units in the last place.
INLINE f32 sigmoid(f32 a) { return __fdividef(1, 1 + ::expf(-a)); }
INLINE f64 sigmoid(f64 a) { return 1 / (1 + ::exp(-a)); }
template <class T> INLINE T silu(T a) { return a * sigmoid(a); }
template <class T> INLINE T gelu(T a) { return T(0.5) * a * (1 + erf(a * T(0.70710678118654752))); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
template <class T>
INLINE T gelu_tanh(T a) {
    return a * sigmoid(T(2 * 0.79788456080286536) * a * (1 + T(0.044715) * a * a));
}

// Each gradient of an activation takes what the activation was given, and the gradient of its result.
template <class T> INLINE T relu_gradient(T a, T upstream) { return a <= 0 ? T(0) : upstream; }

// Every slope is 0 or 1 long before this bound, and an infinity would give 0 × ∞.
template <class T> INLINE T bounded(T a) { return minimum(maximum(a, T(-1e4)), T(1e4)); }

// The slope of x × sigmoid(u), from u and x × du/dx. The sigmoid's own slope is a product of two
// quotients, since 1 − sigmoid(u) would cancel.
template <class T>
INLINE T gated_slope(T u, T growth) {
    const T ratio = ::exp(-::fabs(u));
    T greater;
    if constexpr (SAME<T, f32>) greater = __fdividef(1, 1 + ratio);
    else greater = 1 / (1 + ratio);
    const T lesser = ratio * greater;
    return (u < 0 ? lesser : greater) + growth * lesser * greater;
}

template <class T> INLINE T silu_gradient(T a, T upstream) { return upstream * gated_slope(a, bounded(a)); }

template <class T>
INLINE T gelu_gradient(T a, T upstream) {
    const T x = bounded(a);
    return upstream * (T(0.5) * ::erfc(x * T(-0.70710678118654752)) + T(0.39894228040143268) * x * ::exp(T(-0.5) * x * x));
}

template <class T>
INLINE T gelu_tanh_gradient(T a, T upstream) {
    constexpr f64 LINEAR = 2 * 0.79788456080286536, CUBIC = LINEAR * 0.044715;
    const T x = bounded(a), square = x * x;
    return upstream * gated_slope(x * (T(LINEAR) + T(CUBIC) * square), x * (T(LINEAR) + T(3 * CUBIC) * square));
}

}  // namespace apply
