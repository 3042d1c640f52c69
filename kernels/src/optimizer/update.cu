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

// Packs are aligned in the weight. The other tensors nearly always agree, and otherwise move an element at a time.
template <int ITEMS, class T>
INLINE bool is_aligned(const T* at) { return ITEMS == 1 || reinterpret_cast<u64>(at) % (ITEMS * sizeof(T)) == 0; }

template <bool IS_WRITTEN, int ITEMS, class T>
INLINE void read(const T* from, f32 (&items)[ITEMS]) {
    const auto pack = is_aligned<ITEMS>(from) ? load<ITEMS, ITEMS, IS_WRITTEN>(from) : load<ITEMS, 1, IS_WRITTEN>(from);
    UNROLLED for (int item = 0; item < ITEMS; ++item) items[item] = convert<f32>(pack[item]);
}

template <int ITEMS, class T>
INLINE void write(T* to, const f32 (&items)[ITEMS]) {
    const auto pack = pack_of<T, ITEMS>([&](int item) { return items[item]; });
    if (is_aligned<ITEMS>(to)) store<ITEMS>(to, pack);
    else store<1>(to, pack);
}

// Updates the chunk's elements from `start` on.
template <int ITEMS>
INLINE void update(const Chunk& chunk, const Factors& factors, u32 start) {
    const Entry& entry = chunk.entry;
    const u64 at = chunk.first + start;
    f32 weights[ITEMS], moments[2][ITEMS], gradients[ITEMS];
    read<true>(entry.weight + at, weights);
    if constexpr (MOMENTS > 0) read<true>(entry.moments[0] + at, moments[0]);
    if constexpr (MOMENTS > 1) read<true>(entry.moments[1] + at, moments[1]);
    chunk.with_gradient([&](auto* from) { read<false>(from + start, gradients); });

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

    write(entry.weight + at, weights);
    if constexpr (MOMENTS > 0) write(entry.moments[0] + at, moments[0]);
    if constexpr (MOMENTS > 1) write(entry.moments[1] + at, moments[1]);
    if (entry.copy_is_f16) write(static_cast<f16*>(entry.copy) + at, weights);
    else if (entry.copy) write(static_cast<bf16*>(entry.copy) + at, weights);
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Entry* entries, u64 count, const Factors* of_step) {
    const Factors factors = *of_step;
    const Chunk chunk(entries, count);
    if (factors.is_skipped) return;
    // Packs start at a line of the cache, since stores to parts of lines are slow.
    const Cut<u32, LEN, 128 / sizeof(f32)> cut(chunk.entry.weight + chunk.first, chunk.len);
#pragma unroll 1
    for (u32 pack = threadIdx.x; pack < cut.packs; pack += THREADS) update<LEN>(chunk, factors, cut.pack(pack));
    if (threadIdx.x < cut.edges) update<1>(chunk, factors, cut.edge(threadIdx.x));
}
