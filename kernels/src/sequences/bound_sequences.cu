// Makes any starts of packed sequences valid: within the tokens, and never decreasing. One warp does it.
//
// Given: Start, MOST_STRIDES.
#include "packs.cuh"

struct Strides {
    u64 of[MOST_STRIDES];
};

// Row `i` of `offsets` gets the starts times stride `i`. The rows are `pitch` apart.
extern "C" __global__ void __launch_bounds__(32)
kernel(i64* offsets, i32* lengths, const Start* starts, u64 start_stride, u64 sequences, u64 tokens, u64 longest, u64 pitch, u64 rows,
       Strides strides) {
    const auto clamped = [&](u64 number) -> u64 {
        const Start start = starts[minimum(number, sequences) * start_stride];
        return start > 0 ? minimum(u64(start), tokens) : 0;
    };
    u64 greatest = 0;
    for (u64 first = 0; first <= sequences; first += 32) {
        const u64 number = first + threadIdx.x, next = clamped(number + 1);
        u64 start = maximum(greatest, clamped(number));
        // A lane that has no such neighbour gets its own value back.
        UNROLLED for (int distance = 1; distance < 32; distance *= 2) start = maximum(start, __shfl_up_sync(~0u, start, distance));
        greatest = __shfl_sync(~0u, start, 31);
        if (number < sequences) lengths[number] = minimum(maximum(start, next) - start, longest);
        UNROLLED for (int row = 0; row < MOST_STRIDES; ++row)
            if (row < rows && number <= sequences) offsets[row * pitch + number] = start * strides.of[row];
    }
}
