// Drops the elements whose uniform numbers, as `random.cu` draws them in f32, are below a probability.
//
// Given: Input, Residual, Output, IN_PLACE, HAS_RESIDUAL, THREADS, LEN (a multiple of 4), UNROLL, ALIGN.
#include "partial_packs.cuh"
#include "philox.cuh"

// An element is kept if its 24 random bits are at least `threshold`.
extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Output* output, const Input* input, const Residual* residual, const u64* draw, u64 len, u32 threshold, f32 scale) {
    if constexpr (IN_PLACE) input = reinterpret_cast<const Input*>(output);
    const u64 seed = draw[0], number = draw[1];
    const auto first_of = [](int slot) { return (blockIdx.x * u64(THREADS * UNROLL) + slot * THREADS + threadIdx.x) * LEN; };
    Pack<Input, LEN> inputs[UNROLL];
    Pack<Residual, LEN> residuals[UNROLL];
    UNROLLED for (int slot = 0; slot < UNROLL; ++slot) {
        const u64 first = first_of(slot);
        if (first >= len) continue;
        inputs[slot] = load_up_to<LEN, ALIGN, IN_PLACE>(input + first, len - first);
        if (HAS_RESIDUAL) residuals[slot] = load_up_to<LEN, ALIGN, false>(residual + first, len - first);
    }
    UNROLLED for (int slot = 0; slot < UNROLL; ++slot) {
        const u64 first = first_of(slot);
        if (first >= len) return;
        u32 words[LEN];
        UNROLLED for (int at = 0; at < LEN; at += 4) {
            const uint4 bits = philox(first / 4 + at / 4, number, seed);
            words[at] = bits.x, words[at + 1] = bits.y, words[at + 2] = bits.z, words[at + 3] = bits.w;
        }
        const auto pack = pack_of<Output, LEN>([&](int item) {
            const f32 kept = words[item] >> 8 >= threshold ? widen(inputs[slot][item]) * scale : 0;
            return HAS_RESIDUAL ? kept + widen(residuals[slot][item]) : kept;
        });
        store_up_to<ALIGN>(output + first, pack, len - first);
    }
}
