// One block finishes the gradients' norm, decides whether the step is taken, and counts it.
//
// Given: THREADS.
#include "block_sum.cuh"
#include "factors.cuh"

struct Settings {
    f64 kept[2], added[2], epsilon, gradient_scale;
    // Infinite for no clipping.
    f64 most_norm;
};

// `norm` and `loss_scale` may be null.
extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Factors* factors, u64* steps, f32* norm, const f32* rate, const f32* loss_scale, const f64* sums, u64 count,
       Settings settings, bool skips) {
    f64 own = 0;
#pragma unroll 8
    for (u64 chunk = threadIdx.x; chunk < count; chunk += THREADS) own += sums[chunk];
    const f64 squares = block_sum(own);
    if (threadIdx.x != 0) return;

    f64 scale = loss_scale ? settings.gradient_scale / *loss_scale : settings.gradient_scale;
    const f64 length = sqrt(squares) * fabs(scale);
    const bool is_finite = isfinite(length), is_skipped = skips && !is_finite;
    if (norm) *norm = is_finite ? fmin(length, 0x1.fffffep127) : length;
    // The small term is PyTorch's.
    const f64 share = settings.most_norm / (length + 1e-6);
    if (isfinite(settings.most_norm) && !(share >= 1)) scale *= share;
    const f64 first_scale = fabs(scale) < 0x1p-64 ? 0x1p-64 : 1;

    const u64 step = *steps + 1;
    if (!is_skipped) *steps = step;
    const auto correction = [&](int moment) { return 1 - pow(settings.kept[moment], f64(step)); };
    *factors = {
        {f32(first_scale), f32(scale / first_scale)},
        *rate,
        {f32(settings.kept[0]), f32(settings.kept[1])},
        {f32(settings.added[0]), f32(settings.added[1])},
        {f32(1 / correction(0)), f32(1 / sqrt(correction(1)))},
        f32(settings.epsilon),
        step == 1,
        is_skipped,
    };
}
