// The threads that share a row: `LANES` of a warp or, where that is 0, `CLUSTER` whole blocks.
#pragma once
#include "packs.cuh"

template <int LANES, int CLUSTER>
struct Team {
    static INLINE u32 size() { return LANES ? LANES : blockDim.x * CLUSTER; }

    static INLINE u32 member() {
        if constexpr (LANES > 0) return threadIdx.x % LANES;
        else return blockIdx.x % CLUSTER * blockDim.x + threadIdx.x;
    }

    template <class Index>
    static INLINE Index row() {
        if constexpr (LANES > 0) return blockIdx.x * Index(blockDim.x / LANES) + threadIdx.x / LANES;
        else return blockIdx.x / CLUSTER;
    }

    // Tells the cluster that this block has started, and so has shared memory to be written to.
    static INLINE void announce() {
#if __CUDACC_VER_MAJOR__ >= 12
        if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#else
        if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
    }

    // Gives every member the statistic of the whole team. All threads of the block must call it.
    template <class Statistic>
    static INLINE Statistic agree(Statistic own) {
        own = own.template across<LANES ? LANES : 32>();
        if constexpr (LANES == 0) {
            __shared__ Statistic of_warps[32];
            const u32 lane = threadIdx.x % 32;
            if (lane == 0) of_warps[threadIdx.x / 32] = own;
            __syncthreads();
            own = (lane < blockDim.x / 32 ? of_warps[lane] : Statistic::none()).template across<32>();
        }
        if constexpr (CLUSTER > 1) {
            // Each block writes to the others, and so none is read from after it may have ended.
            __shared__ Statistic of_blocks[CLUSTER];
            asm volatile("barrier.cluster.wait;" ::: "memory");
            if (threadIdx.x < CLUSTER) {
                u32 remote = __cvta_generic_to_shared(of_blocks + blockIdx.x % CLUSTER);
                asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(remote) : "r"(threadIdx.x));
                const auto bits = same_bits<Pack<Statistic, 1>>(own);
                UNROLLED for (int w = 0; w < sizeof own / 4; ++w)
                    asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(remote + 4 * w), "r"(bits.words[w]) : "memory");
            }
            asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
            constexpr int WIDTH = CLUSTER <= 2 ? 2 : CLUSTER <= 4 ? 4 : 8;
            const u32 block = threadIdx.x % WIDTH;
            own = (block < CLUSTER ? of_blocks[block] : Statistic::none()).template across<WIDTH>();
        }
        return own;
    }
};
