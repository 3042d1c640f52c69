// Element i of a draw comes from word i % 4 of Philox on the counter (i / 4, draw).
//
// Given: Output, NORMAL, THREADS, LEN (a multiple of 4), UNROLL, ALIGN.
#include "partial_packs.cuh"
#include "philox.cuh"

struct State {
    u64 seed, draw;
};

// 24 bits, cut to what the type holds, because rounding to nearest could reach 1.
INLINE f32 uniform(u32 bits) {
    const f32 x = (bits >> 8) * 0x1p-24f;
    constexpr int DROPPED = SAME<Output, bf16> ? 16 : SAME<Output, f16> ? 13 : 0;
    return __uint_as_float(__float_as_uint(x) >> DROPPED << DROPPED);
}

// Box and Muller's pair. The first number is never 0, which bounds the radius at 6.8.
INLINE void normal(u32 first, u32 second, f32* pair) {
    const f32 square = -2 * logf(first * 0x1p-32f + 0x1p-33f);
    f32 radius;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(radius) : "f"(square));
    // From -pi to pi, where the quick sine and cosine are accurate.
    const f32 angle = i32(second) * (0x1p-31f * 3.14159265f);
    pair[0] = radius * __cosf(angle);
    pair[1] = radius * __sinf(angle);
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(Output* output, const State* state, u64 len) {
    const State now = *state;
    UNROLLED for (int slot = 0; slot < UNROLL; ++slot) {
        const u64 first = (blockIdx.x * u64(THREADS * UNROLL) + slot * THREADS + threadIdx.x) * LEN;
        if (first >= len) return;
        f32 values[LEN];
        UNROLLED for (int at = 0; at < LEN; at += 4) {
            const uint4 bits = philox(first / 4 + at / 4, now.draw, now.seed);
            if constexpr (NORMAL) {
                normal(bits.x, bits.y, values + at);
                normal(bits.z, bits.w, values + at + 2);
            } else {
                values[at] = uniform(bits.x), values[at + 1] = uniform(bits.y);
                values[at + 2] = uniform(bits.z), values[at + 3] = uniform(bits.w);
            }
        }
        const auto pack = pack_of<Output, LEN>([&](int item) { return values[item]; });
        store_up_to<ALIGN>(output + first, pack, len - first);
    }
}
