// The gradients of LayerNorm and RMSNorm.
//
// With n the normalised input, and g the output's gradient times the weight, the input's gradient is
// (g - mean(g) - n * mean(g * n)) / deviation, without mean(g) for RMSNorm. The other gradients are
// sums down the columns. So a thread stays with `HELD` packs of columns, and sums them in registers over
// many rows. A block has `blockDim.y` teams of `blockDim.x` threads, which each take one row in a turn.
// It ends by writing its partial sums, for finish.cu to add up.
//
// A row that is wider than a team is cut into slabs, and takes two launches: one that only gathers each
// slab's two sums, and one that is given the whole row's.
//
// Given: what stage.cuh takes, Index, LEN, HELD, LANES (0 for teams of several warps), IS_CENTRED, PHASE,
// IS_IN_PLACE, SUMS_WEIGHT, SUMS_BIAS, SUMS_COLUMNS, and a type and a RANK for each tensor. Every row
// is aligned to `LEN`, and is whole packs.
#include "dependent.cuh"
#include "stage.cuh"
#include "statistics.cuh"

template <bool IS_PRESENT, class T> struct If { using Type = T; };
template <class T> struct If<false, T> { using Type = void; };
using Addend = If<PHASE != Gather, Present<Residual, If<IS_IN_PLACE, Gradient>::Type>>::Type;

using Inputs = Cells<0, Input, LEN, HELD>;
using Upstreams = Cells<Inputs::END, Upstream, LEN, HELD>;
using Addends = Cells<Upstreams::END, Addend, LEN, HELD>;
using Statistics = Cells<Addends::END, f32, 1, 2>;
using RowSums = Cells<Statistics::END, If<PHASE == Apply, f32>::Type, 1, 2>;
static_assert(RowSums::END <= STAGE_BYTES);

// Gives each member of a team the sums of them all. All threads of the block must call it.
INLINE float2 team_sums(float2 own, u32 turn) {
    const auto across = [](float2 sums, auto sum) { return float2{IS_CENTRED ? sum(sums.x) : 0, sum(sums.y)}; };
    own = across(own, [](f32 x) { return lane_sum<LANES ? LANES : 32>(x); });
    if constexpr (LANES == 0) {
        constexpr u32 WARPS = THREADS / 32;
        // Two in alternation, so that one barrier in a turn is enough.
        __shared__ float2 of_warps[2][WARPS];
        float2* const of_team = of_warps[turn % 2] + threadIdx.y * (blockDim.x / 32);
        if (threadIdx.x % 32 == 0) of_team[threadIdx.x / 32] = own;
        __syncthreads();
        const u32 warp = threadIdx.x % WARPS;
        own = across(warp < blockDim.x / 32 ? of_team[warp] : float2{0, 0}, [](f32 x) { return lane_sum<WARPS>(x); });
    }
    return own;
}

// Adds up the teams' sums of `columns` columns, in a fixed order. They pass through the ring, which
// has 4 bytes for each in any stage.
INLINE void write_partial_sums(const f32 (&own)[HELD][LEN], f32* to, Index columns) {
    f32* const all = reinterpret_cast<f32*>(ring);
    const u32 width = HELD * LEN * blockDim.x;
    __syncthreads();
    UNROLLED for (int slot = 0; slot < HELD; ++slot) {
        f32* const place = all + threadIdx.y * width + (slot * blockDim.x + threadIdx.x) * LEN;
        UNROLLED for (int i = 0; i < LEN; ++i) place[i] = own[slot][i];
    }
    __syncthreads();
    for (u32 column = thread_in_block(); column < min(Index(width), columns); column += blockDim.x * blockDim.y) {
        f32 sum = 0;
        _Pragma("unroll 4") for (u32 team = 0; team < blockDim.y; ++team) sum += all[team * width + column];
        to[column] = sum;
    }
}

// `row_sums` is [rows, slabs, 2] when it is gathered, and [rows, 2] when it is given. `partials` is
// [parts, sums, len].
extern "C" __global__ void __launch_bounds__(THREADS, 1)
kernel(Gradient* gradient, const Input* input, const Upstream* upstream, const Present<Residual, Present<Addend>>* residual,
       Present<Copy>* copy, const Present<Weight>* weight, const f32* saved, Walk gradient_rows, Walk input_rows, Walk upstream_rows,
       Walk residual_rows, Walk copy_rows, Walk saved_rows, u64 rows, u64 len, f32* row_sums, f32* partials, u32 slabs, u32 parts,
       f32 per_element) {
    const u32 slab = PHASE == Whole ? 0 : blockIdx.x % slabs, part = PHASE == Whole ? blockIdx.x : blockIdx.x / slabs;
    const u32 slot_step = (LANES ? LANES : blockDim.x) * LEN;
    const Index slab_start = Index(slab) * HELD * slot_step, first_column = slab_start + threadIdx.x * LEN;
    const Index row_step = parts * blockDim.y;
    const auto has = [&](Index row, int slot) { return row < Index(rows) && first_column + slot * slot_step < Index(len); };
    const auto gradient_in = [&](Index row) { return gradient + offset<GRADIENT_RANK>(gradient_rows, row) + first_column; };

    const auto fetch = [&](u32 stage, Index row) {
        const Input* const x = input + offset<INPUT_RANK>(input_rows, row) + first_column;
        const Upstream* const dy = upstream + offset<UPSTREAM_RANK>(upstream_rows, row) + first_column;
        const void* const addend = IS_IN_PLACE ? static_cast<const void*>(gradient_in(row))
                                               : residual + offset<RESIDUAL_RANK>(residual_rows, row) + first_column;
        UNROLLED for (int i = 0; i < 2; ++i) {
            if (i == 0 && !IS_CENTRED) continue;
            Statistics::fetch(stage, i, saved + offset<SAVED_RANK>(saved_rows, row) + i, row < Index(rows));
            RowSums::fetch(stage, i, row_sums + 2 * row + i, row < Index(rows));
        }
        UNROLLED for (int slot = 0; slot < HELD; ++slot) {
            Inputs::fetch(stage, slot, x + slot * slot_step, has(row, slot));
            Upstreams::fetch(stage, slot, dy + slot * slot_step, has(row, slot));
            Addends::fetch(stage, slot, static_cast<const Addends::T*>(addend) + slot * slot_step, has(row, slot));
        }
        close_stage();
    };
    Index row = part * blockDim.y + threadIdx.y;
    wait_for_earlier_kernels();
    UNROLLED for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, row + stage * row_step);

    Pack<Present<Weight>, LEN> weights[HELD];
    UNROLLED for (int slot = 0; slot < HELD; ++slot) {
        weights[slot] = pack_of<Present<Weight>, LEN>([](int) { return 1.0f; });
        // Not through the read-only cache, whose loads may be moved ahead of the wait.
        if (!SAME<Weight, void> && has(0, slot)) weights[slot] = load<LEN, LEN, true>(weight + first_column + slot * slot_step);
    }
    f32 of_weight[HELD][LEN] = {}, of_bias[HELD][LEN] = {}, of_columns[HELD][LEN] = {};

    for (u32 turn = 0, stage = 0; row - threadIdx.y < Index(rows); ++turn, stage = stage + 1 < STAGES ? stage + 1 : 0, row += row_step) {
        fetch(stage > 0 ? stage - 1 : STAGES - 1, row + (STAGES - 1) * row_step);
        wait_for_oldest_stage();
        const f32 mean = IS_CENTRED ? Statistics::read(stage, 0)[0] : 0, scale = Statistics::read(stage, 1)[0];
        // Calls `visit(i, n, dy, g)` for each element of a pack.
        const auto each_element = [&](int slot, auto visit) {
            const auto x = Inputs::read(stage, slot);
            const auto dy = Upstreams::read(stage, slot);
            if constexpr (!SAME<Weight, void>) keep_packed(weights[slot]);
            // The product is rounded, so that both passes see the same one and it can cancel exactly.
            UNROLLED for (int i = 0; i < LEN; ++i)
                visit(i, (widen(x[i]) - mean) * scale, widen(dy[i]), __fmul_rn(widen(dy[i]), widen(weights[slot][i])));
        };

        float2 sums = {0, 0};
        UNROLLED for (int slot = 0; slot < HELD; ++slot) {
            if (!has(row, slot)) continue;
            each_element(slot, [&](int i, f32 n, f32 dy, f32 g) {
                sums.x += g;
                sums.y += g * n;
                of_weight[slot][i] += dy * n;
                of_bias[slot][i] += dy;
            });
        }
        if constexpr (PHASE == Apply) sums = {IS_CENTRED ? RowSums::read(stage, 0)[0] : 0, RowSums::read(stage, 1)[0]};
        else sums = team_sums(sums, turn);
        if (PHASE == Gather) {
            if (threadIdx.x == 0 && row < Index(rows)) reinterpret_cast<float2*>(row_sums)[u64(row) * slabs + slab] = sums;
            continue;
        }

        // Reading the stage again takes fewer registers than holding its elements.
        asm volatile("" ::: "memory");
        const f32 mean_g = IS_CENTRED ? sums.x * per_element : 0, mean_gn = sums.y * per_element;
        UNROLLED for (int slot = 0; slot < HELD; ++slot) {
            if (!has(row, slot)) continue;
            const auto addend = Addends::read(stage, slot);
            f32 dx[LEN];
            each_element(slot, [&](int i, f32 n, f32, f32 g) {
                dx[i] = (g - mean_g - n * mean_gn) * scale + (Addends::IS_ABSENT ? -0.0f : widen(addend[i]));
                of_columns[slot][i] += dx[i];
            });
            const auto result = [&](int i) { return dx[i]; };
            store<LEN>(gradient_in(row) + slot * slot_step, pack_of<Gradient, LEN>(result));
            if constexpr (!SAME<Copy, void>)
                store<LEN>(copy + offset<COPY_RANK>(copy_rows, row) + first_column + slot * slot_step, pack_of<Present<Copy>, LEN>(result));
        }
    }

    if (PHASE == Gather) return;
    let_next_kernel_start();
    f32* to = partials + u64(part) * (SUMS_WEIGHT + SUMS_BIAS + SUMS_COLUMNS) * len + slab_start;
    const auto write = [&](const f32 (&own)[HELD][LEN]) {
        write_partial_sums(own, to, Index(len) - slab_start);
        to += len;
    };
    if (SUMS_WEIGHT) write(of_weight);
    if (SUMS_BIAS) write(of_bias);
    if (SUMS_COLUMNS) write(of_columns);
}
