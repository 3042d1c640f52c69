// A few rows times the transpose of a large matrix of weights, each of which is read once.
//
// A *feature* is a row of the weights and a column of the output. A *tile* is 16 features, and a *step*
// is 64 terms of the sums. A warp takes `TILES` tiles, of which the second half are the gate's if there is
// one, and `BANDS * BAND` rows. It fetches them a *span* of `SPAN` steps at a time, into a ring of its own
// in shared memory.
//
// The warps along y take the spans of the same tiles in turn, and add up their sums at the end. Those
// along z have the next tiles. All the block's tiles make a *panel*, and the blocks take panels in turn.
//
// An input of up to `STAGED` rows is first copied to shared memory. With 0 it is read where it lies.
//
// Given: those, Element, Gain, Bias, Residual, Output, MOST_THREADS, HAS_NORM, IS_GATED, `activate`, the
// header of the weights' kind, and the macro IS_SPREAD, which says whether that is `spread.cuh`.
#include "epilogue.cuh"
#include "staging.cuh"

constexpr int ROWS = STAGED ? STAGED : BANDS * BAND, OWN_TILES = IS_GATED ? TILES / 2 : TILES;
constexpr int SPAN_TERMS = 64 * SPAN, SLOT_BYTES = TILES * SPAN_BYTES;

// `launch.rs` fills it.
struct Sizes {
    u64 input_stride, weight_strides[2];
    alignas(8) u32 terms, panels;
    // How many spans a warp has in each panel, and how many slots its ring has.
    alignas(8) u32 rounds, depth;
    // How many slots it fills before it waits for the kernel ahead, and how many of those at a time.
    alignas(8) u32 early_slots, early_pace;
    // After how many of its spans in all the next kernel may start.
    alignas(8) u32 handover;
    alignas(8) f32 epsilon;
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
kernel(Output* output, const Bias* bias, const Residual* residual, Epilogue epilogue, const Element* input, const Gain* gains,
       const u8* weights, const u8* gate, Sizes sizes) {
    // A shuffle tells the compiler that a warp agrees on a number, which shortens the loop. That pays only with few rows.
    const auto agreed = [](u32 number) { return STAGED ? __shfl_sync(~0u, number, 0) : number; };
    const u32 warp_y = agreed(threadIdx.y), warp_z = agreed(threadIdx.z);
    const u32 lane = threadIdx.x, warp = warp_z * blockDim.y + warp_y, warps = blockDim.y * blockDim.z;
    const Team team{32 * warp + lane, 32 * warps};
    const u32 first_row = blockIdx.y * ROWS, rows = min(epilogue.rows - first_row, ROWS), terms = sizes.terms;
    const u32 padded_terms = (terms + SPAN_TERMS - 1) / SPAN_TERMS * SPAN_TERMS, width = 16 * OWN_TILES * blockDim.z;
    if (sizes.handover == 0) let_next_kernel_start();

    // `schedule.rs` adds up the same sizes. The paddings keep the lanes of a warp on different banks.
    extern __shared__ uint4 shared[];
    const u32 sums_pitch = 16 * TILES * blockDim.z + 4, staged_pitch = padded_terms + 4 * RUN;
    u8* const ring = reinterpret_cast<u8*>(shared) + warp * (sizes.depth * SLOT_BYTES);
    f32* const partial_sums = reinterpret_cast<f32*>(shared + warps * (sizes.depth * SLOT_BYTES / 16));
    Element* const staged = reinterpret_cast<Element*>(partial_sums + blockDim.y * ROWS * sums_pitch);
#if IS_SPREAD
    const Spread spread(lane, warp, staged, staged_pitch, rows);
#endif

    // The fetches run a whole ring ahead of the sums, into the next panels too.
    u32 fetched_panel = blockIdx.x, fetched_round = 0;
    const auto fetch = [&](u32 slot) {
        const u32 span = fetched_round * blockDim.y + warp_y, first_tile = (fetched_panel * blockDim.z + warp_z) * OWN_TILES;
        if (fetched_panel < sizes.panels && span * SPAN_TERMS < terms) {
            UNROLLED for (int tile = 0; tile < TILES; ++tile) {
                const Matrix matrix{tile < OWN_TILES ? weights : gate, sizes.weight_strides[tile / OWN_TILES], epilogue.features, terms};
                matrix.fetch_span(ring + slot * SLOT_BYTES + tile * SPAN_BYTES, first_tile + tile % OWN_TILES, span, lane);
            }
        }
        close_group();
        if (++fetched_round == sizes.rounds) fetched_round = 0, fetched_panel += gridDim.x;
    };

    // A panel's results are dealt out over the threads, which divide once, while they have time.
    const u32 own_row = team.member / width, own_column = team.member % width;
    const u32 row_step = team.size / width, column_step = team.size % width;
    if (HAS_NORM && blockIdx.x == 0) prefetch_gains(gains, terms, team);
    NOT_UNROLLED for (u32 slot = 0; slot < sizes.early_slots; ++slot) {
        // Too many loads at once would hold up the last stores of the kernel ahead.
        wait_for_groups(sizes.early_pace - 1);
        fetch(slot);
    }
    wait_for_earlier_kernels();
    const auto fill_ring = [&] { NOT_UNROLLED for (u32 slot = sizes.early_slots; slot < sizes.depth; ++slot) fetch(slot); };

    // A lane's terms of one step. Rows past the last are read as the last, and their sums are dropped.
    input += first_row * sizes.input_stride;
    const auto read_step = [&](Pack<Element, 16> (&to)[BANDS], u32 step) {
        UNROLLED for (int band = 0; band < BANDS; ++band) {
            const u32 row = min(band * BAND + lane / 4 % BAND, rows - 1);
            UNROLLED for (int run = 0; run < 16 / RUN; ++run) {
                const u32 column = 64 * step + column_in_step(lane % 4, run * RUN);
                Pack<Element, RUN> found = {};
                if constexpr (STAGED) found = read_pack<RUN>(staged + row * staged_pitch + column);
                else if (column < terms) found = load_fresh<RUN>(input + row * sizes.input_stride + column);
                to[band].set(run, found);
            }
        }
    };
    Pack<Element, 16> inputs[SPAN][BANDS];
    const auto read_span = [&](u32 span) { UNROLLED for (int step = 0; step < SPAN; ++step) read_step(inputs[step], SPAN * span + step); };
    if constexpr (STAGED) {
        stage<ROWS>(staged, staged_pitch, input, sizes.input_stride, rows, terms, padded_terms, gains, sizes.epsilon, team, fill_ring);
        __syncthreads();
    } else {
        read_span(warp_y);
        fill_ring();
    }

    u32 slot = 0, spans_done = 0;
    for (u32 panel = blockIdx.x; panel < sizes.panels; panel += gridDim.x) {
        const auto addends = [&](u32 row, u32 feature) {
            struct { Pack<Bias, 1> bias; Pack<Residual, 1> residual; } found = {};
            if (row < rows && feature < epilogue.features) {
                if (bias) found.bias = load_fresh<1>(bias + feature * epilogue.bias_stride);
                if (residual) found.residual = load_fresh<1>(residual + offset_of(epilogue.residual_strides, first_row + row, feature));
            }
            return found;
        };
        // Most threads have one result at most, so what is added to the first is loaded now.
        auto added = addends(own_row, panel * width + own_column);

        Sums sums[TILES][BANDS] = {};
        NOT_UNROLLED for (u32 round = 0, span = warp_y; round < sizes.rounds; ++round, span += blockDim.y) {
            wait_for_groups(sizes.depth - 1);
            __syncwarp();
            if (++spans_done == sizes.handover) let_next_kernel_start();
            if (span * SPAN_TERMS < terms) {
#if IS_SPREAD
                spread.add_slot(sums[0], ring + slot * SLOT_BYTES, span);
#else
                if constexpr (STAGED) read_span(span);
                UNROLLED for (int step = 0; step < SPAN; ++step) {
                    Share shares[TILES];
                    UNROLLED for (int tile = 0; tile < TILES; ++tile) take_step(shares[tile], ring + slot * SLOT_BYTES + tile * SPAN_BYTES, step, lane);
                    add_step(sums, shares, inputs[step]);
                }
#endif
            }
            __syncwarp();
            if constexpr (!STAGED) read_span(round + 1 < sizes.rounds ? span + blockDim.y : warp_y);
            fetch(slot);
            slot = slot + 1 == sizes.depth ? 0 : slot + 1;
        }

        if (panel != blockIdx.x) __syncthreads();
        UNROLLED for (int tile = 0; tile < TILES; ++tile) {
            const u32 column = tile / OWN_TILES * width + 16 * (warp_z * OWN_TILES + tile % OWN_TILES) + lane / 4;
            UNROLLED for (int band = 0; band < BANDS; ++band) {
                UNROLLED for (int i = 0; i < 2 * (BAND / 8 + 1); ++i) {
                    f32 sum = sums[tile][band].of[i % 2][i / 2];
#if IS_SPREAD
                    sum = tile == spread.tile() ? sums[0][0].of[i % 2][i / 2] : 0;
#endif
                    if constexpr (BAND == 1 || IS_SPREAD) {
                        sum += __shfl_xor_sync(~0u, sum, 1);
                        sum += __shfl_xor_sync(~0u, sum, 2);
                    }
                    const u32 in_band = lane % 4 * 2 + i / 2, row = band * BAND + in_band;
                    if (in_band < BAND && row < rows) partial_sums[(warp_y * ROWS + row) * sums_pitch + column + i % 2 * 8] = sum;
                }
            }
        }
        __syncthreads();

        const auto finish = [&](u32 row, u32 column) {
            const u32 feature = panel * width + column;
            if (feature >= epilogue.features) return;
            f32 sum = 0, of_gate = 0;
            _Pragma("unroll 4") for (u32 from = 0; from < blockDim.y; ++from) {
                const f32* const part = partial_sums + (from * ROWS + row) * sums_pitch + column;
                sum += part[0];
                if constexpr (IS_GATED) of_gate += part[width];
            }
            output[offset_of(epilogue.output_strides, first_row + row, feature)] = epilogue.result(sum, of_gate, added.bias, added.residual);
        };
        NOT_UNROLLED for (u32 row = own_row, column = own_column; row < rows;) {
            const u32 carry = column + column_step >= width;
            const u32 next_row = row + row_step + carry, next_column = column + column_step - carry * width;
            const auto next_added = addends(next_row, panel * width + next_column);
            finish(row, column);
            row = next_row, column = next_column, added = next_added;
        }
    }
}
