// How packed weights lie in memory. `format.rs` has the same sizes.
//
// A *tile* is 16 rows, and a *step* is 64 columns. A *record* holds one step of one tile, in the
// order in which a warp hands it to the tensor cores: lane `4 * quad + member` has 16 columns of rows
// `quad` and `quad + 8`. They make four *slices*, one for each instruction. A tile is its super-scales,
// if it has any, and then its records.
//
// A weight is `scale * (code - zero) - minimum`.
//
// Given: Scale, BITS, GROUPS (in a step), STEP_BYTES, HAS_ZEROS, HAS_MINIMA and HAS_SUPERS.
#pragma once
#include "packs.cuh"

// A lane's columns come in runs of this many neighbours, so that no slice spans two groups.
constexpr int RUN = GROUPS == 4 ? 4 : 8;
constexpr int REST_WORDS = BITS == 8 ? 4 : 2;
constexpr int SCALES_AT = 128 * BITS, OFFSETS_AT = SCALES_AT + 16 * GROUPS * sizeof(Scale);
constexpr int RECORD_BYTES = OFFSETS_AT + (HAS_ZEROS || HAS_MINIMA ? 32 : 0);
// For each step. Four steps share a record of super-scales.
constexpr int SUPER_BYTES = HAS_SUPERS ? 16 : 0;
static_assert(SUPER_BYTES + RECORD_BYTES == STEP_BYTES);

INLINE u64 tile_bytes(u32 steps) { return u64(steps) * STEP_BYTES; }
INLINE u32 record_at(u32 steps, u32 step) { return steps * SUPER_BYTES + step * RECORD_BYTES; }
INLINE u32 supers_at(u32 step) { return step / 4 * 4 * SUPER_BYTES; }

// Where in its step a lane has the `item`th of its 16 columns.
INLINE u32 column_in_step(u32 member, int item) { return item / RUN * 4 * RUN + member * RUN + item % RUN; }

// `factor * bytes[item]`, exactly. Extracting and converting the byte would take three instructions of
// the integer units, which limit a product. So one moves it into the float 2^15, and that is taken away.
template <class Byte, int LEN>
INLINE f32 times_byte(f16 factor, const Pack<Byte, LEN>& bytes, int item) {
    constexpr u32 BIAS = IS_SIGNED<Byte> ? 0x80 : 0;
    const u32 raised = __byte_perm(0x47000000, bytes.words[item / 4] ^ BIAS * 0x01010101, 0x3040 | item % 4 << 4);
    return fmaf(widen(factor), __uint_as_float(raised), widen(factor) * -f32(0x8000 + BIAS));
}

// A lane's part of a record. `lower` is 0 for row `quad`, and 1 for the row 8 below it.
struct Share {
    // Four bits of each code, or with 8 bits the first two slices. `rest` has what remains.
    Pack<u32, 4> codes;
    Pack<u32, REST_WORDS> rest;
    Pack<Scale, 2 * GROUPS> scales;
    // Zero points, or minima in units of their super-scale.
    Pack<u8, 4> offsets;
    // Of the scales, then of the minima.
    Pack<f16, 4> supers;

    INLINE void read(const u8* record, const u8* own_supers, u32 lane) {
        const u32 quad = lane / 4;
        codes = read_pack<4>(reinterpret_cast<const u32*>(record) + 4 * lane);
        if constexpr (BITS > 4) rest = read_pack<REST_WORDS>(reinterpret_cast<const u32*>(record + 512) + REST_WORDS * lane);
        scales = read_pack<2 * GROUPS>(reinterpret_cast<const Scale*>(record + SCALES_AT) + 2 * GROUPS * quad);
        if constexpr (HAS_ZEROS || HAS_MINIMA) offsets = read_pack<4>(record + OFFSETS_AT + 4 * quad);
        if constexpr (HAS_SUPERS) supers = read_pack<4>(reinterpret_cast<const f16*>(own_supers) + 4 * quad);
    }

    // The codes of items `2 * pair` and `2 * pair + 1`, in the low `BITS` of each half of a word.
    INLINE u32 two_codes(int pair, int lower) const {
        const int slice = pair / 2, place = pair % 2 * 2 + lower;
        if constexpr (BITS == 8) {
            return (pair < 4 ? codes.words[pair % 4] : rest.words[pair % 4]) >> 8 * lower;
        } else if constexpr (BITS == 6) {
            const int at = slice % 2 * 8 + 2 * place;
            const u32 high = at < 4 ? rest.words[slice / 2] << ((4 - at) & 31) : rest.words[slice / 2] >> ((at - 4) & 31);
            // The low four bits of each half from the first, and the others from the second.
            u32 both;
            asm("lop3.b32 %0, %1, %2, 0x000f000f, 0xe4;" : "=r"(both) : "r"(codes.words[slice] >> 4 * place), "r"(high));
            return both;
        } else {
            return codes.words[slice] >> 4 * place;
        }
    }

    INLINE u32 zero(int group, int lower) const {
        if constexpr (HAS_ZEROS) return offsets[2 * group + lower];
        else return HAS_MINIMA ? 0 : 1 << (BITS - 1);
    }

    INLINE f32 scale(int group, int lower) const {
        if constexpr (HAS_SUPERS) return times_byte(supers[lower], scales, 2 * group + lower);
        else return convert<f32>(scales[2 * group + lower]);
    }

    INLINE f32 minimum(int group, int lower) const {
        if constexpr (HAS_MINIMA) return times_byte(supers[2 + lower], offsets, 2 * group + lower);
        else return 0;
    }

    // `code - zero`. The code becomes the last places of 2^23, since a conversion is slower.
    INLINE f32 level(int item, int lower) const {
        const u32 code = two_codes(item / 2, lower) >> item % 2 * 16 & ((1 << BITS) - 1);
        return __uint_as_float(0x4b000000 | code) - __uint_as_float(0x4b000000 | zero(item * GROUPS / 16, lower));
    }

    INLINE f32 weight(int item, int lower) const {
        const int group = item * GROUPS / 16;
        const f32 scaled = scale(group, lower) * level(item, lower);
        return HAS_MINIMA ? scaled - minimum(group, lower) : scaled;
    }
};
