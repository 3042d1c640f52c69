// Handing partial results to another block of a cluster, which counts the bytes that arrive.
#pragma once
#include "barriers.cuh"
#include "partial.cuh"

// In a cluster, split `row % splits` finishes a row.
struct Inbox {
    u64 state;
    Partial partials[ROWS][COLUMN_PAIRS];

    INLINE Barrier barrier() const { return {shared_address(&state)}; }

    // Every thread calls it, once its block has done with this memory. `count` partials will come. After
    // `wait_for_cluster`, each block has opened its inbox, or has ended.
    INLINE void open(u32 count) {
        if (threadIdx.x == 0) {
            barrier().start(1);
            barrier().announce(count * sizeof(Partial));
            publish_barriers();
        }
        __syncwarp();
        arrive_in_cluster();
    }

    // Stores into the inbox of the cluster's block `rank`.
    INLINE void send(u32 rank, int row, int pair, Partial partial) {
        barrier().send(rank, shared_address(&partials[row][pair]), same_bits<uint4>(partial));
    }

    INLINE void wait_until_full() { barrier().wait<true>(0); }
};
