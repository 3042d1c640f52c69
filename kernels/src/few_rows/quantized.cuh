// Weights that are packed. Their integers are multiplied as they are, and each group's sum is then
// scaled in f32, so no weight is ever rounded.
#pragma once
#include "fragments.cuh"
#include "loads.cuh"
#include "records.cuh"

// A span of one tile in shared memory: its records, and then its super-scales.
constexpr int SUPERS_AT = SPAN * RECORD_BYTES, SPAN_BYTES = SUPERS_AT + 4 * SUPER_BYTES;
static_assert(4 % SPAN == 0);

struct Matrix {
    const u8* start;
    // In bytes, from one tile to the next.
    u64 stride;
    u32 features, terms;

    // The span starts within the terms. Steps and tiles past the last become zeroes, and so do their scales.
    INLINE void fetch_span(u8* to, u32 tile, u32 span, u32 lane) const {
        const u32 steps = (terms + 63) / 64, first = SPAN * span;
        // How many bytes of records there are, counted from the lane's first.
        const int left = (16 * tile < features ? (steps - first) * RECORD_BYTES : 0) - 16 * lane;
        const u8 *own = start + tile * stride + 16 * lane, *records = own + record_at(steps, first);
        UNROLLED for (int at = 0; at < SUPERS_AT; at += 512)
            if (at + 512 <= SUPERS_AT || at + 16 * lane < SUPERS_AT) start_copy(to + at + 16 * lane, records + at, at < left);
        if (HAS_SUPERS && lane < 4) start_copy(to + SUPERS_AT + 16 * lane, own + supers_at(first), left > 0);
    }
};

INLINE void take_step(Share& share, const u8* span, int step, u32 lane) { share.read(span + step * RECORD_BYTES, span + SUPERS_AT, lane); }

INLINE void decode(u32& couple, const Share& share, int pair, int lower) {
    if constexpr (BAND == 8) couple = levels<BITS, !HAS_ZEROS>(share.two_codes(pair, lower), share.zero(pair * GROUPS / 8, lower));
}

INLINE void decode(Floats& couple, const Share& share, int pair, int lower) {
    couple = {share.level(2 * pair, lower), share.level(2 * pair + 1, lower)};
}

// Multiplies one group of a step by the weights that `fill(couple, pair, lower)` gives. `input` has a
// lane's 16 terms of each band.
template <int BANDS, class Fill>
INLINE void add_group(Sums (&to)[BANDS], int group, const Pack<Element, 16> (&input)[BANDS], Fill fill) {
    UNROLLED for (int slice = group * 4 / GROUPS; slice < (group + 1) * 4 / GROUPS; ++slice) {
        Couple weights[2][2];
        UNROLLED for (int i = 0; i < 4; ++i) fill(weights[i / 2][i % 2], 2 * slice + i / 2, i % 2);
        UNROLLED for (int band = 0; band < BANDS; ++band)
            add_slice(to[band], weights, input[band].words[2 * slice], input[band].words[2 * slice + 1]);
    }
}

template <int BANDS>
INLINE void add_levels(Sums (&to)[BANDS], const Share& share, int group, const Pack<Element, 16> (&input)[BANDS]) {
    add_group(to, group, input, [&](Couple& couple, int pair, int lower) { decode(couple, share, pair, lower); });
}

// A minimum is taken from every weight of its group, and so multiplies the sum of the inputs.
template <int BANDS>
INLINE void add_inputs(Sums (&to)[BANDS], int group, const Pack<Element, 16> (&input)[BANDS]) {
    add_group(to, group, input, [](auto& couple, int, int) {
        if constexpr (sizeof(couple) == 4) couple = ONES;
        else couple = {1, 1};
    });
}

template <int BANDS>
INLINE void add_scaled(Sums (&sums)[BANDS], const Share& share, int group, const Sums (&of_levels)[BANDS], const Sums (&of_inputs)[BANDS]) {
    UNROLLED for (int lower = 0; lower < 2; ++lower) {
        const f32 scale = share.scale(group, lower), minimum = share.minimum(group, lower);
        UNROLLED for (int band = 0; band < BANDS; ++band) {
            UNROLLED for (int row = 0; row <= BAND / 8; ++row) {
                f32& sum = sums[band].of[lower][row];
                sum = fmaf(scale, of_levels[band].of[lower][row], sum);
                if constexpr (HAS_MINIMA) sum = fmaf(-minimum, of_inputs[band].of[0][row], sum);
            }
        }
    }
}

template <int TILES, int BANDS>
INLINE void add_step(Sums (&sums)[TILES][BANDS], const Share (&shares)[TILES], const Pack<Element, 16> (&input)[BANDS]) {
    UNROLLED for (int group = 0; group < GROUPS; ++group) {
        Sums of_inputs[BANDS] = {};
        if constexpr (HAS_MINIMA) add_inputs(of_inputs, group, input);
        UNROLLED for (int tile = 0; tile < TILES; ++tile) {
            Sums of_levels[BANDS] = {};
            add_levels(of_levels, shares[tile], group, input);
            add_scaled(sums[tile], shares[tile], group, of_levels, of_inputs);
        }
    }
}
