// Reduces rows whose elements are neighbours. A team, of `LANES` lanes or else a block, takes
// `span` packs of a row. Where that is not the whole row, it leaves a partial for `across.cu`.
//
// Given: Partial, Input, Output, Index, THREADS, LEN, GRAIN, EDGES, LANES, BATCH and two ranks.
#include "partials.cuh"
#include "walk.cuh"

constexpr int TEAM = LANES ? LANES : THREADS;

template <int WIDTH>
INLINE Partial merge_lanes(Partial own) {
    UNROLLED for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        auto bits = same_bits<Pack<Partial, 1>>(own);
        UNROLLED for (u32& word : bits.words) word = __shfl_xor_sync(~0u, word, distance);
        own = own.merge(same_bits<Partial>(bits));
    }
    return own;
}

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Output* output, Partial* partials, const Input* input, Walk output_rows, Walk input_rows, u64 rows, u64 len,
       u64, u64 span, u32 splits, f32 divisor) {
    const u32 split = LANES ? 0 : blockIdx.x % splits, member = threadIdx.x % TEAM;
    const Index number = LANES ? blockIdx.x * Index(THREADS / TEAM) + threadIdx.x / TEAM : blockIdx.x / splits;
    // A team past the last row has an empty one, because its lanes must join their warp's shuffles.
    const bool idle = number >= Index(rows);
    const Input* row = input + offset<INPUT_RANK>(input_rows, idle ? 0 : number);
    const Cut<Index, LEN, GRAIN> cut(row, idle ? 0 : len);

    Pack<Input, 1> edges[EDGES + 1];
    const auto each_edge = [&](auto visit) {
        UNROLLED for (int slot = 0; slot < EDGES; ++slot)
            if (split == 0 && member + slot * TEAM < cut.edges) visit(edges[slot], cut.edge(member + slot * TEAM));
    };
    each_edge([&](Pack<Input, 1>& edge, Index at) { edge = load<1, 1>(row + at); });

    Partial own = Partial::none();
    const Index start = split * Index(span), end = min(start + Index(span), cut.packs);
    for (Index first = start + member; first < end; first += BATCH * TEAM) {
        Pack<Input, LEN> batch[BATCH];
        const Input* from = row + cut.pack(first);
        UNROLLED for (int slot = 0; slot < BATCH; ++slot)
            if (first + slot * TEAM < end) batch[slot] = load<LEN, LEN>(from + slot * TEAM * LEN);
        UNROLLED for (int slot = 0; slot < BATCH; ++slot) {
            if (first + slot * TEAM >= end) break;
            Partial of_pack = Partial::of(widen(batch[slot][0]), 0);
            UNROLLED for (int lane = 1; lane < LEN; ++lane) of_pack = of_pack.then(Partial::of(widen(batch[slot][lane]), lane));
            own = own.then(of_pack.moved(cut.pack(first + slot * TEAM)));
        }
    }
    each_edge([&](Pack<Input, 1>& edge, Index at) { own = own.merge(Partial::of(widen(edge[0]), at)); });

    own = merge_lanes<LANES ? LANES : 32>(own);
    if constexpr (LANES == 0) {
        constexpr int WARPS = THREADS / 32;
        __shared__ Partial of_warps[WARPS];
        if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
        __syncthreads();
        if (threadIdx.x < 32) own = merge_lanes<WARPS>(of_warps[threadIdx.x % WARPS]);
    }
    if (member > 0 || idle) return;
    if (splits > 1) partials[split * rows + number] = own;
    else output[offset<OUTPUT_RANK>(output_rows, number)] = convert<Output>(own.result(divisor));
}
