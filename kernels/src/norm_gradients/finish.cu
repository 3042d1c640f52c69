// Adds up the partial sums of each column in a fixed order, and stores the totals. `blockIdx.y` picks
// one of up to three vectors, and the `blockDim.y` threads of a column share its partial sums.
//
// Given: THREADS, ACCUMULATES, and the vectors' types: First, Second and Third.
#include "dependent.cuh"

template <class T>
INLINE void put(T* to, f32 sum) { *to = convert<T>(ACCUMULATES ? widen(*to) + sum : sum); }

// `partials` is [parts, gridDim.y, len].
extern "C" __global__ void __launch_bounds__(THREADS)
kernel(First* first, u64 first_stride, Second* second, u64 second_stride, Third* third, u64 third_stride, const f32* partials,
       u32 parts, u64 len) {
    __shared__ f32 shares[THREADS];
    const u64 column = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    wait_for_earlier_kernels();
    let_next_kernel_start();
    f32 sum = 0;
    if (column < len) {
        _Pragma("unroll 4") for (u32 part = threadIdx.y; part < parts; part += blockDim.y)
            sum += partials[(u64(part) * gridDim.y + blockIdx.y) * len + column];
    }
    shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= len) return;
    for (u32 share = 1; share < blockDim.y; ++share) sum += shares[share * blockDim.x + threadIdx.x];
    if (blockIdx.y == 0) put(first + column * first_stride, sum);
    else if (blockIdx.y == 1) put(second + column * second_stride, sum);
    else put(third + column * third_stride, sum);
}
