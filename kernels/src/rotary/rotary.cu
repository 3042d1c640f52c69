// Rotary embeddings. A thread takes one `Pairs`, so the output may be the input.
//
// Given: what rotation.cuh takes, Position, THREADS and IS_BACKWARD.
#include "rotation.cuh"

struct Problem {
    Strides output, input;
    u64 position_strides[2], batch, heads, length, width;
    // How many `Pairs` of a head are written.
    u64 shares;
};

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Element* output, const Element* input, const Position* positions, const Frequency* frequencies, Rotation rotation,
       Problem problem) {
    u64 batch = blockIdx.x * u64(THREADS) + threadIdx.x;
    Pairs pairs(take_axis(batch, problem.shares), rotation.pairs, rotation.is_interleaved);
    const u64 head = take_axis(batch, problem.heads), token = take_axis(batch, problem.length);
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (batch >= problem.batch) return;

    const Position position = positions[batch * problem.position_strides[0] + token * problem.position_strides[1]];
    pairs.load(input + problem.input.to(batch, head, token), problem.input.column, problem.width);
    if (pairs.first < rotation.pairs) {
        pairs.load_frequencies(frequencies, rotation);
        pairs.rotate(rotation, IS_BACKWARD ? -f32(position) : f32(position));
    }
    pairs.store(output + problem.output.to(batch, head, token), problem.output.column, problem.width);
}
