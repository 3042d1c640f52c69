// The sum of the squares of each chunk of the gradients. It is finite exactly when they all are.
//
// Given: what `chunk.cuh` takes.
#include "block_sum.cuh"
#include "chunk.cuh"

constexpr int PACKS = CHUNK / LEN / THREADS, ITEMS = PACKS * LEN + 1;

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Entry* entries, u64 count, f64* sums) {
    const Chunk chunk(entries, count);
    f32 gradient[ITEMS];
    chunk.with_gradient([&](auto* from) {
        const Cut<u32, LEN, LEN> cut(from, chunk.len);
        decltype(load<LEN, LEN>(from)) packs[PACKS] = {};
        const auto* const own = from + cut.pack(threadIdx.x);
        UNROLLED for (int slot = 0; slot < PACKS; ++slot)
            if (slot * THREADS + threadIdx.x < cut.packs) packs[slot] = load<LEN, LEN>(own + slot * THREADS * LEN);
        gradient[ITEMS - 1] = threadIdx.x < cut.edges ? convert<f32>(from[cut.edge(threadIdx.x)]) : 0;
        UNROLLED for (int item = 0; item < ITEMS - 1; ++item) gradient[item] = convert<f32>(packs[item / LEN][item % LEN]);
    });

    // Most GPUs are slow in f64. So a thread adds in f32, after a power of two has brought its greatest
    // element near 1, where the squares neither overflow nor vanish.
    f32 greatest = 0, sum = 0;
    UNROLLED for (int item = 0; item < ITEMS; ++item) greatest = fmaxf(greatest, fabsf(gradient[item]));
    const u32 exponent = min(max(__float_as_uint(greatest) >> 23, 1u), 253u);
    const f32 shrink = __uint_as_float((254 - exponent) << 23);
    UNROLLED for (int item = 0; item < ITEMS; ++item) {
        const f32 scaled = gradient[item] * shrink;
        sum = fmaf(scaled, scaled, sum);
    }
    const f64 unit = __uint_as_float(exponent << 23), total = block_sum(sum * unit * unit);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
