// Running sums of lines that lie side by side in memory. The threads along x have a line each, and
// those along y take its batches in turn.
//
// Given: Input, Output, Sum, Result, Carry, RANK, THREADS and BATCH. Floats are carried from turn to turn as f64.
#include "packs.cuh"
#include "walk.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
kernel(Output* output, const Input* input, Walk to_output, Walk to_input, u64 lines, u64 len, u64 output_stride,
       u64 input_stride) {
    // Turns alternate between the two, and so need only one barrier.
    __shared__ Sum of_batches[2][THREADS];
    const u64 line = blockIdx.x * u64(blockDim.x) + threadIdx.x;
    if (line < lines) output += offset<RANK>(to_output, line), input += offset<RANK>(to_input, line);
    Carry carry = 0;
    u32 side = 0;
    for (u64 done = 0; done < len; done += blockDim.y * BATCH, side ^= 1) {
        const u64 first = done + threadIdx.y * BATCH;
        const u32 count = line < lines && first < len ? min(len - first, u64(BATCH)) : 0;
        Pack<Input, 1> terms[BATCH] = {};
        const Input* from = input + first * input_stride;
        UNROLLED for (int i = 0; i < BATCH; ++i, from += input_stride)
            if (i < count) terms[i] = load<1, 1>(from);
        Sum sums[BATCH], of_turn = 0, before = carry;
        UNROLLED for (int i = 0; i < BATCH; ++i) sums[i] = of_turn += convert<Sum>(terms[i][0]);
        if (blockDim.y > 1) {
            of_batches[side][threadIdx.y * blockDim.x + threadIdx.x] = of_turn;
            __syncthreads();
            Sum earlier = of_turn = 0;
            for (u32 each = 0; each < blockDim.y; ++each) {
                if (each == threadIdx.y) earlier = of_turn;
                of_turn += of_batches[side][each * blockDim.x + threadIdx.x];
            }
            before += earlier;
        }
        Output* to = output + first * output_stride;
        UNROLLED for (int i = 0; i < BATCH; ++i, to += output_stride)
            if (i < count) *to = convert<Output>(Result(before + sums[i]));
        carry += of_turn;
    }
}
