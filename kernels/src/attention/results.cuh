// From the warps' sums to the output, or to partial results for a second kernel.
#pragma once
#include "cluster.cuh"
#include "softmax.cuh"
#include "work.cuh"

// What shared memory holds once the keys are done, if warps share rows.
struct Merging {
    float2 statistics[KEY_WARPS][ROWS], sums[KEY_WARPS][ROWS][VALUE_COLUMNS / 2 + 4];
    // Only a kernel with clusters is given room for it.
    Inbox inbox;
};

struct Results {
    const Work& work;
    const Problem& problem;
    int tokens;
    Element* output;
    Partial* partials;

    INLINE void finish(int row, int pair, Partial partial) const {
        partial.finish(output + work.offset(problem.output, row), problem.output.column, pair);
    }

    // `partial` is of all this block's keys.
    INLINE void deliver(int row, int pair, Partial partial) const {
        const u64 number = (work.sequence.outer * tokens + work.token(row)) * (problem.key_heads * GROUP) + work.head(row);
        if (work.splits == 1) finish(row, pair, partial);
        else partials[(number * work.splits + work.split) * COLUMN_PAIRS + pair] = partial;
    }

    // Joins the warps, and then the blocks of a cluster. The block has done with its shared memory.
    INLINE void merge(Softmax& softmax, Merging& shared) const {
        // The blocks of a cluster agree on this. Their splits are then a power of two.
        const bool exchanges = problem.is_clustered() && work.splits > 1;
        const u32 last = work.splits - 1, own_rows = (work.rows + last - work.split) >> __popc(last);
        if (exchanges) shared.inbox.open(own_rows * work.splits * COLUMN_PAIRS);
        softmax.close(work.rows, [&](int row, int pair, Partial partial) {
            if (pair == 0) shared.statistics[threadIdx.x / 32][row] = {partial.top, partial.total};
            shared.sums[threadIdx.x / 32][row][pair] = {partial.sums[0], partial.sums[1]};
        });
        __syncthreads();
        if (exchanges) wait_for_cluster();

        const u32 first_rank = (blockIdx.x & (problem.splits - 1)) - work.split;
        _Pragma("unroll 1") for (u32 item = threadIdx.x; item < work.rows * COLUMN_PAIRS; item += THREADS) {
            const u32 row = item / COLUMN_PAIRS, pair = item % COLUMN_PAIRS;
            const Partial all = merged<KEY_WARPS>([&](int warp) {
                const float2 statistics = shared.statistics[warp][row], sums = shared.sums[warp][row][pair];
                return Partial{statistics.x, statistics.y, {sums.x, sums.y}};
            });
            if (exchanges) shared.inbox.send(first_rank + (row & last), (row & ~last) + work.split, pair, all);
            else deliver(row, pair, all);
        }
        if (!exchanges || own_rows == 0) return;

        shared.inbox.wait_until_full();
        _Pragma("unroll 1") for (u32 item = threadIdx.x; item < own_rows * COLUMN_PAIRS; item += THREADS) {
            const u32 first = item / COLUMN_PAIRS * work.splits, pair = item % COLUMN_PAIRS;
            const auto of_split = [&](int split) { return split <= last ? shared.inbox.partials[first + split][pair] : Partial::none(); };
            finish(first + work.split, pair, merged<MOST_CLUSTER>(of_split));
        }
    }
};
