// Adds up the *runs* of equal keys in a sorted list of slices, and adds each run's sum to the target's slice
// that its key names.
//
// A thread walks a *span* of slices, in one pack of their columns. A run that lies within the span goes to
// the target. One that crosses an end of it leaves a partial sum there, so each span leaves two slices for
// the next launch, which takes them as its own list. So one thread writes an element of the target, once.
//
// Given: Source, Target, Sum, Key, THREADS, LEN, three ranks, and HAS_POSITIONS, without which the slices
// lie in the order of their keys. A key of `line_len` names nothing.
#include "packs.cuh"
#include "walk.cuh"

// The slices whose loads are in flight together.
constexpr int BATCH = sizeof(Source) * LEN <= 16 ? 8 : 4;

struct Sizes {
    u64 slices, span_len, spans, packs, line_len, line_stride;
    // Whether neighbouring threads differ in their spans, and not in their columns.
    u64 spans_are_fastest;
};

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Target* target, Sum* partials, Key* partial_keys, const Source* source, const Key* keys, const u32* positions,
       Walk to_target, Walk to_column, Walk to_slice, Sizes sizes, Sum alpha) {
    const u64 thread = blockIdx.x * u64(THREADS) + threadIdx.x;
    if (thread >= sizes.spans * sizes.packs) return;
    const u64 fastest = sizes.spans_are_fastest ? sizes.spans : sizes.packs, slow = thread / fastest, fast = thread - slow * fastest;
    const u64 span = sizes.spans_are_fastest ? fast : slow, column = (sizes.spans_are_fastest ? slow : fast) * LEN;
    const u64 first = span * sizes.span_len;
    // The keys that matter include the next span's first.
    const u32 span_len = sizes.span_len, known = min(sizes.slices - first, sizes.span_len + 1);
    target += offset<TARGET_RANK>(to_target, column);
    source += offset<COLUMN_RANK>(to_column, column);
    keys += first;

    const Key none = sizes.line_len;
    const auto key_at = [&](u32 at) { return at < known ? __ldg(keys + at) : none; };
    // The keys of the runs that cross the span's start and its end, or none.
    const Key entering = first > 0 && __ldg(keys - 1) == key_at(0) ? key_at(0) : none;
    const Key leaving = key_at(span_len - 1) == key_at(span_len) ? key_at(span_len) : none;

    Sum sums[LEN] = {};
    const auto leave_partial = [&](int end) {
        store<LEN>(partials + (2 * span + end) * sizes.packs * LEN + column, pack_of<Sum, LEN>([&](int item) { return sums[item]; }));
    };
    // A run that covers the whole span leaves its sum at the end, and zeroes here.
    if (entering != none && entering == leaving) leave_partial(0);

#pragma unroll 1
    for (u32 start = 0; start < min(known, span_len); start += BATCH) {
        Key named[BATCH + 1];
        Pack<Source, LEN> terms[BATCH];
        Pack<Target, LEN> old[BATCH];
        u64 slices[BATCH];
        UNROLLED for (int i = 0; i <= BATCH; ++i) named[i] = key_at(start + i);
        UNROLLED for (int i = 0; i < BATCH; ++i) {
            slices[i] = first + start + i;
            if (HAS_POSITIONS && start + i < known) slices[i] = __ldg(positions + slices[i]);
        }
        UNROLLED for (int i = 0; i < BATCH; ++i) {
            if (named[i] != none) terms[i] = load<LEN, LEN>(source + offset<SLICE_RANK>(to_slice, slices[i]));
            if (named[i] != none && named[i] != named[i + 1] && named[i] != entering)
                old[i] = load<LEN, LEN, true>(target + named[i] * sizes.line_stride);
        }
        UNROLLED for (int i = 0; i < BATCH; ++i) {
            if (named[i] == none) continue;
            UNROLLED for (int item = 0; item < LEN; ++item) sums[item] += convert<Sum>(terms[i][item]);
            if (named[i] == named[i + 1]) continue;
            if (named[i] == entering) {
                leave_partial(0);
            } else {
                const auto added = [&](int item) { return convert<Sum>(old[i][item]) + alpha * sums[item]; };
                store<LEN>(target + named[i] * sizes.line_stride, pack_of<Target, LEN>(added));
            }
            UNROLLED for (int item = 0; item < LEN; ++item) sums[item] = 0;
        }
    }

    if (leaving != none) leave_partial(1);
    if (column == 0 && sizes.spans > 1) partial_keys[2 * span] = entering, partial_keys[2 * span + 1] = leaving;
}
