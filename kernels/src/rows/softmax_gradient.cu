// The gradient of a softmax, or of its logarithm, from the output and the output's gradient.
//
// Given: what passes.cuh takes, and IS_LOG.
#include "passes.cuh"

template <int N>
struct Terms {
    Pack<Output, N> output;
    Pack<Upstream, N> upstream;

    INLINE Terms kept() const { return *this; }
};

// Of the output's gradient, which for the softmax itself is weighted by the output.
struct Total {
    f32 sum;

    static INLINE Total none() { return {0}; }

    template <int N>
    INLINE void absorb(const Terms<N>& terms) {
        f32 added = 0;
        UNROLLED for (int i = 0; i < N; ++i) added += widen(terms.upstream[i]) * (IS_LOG ? 1 : widen(terms.output[i]));
        sum += added;
    }

    template <int WIDTH>
    INLINE Total across() const { return {lane_sum<WIDTH>(sum)}; }
};

struct Row {
    static constexpr bool IS_COPIED = false;
    Gradient* gradient;
    const Output* output;
    const Upstream* upstream;

    template <int N>
    INLINE Terms<N> read(Index at) const { return {load<N, OUTPUT_ALIGN>(output + at), load<N, UPSTREAM_ALIGN>(upstream + at)}; }

    template <int N>
    INLINE void write(Index at, Terms<N> terms, f32 total) const {
        keep_packed(terms.output);
        keep_packed(terms.upstream);
        store<LEN>(gradient + at, pack_of<Gradient, N>([&](int i) {
            const f32 y = widen(terms.output[i]), dy = widen(terms.upstream[i]);
            return IS_LOG ? dy - quick_exp(y) * total : y * (dy - total);
        }));
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2)
kernel(Gradient* gradient, const Output* output, const Upstream* upstream, Walk gradient_rows, Walk output_rows,
       Walk upstream_rows, u64 rows, u64 len, u32 staged) {
    const Turn turn(rows);
    const Row row{gradient + offset<GRADIENT_RANK>(gradient_rows, turn.number), output + offset<OUTPUT_RANK>(output_rows, turn.number),
                  upstream + offset<UPSTREAM_RANK>(upstream_rows, turn.number)};
    two_passes<Total>(row, turn.cut(row.gradient, len), staged, [&](Total total) {
        return [&row, total](Index at, auto terms) { row.write(at, terms, total.sum); };
    });
}
