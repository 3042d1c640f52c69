// The product of `product.cu`, whose words it uses, for dense weights on Hopper. A block's warps share
// rings that the copy engine fills, so the block reads the input once for all its tiles.
//
// The last two warps fetch the weights and the input, a *stage* of some steps at a time. The others
// multiply, and have one tile each, with that of the gate. Those *across* have different tiles, and those
// *along* take a stage's steps in turn. Either the two blocks of a cluster *split* the terms of one panel,
// or single blocks take the panels in turn.
//
// Given: Element, MOST_THREADS, BAND, BANDS, and what `epilogue.cuh` takes. The terms are whole steps.
#include "destination.cuh"
#include "rings.cuh"

// A *fragment* is a warp's sums for its tile and one band.
constexpr int FRAGMENT_BYTES = 32 * sizeof(Sums);

// Each address is what this lane names for `load_matrices`, at the start of the step.
INLINE void add_step(Sums (&sums)[BANDS][FACTORS], u32 of_weights, u32 to_gate, u32 of_input) {
    UNROLLED for (int half = 0; half < 2; ++half) {
        u32 inputs[BANDS][4];
        UNROLLED for (int band = 0; band < BANDS; ++band)
            load_matrices<false>(inputs[band], (of_input ^ 64 * half) + band * BAND_BYTES);
        UNROLLED for (int slice = 0; slice < 2; ++slice) {
            UNROLLED for (int factor = 0; factor < FACTORS; ++factor) {
                u32 own[4];
                load_matrices<false>(own, (of_weights ^ 32 * (2 * half + slice)) + factor * to_gate);
                const u32 weights[2][2] = {{own[0], own[1]}, {own[2], own[3]}};
                UNROLLED for (int band = 0; band < BANDS; ++band)
                    add_slice(sums[band][factor], weights, inputs[band][2 * slice], inputs[band][2 * slice + 1]);
            }
        }
    }
}

// Adds up `parts` of one fragment, which lie one after another.
INLINE void add_parts(Sums (&totals)[FACTORS], const uint4* first, u32 parts) {
    constexpr int AT_ONCE = 4;
    UNROLLED for (Sums& total : totals) total = {};
    NOT_UNROLLED for (u32 done = 0; done < parts * FACTORS; done += AT_ONCE) {
        UNROLLED for (int i = 0; i < AT_ONCE; ++i) {
            const Sums part = same_bits<Sums>(done + i < parts * FACTORS ? first[32 * (done + i)] : uint4{});
            UNROLLED for (int item = 0; item < 4; ++item) totals[i % FACTORS].of[item / 2][item % 2] += part.of[item / 2][item % 2];
        }
    }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2)
kernel(Output* output, const Bias* bias, const Residual* residual, const __grid_constant__ Epilogue epilogue,
       const __grid_constant__ TensorMap input, const __grid_constant__ TensorMap weights, const __grid_constant__ TensorMap gate,
       const __grid_constant__ Pipeline pipeline) {
    // The shuffle tells the compiler that all lanes have the same number.
    const u32 lane = threadIdx.x, warp = __shfl_sync(~0u, threadIdx.y, 0), warps = blockDim.y - 2;
    const u32 along = pipeline.along, across = pipeline.across, splits = pipeline.splits, split = pipeline.split();
    // Fragment `band * across + tile` is finished by the block `fragment % splits`, from a part of each warp along.
    const u32 own_fragments = (across * BANDS + splits - 1 - split) >> (splits - 1), parts = along * splits;

    // `pipeline.rs` adds up the same sizes.
    extern __shared__ uint4 shared[];
    const u32 base = shared_address(shared);
    const auto pointer = [&](u32 address) { return shared + (address - base) / 16; };
    const Barrier delivered{base};
    const Rings rings{pipeline, (base + 8 + 24 * pipeline.depth + BAND_BYTES - 1) / BAND_BYTES * BAND_BYTES, base + 8};

    if (warp == warps) {
        if (lane == 0) {
            weights.prefetch();
            if (IS_GATED) gate.prefetch();
            input.prefetch();
            delivered.start(1);
            if (splits > 1) delivered.announce(own_fragments * parts * FACTORS * FRAGMENT_BYTES);
        }
        if (lane < pipeline.depth) rings.filled(lane).start(1), rings.input_filled(lane).start(1), rings.emptied(lane).start(warps);
        publish_barriers();
    }
    __syncthreads();
    // No block sends before the other has started its barriers.
    if (splits > 1) arrive_in_cluster(), wait_for_cluster();
    if (lane == 0 && warp == warps) rings.fetch_weights(weights, gate);
    if (lane == 0 && warp > warps) rings.fetch_input(input);
    if (warp >= warps) return;

    const u32 tile = warp % across, part = warp / across;
    const u32 own_weights = (16 * tile + lane % 16) * LINE_BYTES + 16 * (lane / 16 ^ lane % 8);
    const u32 own_input = lane % 8 * LINE_BYTES + 16 * (lane / 8 ^ lane % 8);
    // Of the warps that multiply.
    const auto sync = [&] { asm volatile("bar.sync 1, %0;" ::"r"(32 * warps) : "memory"); };
    wait_for_earlier_kernels();

    Turn turn, input_turn;
    for (u32 panel = pipeline.first_panel(); panel < pipeline.panels; panel += pipeline.clusters()) {
        Destination destination;
        const auto find_destination = [&](u32 own) {
            const u32 fragment = own * splits + split, band = BANDS > 1 ? fragment / across : 0;
            const u32 feature = panel * pipeline.width() + 16 * (fragment - band * across) + lane / 4;
            if (own < own_fragments) destination.find(output, bias, residual, epilogue, 8 * band + lane % 4 * 2, feature);
        };
        find_destination(warp);

        Sums sums[BANDS][FACTORS] = {};
        NOT_UNROLLED for (u32 round = 0; round < pipeline.rounds; ++round) {
            rings.filled(turn.slot).wait(turn.parity);
            rings.input_filled(input_turn.slot).wait(input_turn.parity);
            const u32 of_weights = rings.weights(turn.slot) + own_weights;
            const u32 of_input = rings.input(input_turn.slot) + own_input;
            NOT_UNROLLED for (u32 step = part; step < pipeline.steps; step += along)
                add_step(sums, of_weights + step * pipeline.width() * LINE_BYTES, rings.factor_bytes(), of_input + step * BANDS * BAND_BYTES);
            __syncwarp();
            if (lane == 0) rings.emptied(turn.slot).arrive();
            turn.advance(pipeline.depth), input_turn.advance(pipeline.input_depth);
        }

        // The parts of the block's own fragments lie after the rings.
        const auto place = [&](u32 own, u32 part) { return rings.end() + (own * parts + part) * FACTORS * FRAGMENT_BYTES + 16 * lane; };
        if (parts > 1) {
            if (panel != pipeline.first_panel()) sync();
            UNROLLED for (int band = 0; band < BANDS; ++band) {
                const u32 fragment = band * across + tile, to = place(fragment >> (splits - 1), split * along + part);
                UNROLLED for (int factor = 0; factor < FACTORS; ++factor) {
                    const uint4 bits = same_bits<uint4>(sums[band][factor]);
                    if (splits > 1) delivered.send(fragment & 1, to + factor * FRAGMENT_BYTES, bits);
                    else *pointer(to + factor * FRAGMENT_BYTES) = bits;
                }
            }
            // Every warp waits, so no block ends while the other still sends to it.
            if (splits > 1) delivered.wait<true>(0);
            else sync();
        }
        // Sums of one part stay with their warp, which moves each band up to be the first.
        NOT_UNROLLED for (u32 own = warp; own < own_fragments; own += warps) {
            if (parts > 1) add_parts(sums[0], pointer(place(own, 0)), parts);
            destination.finish(epilogue, sums[0][0], sums[0][FACTORS - 1]);
            UNROLLED for (int i = FACTORS; i < BANDS * FACTORS; ++i) sums[i / FACTORS - 1][i % FACTORS] = sums[i / FACTORS][i % FACTORS];
            find_destination(own + warps);
        }
    }
}
