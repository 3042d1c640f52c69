// A product whose epilogue keeps the value before an activation, or applies the activation's gradient.
//
// A block goes through many tiles. One thread loads their factors into a ring of stages. Two groups of
// four warps take the tiles in turn, so that one multiplies while the other applies its epilogue.
//
// Given: Element, FUNCTION, IS_BACKWARD, IS_RIGHT_BY_ROWS, TILE, BOX, SLAB, STAGES, SHARED_BYTES.
#include "hopper.cuh"
#include "quick.cuh"

constexpr u32 GROUP = 128, ROW_BYTES = BOX * sizeof(Element), BOX_BYTES = BOX * ROW_BYTES, SLAB_BYTES = SLAB * ROW_BYTES;
static_assert(TILE == 128 && ROW_BYTES == 128 && SLAB == 16, "the instructions' shapes");
// Tiles are taken down bands of this many rows of them, whose factors stay in the L2 cache.
constexpr u32 BAND = 4;

// A stage has two boxes of each factor. Each warp of the groups has four slabs, through which its results pass.
struct Shared {
    u32 start;

    INLINE u32 box(u32 step, u32 number) const { return start + (step % STAGES * 4 + number) * BOX_BYTES; }
    INLINE u32 slab(u32 warp, u32 number) const { return start + STAGES * 4 * BOX_BYTES + (warp * 4 + number) * SLAB_BYTES; }
    INLINE Barrier barrier(u32 number) const { return {slab(8, 0) + 8 * number}; }
    INLINE Barrier filled(u32 step) const { return barrier(step % STAGES); }
    INLINE Barrier emptied(u32 step) const { return barrier(STAGES + step % STAGES); }
    INLINE Barrier slabs_filled(u32 warp) const { return barrier(2 * STAGES + warp); }
};
static_assert(1024 + STAGES * 4 * BOX_BYTES + 32 * SLAB_BYTES + 8 * (2 * STAGES + 8) <= SHARED_BYTES);

struct Corner {
    u32 row, column;
};

struct Problem {
    // `down` and `across` count the tiles, and `steps` the boxes along k.
    alignas(8) u32 down;
    alignas(8) u32 across;
    alignas(8) u32 steps;
    alignas(8) u32 columns;

    INLINE u32 number(u32 turn) const { return blockIdx.x + turn * gridDim.x; }
    INLINE bool has_tile(u32 turn) const { return number(turn) < down * across; }

    INLINE Corner tile(u32 turn) const {
        const u32 top = number(turn) / (BAND * across) * BAND, within = number(turn) % (BAND * across), height = min(BAND, down - top);
        return {(top + within % height) * TILE, within / height * TILE};
    }
};

INLINE void load_factors(Shared shared, Problem problem, const TensorMap& left, const TensorMap& right) {
    for (u32 turn = 0, step = 0; problem.has_tile(turn); ++turn) {
        const Corner tile = problem.tile(turn);
        for (u32 term = 0; term < problem.steps * BOX; term += BOX, ++step) {
            // A new barrier counts as having ended the phase before its first.
            shared.emptied(step).wait((step / STAGES + 1) % 2);
            const Barrier filled = shared.filled(step);
            filled.announce(4 * BOX_BYTES);
            UNROLLED for (u32 half = 0; half < 2; ++half) {
                load_box(shared.box(step, half), left, tile.row + half * BOX, term, filled);
                const u32 line = tile.column + half * BOX, row = IS_RIGHT_BY_ROWS ? term : line, column = IS_RIGHT_BY_ROWS ? line : term;
                load_box(shared.box(step, 2 + half), right, row, column, filled);
            }
        }
    }
}

// Computes the sums of a tile's upper and lower halves.
INLINE void multiply(Shared shared, Problem problem, u32 turn, Sums (&sums)[2]) {
    const auto release = [&](u32 step) {
        if (threadIdx.x % 32 == 0) shared.emptied(step).arrive();
    };
    // Taking turns also keeps a group from waiting for a stage more than one phase ahead.
    if (turn > 0) asm volatile("bar.sync %0, %1;" ::"r"(1 + turn % 2), "n"(2 * GROUP) : "memory");
    const u32 first = turn * problem.steps, end = first + problem.steps;
    for (u32 step = first; step < end; ++step) {
        shared.filled(step).wait(step / STAGES % 2);
        const Factor left = factor_at(shared.box(step, 0), 16), right = factor_at(shared.box(step, 2), IS_RIGHT_BY_ROWS ? BOX_BYTES : 16);
        open_products();
        UNROLLED for (u32 term = 0; term < BOX; term += 16) {
            const u32 along = term * sizeof(Element), down = term * ROW_BYTES;
            UNROLLED for (u32 half = 0; half < 2; ++half)
                start_product<IS_RIGHT_BY_ROWS>(sums[half], left.past(half * BOX_BYTES + along), right.past(IS_RIGHT_BY_ROWS ? down : along),
                                                step > first || term > 0);
        }
        close_products();
        await_products<1>();
        if (step > first) release(step - 1);
    }
    if (problem.has_tile(turn + 1)) asm volatile("bar.arrive %0, %1;" ::"r"(2 - turn % 2), "n"(2 * GROUP) : "memory");
    await_products<0>();
    pin(sums[0]), pin(sums[1]);
    release(end - 1);
}

using Pair = Pack<Element, 2>;

// Where this thread's pair of this number lies in a slab. They count as its sums do.
INLINE Pair& pair_in(u32 slab, u32 number) {
    const u32 lane = threadIdx.x % 32, row = lane / 4 + number % 2 * 8;
    return *static_cast<Pair*>(__cvta_shared_to_generic(slab + row * ROW_BYTES + (number / 2 ^ lane / 4) * 16 + lane % 4 * 4));
}

// From each thread's sums for 8 pairs of columns, the whole warp's for the pair `lane`.
INLINE float2 sum_down_warp(f32 (&own)[16]) {
    UNROLLED for (int kept = 8; kept >= 2; kept /= 2) {
        const bool is_upper = threadIdx.x & 2 * kept;
        UNROLLED for (int i = 0; i < 8; ++i)
            if (i < kept) own[i] = (is_upper ? own[i + kept] : own[i]) + __shfl_xor_sync(~0u, is_upper ? own[i] : own[i + kept], 2 * kept);
    }
    return {own[0], own[1]};
}

// Applies the epilogue to a slab. For a gradient, `slab` holds the values before the activation at first.
INLINE void finish(f32 alpha, const f32* sums, const Pair* biases, u32 slab, u32 kept_slab, f32 (&column_sums)[16]) {
    Pair given[16];
    if (IS_BACKWARD) UNROLLED for (int pair = 0; pair < 16; ++pair) given[pair] = pair_in(slab, pair);
    UNROLLED for (int pair = 0; pair < 16; ++pair) {
        f32 before[2], after[2];
        UNROLLED for (int item = 0; item < 2; ++item) {
            const f32 sum = alpha * sums[2 * pair + item];
            before[item] = IS_BACKWARD ? widen(given[pair][item]) : sum + widen(biases[pair / 2][item]);
            // GELU and SiLU give NaN for −∞, and 0 for a number this low.
            after[item] = FUNCTION((IS_BACKWARD ? before[item] : maximum(before[item], -1e4f)), sum);
            column_sums[pair / 2 * 2 + item] += after[item];
        }
        pair_in(slab, pair) = {narrow_pair<Element>(after[0], after[1])};
        if (!IS_BACKWARD) pair_in(kept_slab, pair) = {narrow_pair<Element>(before[0], before[1])};
    }
}

// `bias` and `partial_sums` may be null. The latter get a row for each 32 rows of the output.
extern "C" __global__ void __launch_bounds__(3 * GROUP, 1)
kernel(const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right, const __grid_constant__ TensorMap output,
       const __grid_constant__ TensorMap pre_activation, const Element* bias, f32* partial_sums, Problem problem, f32 alpha) {
    extern __shared__ u8 memory[];
    // The swizzle repeats every 1,024 bytes.
    const Shared shared = {(u32(__cvta_generic_to_shared(memory)) + 1023) & ~1023u};
    if (threadIdx.x == 0) {
        for (u32 stage = 0; stage < STAGES; ++stage) shared.filled(stage).start(1), shared.emptied(stage).start(4);
        for (u32 warp = 0; warp < 8; ++warp) shared.slabs_filled(warp).start(1);
        publish_barriers();
    }
    __syncthreads();

    // The shuffle tells the compiler that a warp agrees on it.
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    if (warp >= 8) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 2 * GROUP) load_factors(shared, problem, left, right);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        Sums sums[2] = {};
        for (u32 turn = warp / 4; problem.has_tile(turn); turn += 2) {
            const Corner tile = problem.tile(turn);
            // A warp has a slab of each quarter of the tile. They count down, and then across.
            const auto corner = [&](u32 quarter) -> Corner { return {tile.row + quarter % 2 * BOX + warp % 4 * SLAB, tile.column + quarter / 2 * BOX}; };
            Pair biases[TILE / 8] = {};
            if (IS_BACKWARD && lane == 0) {
                await_stores<0>();
                shared.slabs_filled(warp).announce(4 * SLAB_BYTES);
                UNROLLED for (u32 quarter = 0; quarter < 4; ++quarter)
                    load_box(shared.slab(warp, quarter), pre_activation, corner(quarter).row, corner(quarter).column, shared.slabs_filled(warp));
            } else if (!IS_BACKWARD && bias) {
                UNROLLED for (u32 j = 0; j < TILE / 8; ++j)
                    if (tile.column + 8 * j < problem.columns) biases[j] = load<2, 2>(bias + tile.column + 8 * j + lane % 4 * 2);
            }
            __syncwarp();
            multiply(shared, problem, turn, sums);

            if (IS_BACKWARD) shared.slabs_filled(warp).wait(turn / 2 % 2);
            UNROLLED for (u32 side = 0; side < 2; ++side) {
                f32 column_sums[16] = {};
                UNROLLED for (u32 half = 0; half < 2; ++half) {
                    // The forward pass needs two slabs for a quarter, and so uses each twice.
                    const u32 quarter = 2 * side + half, slab = shared.slab(warp, IS_BACKWARD ? quarter : 2 * half), kept_slab = slab + SLAB_BYTES;
                    if (!IS_BACKWARD && lane == 0) await_stores<2>();
                    __syncwarp();
                    finish(alpha, sums[half] + 32 * side, biases + 8 * side, slab, kept_slab, column_sums);
                    publish_to_copies();
                    if (lane == 0) store_box(output, corner(quarter).row, corner(quarter).column, slab);
                    if (lane == 0 && !IS_BACKWARD) store_box(pre_activation, corner(quarter).row, corner(quarter).column, kept_slab);
                }
                if (IS_BACKWARD && partial_sums) {
                    const float2 total = sum_down_warp(column_sums);
                    const u64 row = tile.row / 32 + warp % 4, column = tile.column + side * BOX + 2 * lane;
                    if (column < problem.columns) *reinterpret_cast<float2*>(partial_sums + row * problem.columns + column) = total;
                }
            }
        }
        await_stores<0>();
    }
}
