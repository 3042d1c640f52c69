// Updates one chunk of a weight, of its moments and of its 16-bit copy.
//
// Given: what `chunk.cuh` takes, MOMENTS (2 for AdamW, and fewer for SGD) and NESTEROV.
#include "chunk.cuh"
#include "factors.cuh"

// `top / (sqrt(square) * factor + term)`, within a few units in the last place. The exact instructions
// take a slow branch for zeroes, which gradients are full of.
INLINE f32 over_root(f32 top, f32 square, f32 factor, f32 term) {
    f32 root, quotient;
    asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(square));
    asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(top), "f"(fmaf(root, factor, term)));
    return quotient;
}

template <bool PACKED>
INLINE void update(const Chunk& chunk, const Factors& factors) {
    const Entry& entry = chunk.entry;
    f32 weights[ITEMS], moments[2][ITEMS], gradients[ITEMS];
    chunk.read<PACKED, true>(entry.weight, weights);
    if constexpr (MOMENTS > 0) chunk.read<PACKED, true>(entry.moments[0], moments[0]);
    if constexpr (MOMENTS > 1) chunk.read<PACKED, true>(entry.moments[1], moments[1]);
    chunk.read_gradient<PACKED>(gradients);

    const f32 rate = factors.rate * entry.rate_factor;
    UNROLLED for (int item = 0; item < ITEMS; ++item) {
        f32 &weight = weights[item], &mean = moments[0][item];
        f32 gradient = gradients[item] * factors.scales[0] * factors.scales[1];
        if constexpr (MOMENTS == 2) {
            f32& square = moments[1][item];
            mean = fmaf(factors.kept[0], mean, factors.added[0] * gradient);
            square = fmaf(factors.kept[1], square, factors.added[1] * gradient * gradient);
            const f32 change = over_root(mean, square, factors.corrections[1], factors.epsilon);
            weight = fmaf(-rate, fmaf(change, factors.corrections[0], entry.weight_decay * weight), weight);
        } else {
            gradient = fmaf(entry.weight_decay, weight, gradient);
            if constexpr (MOMENTS == 1) {
                mean = factors.is_first ? gradient : fmaf(factors.kept[0], mean, factors.added[0] * gradient);
                gradient = NESTEROV ? fmaf(factors.kept[0], mean, gradient) : mean;
            }
            weight = fmaf(-rate, gradient, weight);
        }
    }

    chunk.write<PACKED>(entry.weight, weights);
    if constexpr (MOMENTS > 0) chunk.write<PACKED>(entry.moments[0], moments[0]);
    if constexpr (MOMENTS > 1) chunk.write<PACKED>(entry.moments[1], moments[1]);
    if (entry.copy_is_f16) chunk.write<PACKED>(static_cast<f16*>(entry.copy), weights);
    else if (entry.copy) chunk.write<PACKED>(static_cast<bf16*>(entry.copy), weights);
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Entry* entries, u64 count, const Factors* of_step) {
    const Factors factors = *of_step;
    const Chunk chunk(entries, count);
    if (factors.is_skipped) return;
    if (chunk.len == CHUNK && chunk.entry.all_are_aligned) update<true>(chunk, factors);
    else update<false>(chunk, factors);
}
