// Running sums of dense lines, in one pass. A team of threads takes a *tile* of a line, and each of its
// warps, or the part of a warp that it is, takes a stretch of the tile.
//
// Given: Input, Output, Sum, Result, RANK, THREADS, TEAM, PACKS, STAGED, LEN, CHAINS, and the BLOCKS for each
// multiprocessor. With CHAINS a line has several tiles, and a team is a block. Of a thread's packs, the first
// `STAGED` wait in shared memory, and have 16 bytes. The two tensors' lines start at the same place in a pack
// of `LEN`, and a line's first tile starts with that pack.
#include "earlier.cuh"
#include "walk.cuh"

constexpr int LANES = TEAM < 32 ? TEAM : 32, WARPS = TEAM / LANES, TILE = TEAM * PACKS * LEN;

using Terms = Pack<Input, LEN>;

// Each thread reads only what it wrote.
INLINE Terms& staged(int slot) {
    extern __shared__ uint4 room[];
    return *reinterpret_cast<Terms*>(room + slot * THREADS + threadIdx.x);
}

// It arrives by `finish_staging`.
INLINE void stage(int slot, const Input* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(&staged(slot)))), "l"(from) : "memory");
#else
    staged(slot) = load<LEN, LEN>(from);
#endif
}

INLINE void finish_staging() {
#if __CUDA_ARCH__ >= 800
    if constexpr (STAGED > 0) asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
kernel(Output* output, const Input* input, u64* board, Walk to_output, Walk to_input, u64 lines, u64 len, u32 tiles,
       u64 words_per_line) {
    u64 line = blockIdx.x * u64(THREADS / TEAM) + threadIdx.x / TEAM;
    u32 tile = 0;
    if constexpr (CHAINS) {
        // A block nearly always gets the tile of its own number, which can be on its way meanwhile.
        constexpr int STEP = 128 / sizeof(Input);
        const Input* likely = input + offset<RANK>(to_input, u64(blockIdx.x / tiles));
        UNROLLED for (int at = 0; at < TILE; at += THREADS * STEP) {
            const u64 place = u64(blockIdx.x % tiles) * TILE + (at + threadIdx.x * STEP);
            if (at + threadIdx.x * STEP < TILE && place < len) asm volatile("prefetch.global.L2 [%0];" ::"l"(likely + place));
        }
        // Tiles are handed out as blocks start, so a block waits only for those that are running or done.
        __shared__ u32 ticket;
        if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<u32*>(board), 1);
        __syncthreads();
        line = ticket / tiles, tile = ticket % tiles;
    }
    // The tile's elements from `first` up to `end` exist.
    int first = 0, end = 0;
    if (line < lines) {
        output += offset<RANK>(to_output, line), input += offset<RANK>(to_input, line);
        const u32 skew = reinterpret_cast<u64>(output) / sizeof(Output) % LEN;
        const i64 start = i64(tile) * TILE - skew;
        first = tile == 0 ? skew : 0, end = max(min(i64(len) - start, i64(TILE)), 0ll);
        output += start, input += start;
    }
    const u32 lane = threadIdx.x % LANES, warp = threadIdx.x % TEAM / LANES;
    // From here on, places count from the thread's first element, and so are constants.
    const int own = (warp * PACKS * LANES + lane) * LEN;
    output += own, input += own, first -= own, end -= own;
    const auto exist = [=](int at, int count) { return (at >= LEN || at >= first) && at + count <= end; };

    Terms held[PACKS];
    UNROLLED for (int slot = 0; slot < PACKS; ++slot) {
        const int at = slot * LANES * LEN;
        if (!exist(at, LEN)) {
            UNROLLED for (int i = 0; i < LEN; ++i) held[slot].set(i, exist(at + i, 1) ? input[at + i] : Input{});
            if (slot < STAGED) staged(slot) = held[slot];
        } else if (slot < STAGED) {
            stage(slot, input + at);
        } else {
            held[slot] = load<LEN, LEN>(input + at);
        }
    }
    finish_staging();
    const auto terms_of = [&](int slot) { return slot < STAGED ? staged(slot) : held[slot]; };

    Sum before_pack[PACKS], of_warp = 0;
    UNROLLED for (int slot = 0; slot < PACKS; ++slot) {
        const Terms terms = terms_of(slot);
        Sum sum = convert<Sum>(terms[0]);
        UNROLLED for (int i = 1; i < LEN; ++i) sum += convert<Sum>(terms[i]);
        UNROLLED for (int step = 1; step < LANES; step *= 2) {
            const Sum earlier = __shfl_up_sync(~0u, sum, step, LANES);
            if (lane >= step) sum += earlier;
        }
        // Not by subtraction, which an infinity would spoil.
        const Sum earlier = __shfl_up_sync(~0u, sum, 1, LANES);
        before_pack[slot] = lane > 0 ? of_warp + earlier : of_warp;
        of_warp += __shfl_sync(~0u, sum, LANES - 1, LANES);
    }

    Sum before_warp = 0;
    if constexpr (WARPS > 1) {
        __shared__ Sum of_warps[THREADS / TEAM][WARPS];
        if (lane == 0) of_warps[threadIdx.x / TEAM][warp] = of_warp;
        __syncthreads();
        Sum of_tile = 0;
        UNROLLED for (int each = 0; each < WARPS; ++each) {
            if (each == warp) before_warp = of_tile;
            of_tile += of_warps[threadIdx.x / TEAM][each];
        }
        if constexpr (CHAINS) before_warp += sum_of_earlier(board + 1 + line * words_per_line, tiles, tile, of_tile);
    }

    UNROLLED for (int slot = 0; slot < PACKS; ++slot) {
        Terms terms = terms_of(slot);
        // A zero that the compiler cannot see, or it would keep each term in its wider type since the loop above.
        if constexpr (sizeof(Input) < sizeof(Sum))
            UNROLLED for (u32& word : terms.words) word ^= u32(i64(len) >> 63);
        Sum sums[LEN], sum = before_pack[slot];
        UNROLLED for (int i = 0; i < LEN; ++i) sums[i] = before_warp + (sum += convert<Sum>(terms[i]));
        const auto pack = pack_of<Output, LEN>([&](int i) { return Result(sums[i]); });
        const int at = slot * LANES * LEN;
        if (exist(at, LEN)) store<LEN>(output + at, pack);
        else UNROLLED for (int i = 0; i < LEN; ++i) if (exist(at + i, 1)) output[at + i] = pack[i];
    }
}
