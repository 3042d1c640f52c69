// Sets a generator's next draw aside, and counts it. One thread runs it. `draw.rs` names the words.
#include "philox.cuh"

extern "C" __global__ void kernel(u64* saved, u64* generator) {
    const u64 seed = generator[0], draw = generator[1]++;
    // No tensor is long enough to reach this counter.
    const uint4 bits = philox(~0ull, draw, seed);
    saved[0] = seed, saved[1] = draw;
    saved[2] = u64(bits.y) << 32 | bits.x;
    saved[3] = saved[4] = 0;
}
