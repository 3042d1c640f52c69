// Takes a matrix of gradients back through an activation, in place, and sums each column over each
// block's rows. A block's x runs over packs of a row, and its y over rows.
//
// Given: Element, FUNCTION, LEN, ACROSS and DOWN (a block's sides), BATCH, ROWS (of a block).
#include "quick.cuh"

extern "C" __global__ void __launch_bounds__(ACROSS * DOWN)
kernel(Element* gradient, const Element* pre_activation, f32* partial_sums, u64 gradient_stride, u64 pre_activation_stride, u64 rows,
       u64 columns) {
    constexpr int WIDTH = ACROSS * LEN;
    const u32 strips = (columns + WIDTH - 1) / WIDTH;
    const u64 band = blockIdx.x / strips, first_column = blockIdx.x % strips * u64(WIDTH), column = first_column + threadIdx.x * LEN;
    const u64 end = minimum(rows, (band + 1) * ROWS);

    f32 sums[LEN] = {};
    for (u64 first = band * ROWS + threadIdx.y; first < end && column < columns; first += BATCH * DOWN) {
        Pack<Element, LEN> inputs[BATCH], upstream[BATCH];
        UNROLLED for (int slot = 0; slot < BATCH; ++slot) {
            const u64 row = first + slot * DOWN;
            if (row >= end) break;
            inputs[slot] = load<LEN, LEN>(pre_activation + row * pre_activation_stride + column);
            upstream[slot] = load<LEN, LEN, true>(gradient + row * gradient_stride + column);
        }
        UNROLLED for (int slot = 0; slot < BATCH; ++slot) {
            const u64 row = first + slot * DOWN;
            if (row >= end) break;
            f32 results[LEN];
            UNROLLED for (int item = 0; item < LEN; ++item)
                sums[item] += results[item] = FUNCTION(widen(inputs[slot][item]), widen(upstream[slot][item]));
            store<LEN>(gradient + row * gradient_stride + column, pack_of<Element, LEN>([&](int item) { return results[item]; }));
        }
    }

    __shared__ __align__(16) f32 all[DOWN][WIDTH];
    UNROLLED for (int item = 0; item < LEN; ++item) all[threadIdx.y][threadIdx.x * LEN + item] = sums[item];
    __syncthreads();
    for (u32 own = threadIdx.y * ACROSS + threadIdx.x; own < WIDTH && first_column + own < columns; own += ACROSS * DOWN) {
        f32 sum = 0;
        UNROLLED for (int y = 0; y < DOWN; ++y) sum += all[y][own];
        partial_sums[band * columns + first_column + own] = sum;
    }
}
