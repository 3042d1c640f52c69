// Given: THREADS.
#pragma once
#include "packs.cuh"

// The sum over the block, in a fixed order. Only its first thread gets it.
INLINE f64 block_sum(f64 own) {
    __shared__ f64 of_warps[THREADS / 32];
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) own += __shfl_xor_sync(~0u, own, gap);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    if (threadIdx.x == 0) {
        UNROLLED for (int warp = 1; warp < THREADS / 32; ++warp) own += of_warps[warp];
    }
    return own;
}
