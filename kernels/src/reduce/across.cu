// Reduces along a strided axis. A block's x runs over packs of `LEN` neighbouring results, and its
// y over `span` steps of the axis. Where that is not the whole axis, it leaves partials, which a
// second launch takes as its `Input`.
//
// Given: Partial, Input, Output, Index, THREADS, LEN, BATCH and two ranks.
#include "partials.cuh"
#include "walk.cuh"

template <class T>
INLINE Partial as_partial(T element, Index position) {
    if constexpr (SAME<T, Partial>) return element;
    else return Partial::of(widen(element), position);
}

// A row's first partial also covers its last few elements, so partials are in no order.
INLINE Partial join(Partial earlier, Partial later) { return SAME<Input, Partial> ? earlier.merge(later) : earlier.then(later); }

extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Output* output, Partial* partials, const Input* input, Walk output_columns, Walk input_columns, u64 columns,
       u64 len, u64 stride, u64 span, u32 splits, f32 divisor) {
    const u32 groups = gridDim.x / splits, split = blockIdx.x / groups, width = blockDim.x * LEN;
    const Index first_column = blockIdx.x % groups * Index(width), column = first_column + threadIdx.x * LEN;

    Partial own[LEN];
    UNROLLED for (Partial& partial : own) partial = Partial::none();
    if (column < Index(columns)) {
        const Input* top = input + offset<INPUT_RANK>(input_columns, column);
        const Index start = split * Index(span), end = min(start + Index(span), Index(len)), apart = blockDim.y;
        Index step = start + threadIdx.y;
        const auto take_steps = [&](auto is_inside) {
            Pack<Input, LEN> batch[BATCH];
            UNROLLED for (int slot = 0; slot < BATCH; ++slot)
                if (is_inside(slot)) batch[slot] = load<LEN, LEN>(top + (step + slot * apart) * Index(stride));
            // A batch is summed first, so that a long sum rounds less often at its full size.
            constexpr bool ROUNDS = SAME<Partial, Sum> || SAME<Partial, Mean>;
            Partial so_far[LEN];
            UNROLLED for (int lane = 0; lane < LEN; ++lane) so_far[lane] = ROUNDS ? Partial::none() : own[lane];
            UNROLLED for (int slot = 0; slot < BATCH; ++slot) {
                if (!is_inside(slot)) break;
                UNROLLED for (int lane = 0; lane < LEN; ++lane)
                    so_far[lane] = join(so_far[lane], as_partial(batch[slot][lane], step + slot * apart));
            }
            UNROLLED for (int lane = 0; lane < LEN; ++lane) own[lane] = ROUNDS ? join(own[lane], so_far[lane]) : so_far[lane];
        };
        for (; step + (BATCH - 1) * apart < end; step += BATCH * apart) take_steps([](int) { return true; });
        if (step < end) take_steps([&](int slot) { return step + slot * apart < end; });
    }

    __shared__ __align__(16) Partial all[THREADS * LEN];
    const u32 thread = threadIdx.y * blockDim.x + threadIdx.x;
    UNROLLED for (int lane = 0; lane < LEN; ++lane) all[thread * LEN + lane] = own[lane];
    __syncthreads();
    for (u32 half = THREADS * LEN / 2; half >= width; half /= 2) {
        for (u32 i = thread; i < half; i += THREADS) all[i] = all[i].merge(all[i + half]);
        __syncthreads();
    }
    for (u32 i = thread; i < width && first_column + i < Index(columns); i += THREADS) {
        if (splits > 1) partials[split * columns + first_column + i] = all[i];
        else output[offset<OUTPUT_RANK>(output_columns, first_column + i)] = convert<Output>(all[i].result(divisor));
    }
}
