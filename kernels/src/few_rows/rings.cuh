// The rings of `bulk.cu` in shared memory, and the two threads that fill them.
#pragma once
#include "barriers.cuh"
#include "loads.cuh"

constexpr int FACTORS = IS_GATED ? 2 : 1;
// A *line* is a step of one row. The copy engine permutes the packs in each eight lines, to keep them on
// different banks: pack `i` of line `j` lies at `i ^ j % 8`.
constexpr int LINE_BYTES = 128, BAND_BYTES = 8 * LINE_BYTES;

// `pipeline.rs` fills it.
struct Pipeline {
    // The warps that multiply, and the blocks of a cluster, which are 1 or 2.
    alignas(8) u32 along, across, splits;
    // The steps of a stage, and a block's stages in each of the `panels`.
    alignas(8) u32 steps, rounds, panels;
    // The slots of the weights' ring, and of the input's, which has no more.
    alignas(8) u32 depth, input_depth;
    // With which of a block's stages the next kernel may start.
    alignas(8) u32 handover;
    // Whether the weights may be read before the kernel ahead has ended.
    alignas(8) u32 is_early;

    INLINE u32 split() const { return blockIdx.x & (splits - 1); }
    INLINE u32 first_panel() const { return blockIdx.x >> (splits - 1); }
    INLINE u32 clusters() const { return gridDim.x >> (splits - 1); }
    // The features of a panel.
    INLINE u32 width() const { return 16 * across; }
};

// A matrix as `[steps, rows, 64]`, in boxes of one stage.
struct alignas(64) TensorMap {
    u64 opaque[16];

    INLINE void prefetch() const { HOPPER_ASM("prefetch.tensormap [%0];" ::"l"(this)); }

    // What lies outside the matrix becomes zeroes. What `IS_READ_ONCE` leaves the L2 cache first.
    template <bool IS_READ_ONCE>
    INLINE void start_copy(u32 to, u32 step, u32 row, Barrier barrier) const {
#define COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS ::"r"(to), "l"(this), "r"(0), "r"(row), "r"(step), "r"(barrier.address)
        if constexpr (IS_READ_ONCE)
            HOPPER_ASM("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                       COPY_BOX ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], policy; }" OPERANDS);
        else HOPPER_ASM(COPY_BOX " [%0], [%1, {%2, %3, %4}], [%5];" OPERANDS);
    }
};

// A stage's slot in a ring, and the parity of the laps before it.
struct Turn {
    u32 slot = 0, parity = 0;

    INLINE void advance(u32 depth) {
        if (++slot == depth) slot = 0, parity ^= 1;
    }
};

// A slot of the weights has their steps, and then the gate's. Each has three barriers.
struct Rings {
    const Pipeline& pipeline;
    // The first is a multiple of `BAND_BYTES`.
    u32 start, barriers;

    INLINE u32 factor_bytes() const { return pipeline.steps * pipeline.width() * LINE_BYTES; }
    INLINE u32 input_bytes() const { return pipeline.steps * BANDS * BAND_BYTES; }
    INLINE u32 weights(u32 slot) const { return start + slot * FACTORS * factor_bytes(); }
    INLINE u32 input(u32 slot) const { return weights(pipeline.depth) + slot * input_bytes(); }
    INLINE u32 end() const { return input(pipeline.input_depth); }

    INLINE Barrier filled(u32 slot) const { return {barriers + 24 * slot}; }
    INLINE Barrier input_filled(u32 slot) const { return {barriers + 24 * slot + 8}; }
    // It also frees the input of the same stage.
    INLINE Barrier emptied(u32 slot) const { return {barriers + 24 * slot + 16}; }

    // Calls `fetch(number, slot, panel, step)` for each of the block's stages, once a ring of `depth` has room for it.
    template <class Fetch>
    INLINE void each_stage(u32 depth, Fetch fetch) const {
        Turn turn, oldest;
        u32 number = 0;
        NOT_UNROLLED for (u32 panel = pipeline.first_panel(); panel < pipeline.panels; panel += pipeline.clusters()) {
            NOT_UNROLLED for (u32 round = 0; round < pipeline.rounds; ++round, ++number, turn.advance(depth)) {
                if (number >= depth) emptied(oldest.slot).wait(oldest.parity), oldest.advance(pipeline.depth);
                fetch(number, turn.slot, panel, (pipeline.split() * pipeline.rounds + round) * pipeline.steps);
            }
        }
    }

    INLINE void fetch_weights(const TensorMap& of_weights, const TensorMap& of_gate) const {
        if (!pipeline.is_early) wait_for_earlier_kernels();
        each_stage(pipeline.depth, [&](u32 number, u32 slot, u32 panel, u32 step) {
            filled(slot).announce(FACTORS * factor_bytes());
            of_weights.start_copy<true>(weights(slot), step, panel * pipeline.width(), filled(slot));
            if (IS_GATED) of_gate.start_copy<true>(weights(slot) + factor_bytes(), step, panel * pipeline.width(), filled(slot));
            if (number == pipeline.handover) let_next_kernel_start();
        });
        let_next_kernel_start();
    }

    INLINE void fetch_input(const TensorMap& of_input) const {
        wait_for_earlier_kernels();
        each_stage(pipeline.input_depth, [&](u32, u32 slot, u32, u32 step) {
            input_filled(slot).announce(input_bytes());
            of_input.start_copy<false>(input(slot), step, 0, input_filled(slot));
        });
    }
};
