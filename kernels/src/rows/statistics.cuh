// What each operation must know of a whole row, gathered in one pass.
//
// A statistic takes in packs one by one with `absorb`. `across` gives each of `WIDTH` neighbouring
// lanes that of all their elements, and `finish` returns the function to apply to each element. A
// norm's `saved` is what its gradients need: the mean, and the reciprocal of the deviation.
#pragma once
#include "packs.cuh"

template <int WIDTH, class Combine>
INLINE f32 all_lanes(f32 x, Combine combine) {
    UNROLLED for (int distance = WIDTH / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}

template <int WIDTH>
INLINE f32 lane_sum(f32 x) {
    return all_lanes<WIDTH>(x, [](f32 a, f32 b) { return a + b; });
}

INLINE f32 quick_exp(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}

// The greatest element, and the sum of the exponentials relative to it. `top` starts finite, so
// that a masked element gives 0, and only a fully masked row gives NaN.
template <bool LOG>
struct Exponentials {
    f32 top, sum;

    static INLINE Exponentials none() { return {-3.402823466e38f, 0}; }

    template <class T, int N>
    INLINE void absorb(const Pack<T, N>& pack) {
        const f32 before = top;
        UNROLLED for (int i = 0; i < N; ++i) top = fmaxf(top, widen(pack[i]));
        f32 added = quick_exp(widen(pack[0]) - top);
        UNROLLED for (int i = 1; i < N; ++i) added += quick_exp(widen(pack[i]) - top);
        sum = sum * quick_exp(before - top) + added;
    }

    template <int WIDTH>
    INLINE Exponentials across() const {
        const f32 greatest = all_lanes<WIDTH>(top, [](f32 a, f32 b) { return fmaxf(a, b); });
        return {greatest, lane_sum<WIDTH>(sum * quick_exp(top - greatest))};
    }

    INLINE auto finish(f32, f32) const {
        const f32 top = this->top, scale = LOG ? logf(sum) : __fdividef(1, sum);
        return [=](f32 x) { return LOG ? x - top - scale : quick_exp(x - top) * scale; };
    }
};

using Softmax = Exponentials<false>;
using LogSoftmax = Exponentials<true>;

INLINE Pack<f32, 2> both(f32 first, f32 second) { return {{__float_as_uint(first), __float_as_uint(second)}}; }

// Squares are taken about each part's own mean, so a large mean cancels nothing.
struct LayerNorm {
    f32 count, mean, squares;

    static INLINE LayerNorm none() { return {0, 0, 0}; }

    template <class T, int N>
    INLINE void absorb(const Pack<T, N>& pack) {
        f32 centre = widen(pack[0]);
        UNROLLED for (int i = 1; i < N; ++i) centre += widen(pack[i]);
        centre *= 1.0f / N;
        f32 added = 0;
        UNROLLED for (int i = 0; i < N; ++i) added += (widen(pack[i]) - centre) * (widen(pack[i]) - centre);
        const f32 gap = centre - mean, shift = gap * __fdividef(N, count + N);
        squares += added + gap * count * shift;
        mean += shift;
        count += N;
    }

    template <int WIDTH>
    INLINE LayerNorm across() const {
        // Relative to one lane's mean, so that a constant row's mean is exact. Lane 0 has elements
        // if any lane has.
        const f32 pivot = __shfl_sync(~0u, mean, 0, WIDTH), all = lane_sum<WIDTH>(count);
        const f32 centre = pivot + __fdividef(lane_sum<WIDTH>((mean - pivot) * count), fmaxf(all, 1));
        return {all, centre, lane_sum<WIDTH>(squares + (mean - centre) * count * (mean - centre))};
    }

    // With an infinity in the row the mean would be infinite or NaN, by the order of the sums. This makes it NaN.
    INLINE Pack<f32, 2> saved(f32 per_element, f32 epsilon) const {
        return both(squares == squares ? mean : squares, rsqrtf(squares * per_element + epsilon));
    }

    INLINE auto finish(f32 per_element, f32 epsilon) const {
        const f32 mean = this->mean, scale = saved(per_element, epsilon)[1];
        return [=](f32 x) { return (x - mean) * scale; };
    }
};

struct RmsNorm {
    f32 squares;

    static INLINE RmsNorm none() { return {0}; }

    template <class T, int N>
    INLINE void absorb(const Pack<T, N>& pack) {
        f32 added = 0;
        UNROLLED for (int i = 0; i < N; ++i) added += widen(pack[i]) * widen(pack[i]);
        squares += added;
    }

    template <int WIDTH>
    INLINE RmsNorm across() const { return {lane_sum<WIDTH>(squares)}; }

    INLINE Pack<f32, 2> saved(f32 per_element, f32 epsilon) const { return both(0, rsqrtf(squares * per_element + epsilon)); }

    INLINE auto finish(f32 per_element, f32 epsilon) const {
        const f32 scale = saved(per_element, epsilon)[1];
        return [=](f32 x) { return x * scale; };
    }
};
