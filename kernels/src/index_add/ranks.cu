// Sorts a few indices in one short launch. A warp takes one, and counts those that must come before it.
//
// Given: Integer (their type), Key, RANK, THREADS, MOST_INDICES.
#include "packs.cuh"
#include "walk.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Key* sorted, u32* positions, const Integer* indices, Walk to_index, u32 count, u64 line_len) {
    __shared__ Key keys[MOST_INDICES];
    // A negative index becomes a position far past any table.
    for (u32 at = threadIdx.x; at < count; at += THREADS) keys[at] = min(u64(indices[offset<RANK>(to_index, u64(at))]), line_len);
    __syncthreads();
    const u32 own = (blockIdx.x * THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (own >= count) return;
    const Key key = keys[own];
    u32 before = 0;
    for (u32 other = lane; other < count; other += 32) before += other < own ? keys[other] <= key : keys[other] < key;
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) before += __shfl_xor_sync(~0u, before, gap);
    if (lane == 0) sorted[before] = key, positions[before] = own;
}
