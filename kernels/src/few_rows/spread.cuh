// Packed weights times one or two rows, which would leave six of the tensor cores' eight columns idle.
//
// A slot holds four records: the steps of one tile, or of two in turn. Each record gets two columns, one
// for each row, and is multiplied by zeroes in the others. So one accumulator keeps the four records'
// sums apart, and each lane of a quad ends up with those of one. It then converts and applies the
// scales of that record alone, and not of all four.
#pragma once
#include "quantized.cuh"

static_assert(BAND == 8 && BANDS == 1 && TILES * SPAN == 4 && (STAGED == 1 || STAGED == 2));

// Choosing an address takes fewer instructions than choosing each word that is read from it.
alignas(16) __shared__ Element step_of_zeroes[64];

struct Spread {
    u32 lane;
    // The lane's first term of the first span, for the row and the record of its column.
    const Element* first_term;

    // The block must pass a barrier before `add_slot`.
    INLINE Spread(u32 lane, u32 warp, const Element* staged, u32 pitch, u32 rows)
        : lane(lane), first_term(staged + min(lane / 4 % 2, rows - 1) * pitch + lane / 8 % SPAN * 64 + column_in_step(lane % 4, 0)) {
        if (warp == 0) step_of_zeroes[lane] = step_of_zeroes[32 + lane] = {};
    }

    // The tile that the lane's sums are part of.
    INLINE u32 tile() const { return lane % 4 / SPAN; }

    INLINE void add_slot(Sums (&sums)[1], const u8* slot, u32 span) const {
        const auto share_of = [&](u32 record) {
            Share share;
            take_step(share, slot + record / SPAN * SPAN_BYTES, record % SPAN, lane);
            return share;
        };
        Pack<Element, 16> input[1];
        const auto read_input = [&](const Element* from) {
            UNROLLED for (int run = 0; run < 16 / RUN; ++run) input[0].set(run, read_pack<RUN>(from + column_in_step(0, run * RUN)));
        };
        const Element* const terms = first_term + 64 * SPAN * span;

        Sums of_levels[GROUPS][1] = {};
        UNROLLED for (int record = 0; record < 4; ++record) {
            read_input(record == lane / 8 ? terms : step_of_zeroes);
            const Share share = share_of(record);
            UNROLLED for (int group = 0; group < GROUPS; ++group) add_levels(of_levels[group], share, group, input);
        }
        const Share own = share_of(lane % 4);
        if constexpr (HAS_MINIMA) read_input(terms);
        UNROLLED for (int group = 0; group < GROUPS; ++group) {
            Sums of_inputs[1] = {};
            if constexpr (HAS_MINIMA) add_inputs(of_inputs, group, input);
            add_scaled(sums, own, group, of_levels[group], of_inputs);
        }
    }
};
