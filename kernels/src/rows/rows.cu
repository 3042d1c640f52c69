// Softmax and the norms: gather a statistic of each row, then apply it to the row.
//
// Given: what passes.cuh takes, Statistic and UPDATES_RESIDUAL. With no input, the output is read in its place.
#include "passes.cuh"

constexpr bool ADDS = !SAME<Residual, void>, IS_IN_PLACE = SAME<Input, void>;
using Source = Present<Input, Output>;
using Kept = Present<Residual, Source>;
constexpr int SOURCE_ALIGN = IS_IN_PLACE ? LEN : INPUT_ALIGN;

template <int N>
struct Terms {
    Pack<Source, N> input;
    Pack<Kept, N> residual;

    INLINE Pack<Kept, N> kept() const {
        if constexpr (ADDS) return pack_of<Kept, N>([&](int i) { return widen(input[i]) + widen(residual[i]); });
        else return input;
    }
};

// Of a weight or a bias, which is aligned differently for each row of an odd length.
template <int N, int ALIGN, class T>
INLINE auto parameters(const T* all, Index at, Index len, f32 absent) {
    if constexpr (SAME<T, void>) {
        return pack_of<f32, N>([=](int) { return absent; });
    } else {
        // In a warp's short rows the two ways would diverge too often.
        if constexpr (LANES == 0 && N * sizeof(T) == 16 && 2 * ALIGN < N)
            if (at >= N && at + 2 * N <= len) return load_straddling<N>(all + at);
        return load<N, ALIGN>(all + at);
    }
}

struct Row {
    static constexpr bool IS_COPIED = !ADDS && SOURCE_ALIGN == LEN;
    Output* output;
    const Source* input;
    Kept *residual, *sum;
    const Weight* weight;
    const Bias* bias;
    Index len;

    template <int N>
    INLINE Terms<N> read(Index at) const {
        Terms<N> terms;
        terms.input = load<N, SOURCE_ALIGN, IS_IN_PLACE>(input + at);
        if constexpr (ADDS) terms.residual = load<N, RESIDUAL_ALIGN, UPDATES_RESIDUAL>(residual + at);
        return terms;
    }

    template <int N, class Apply>
    INLINE void write(Index at, Pack<Kept, N> pack, Apply apply) const {
        keep_packed(pack);
        const auto scale = parameters<N, WEIGHT_ALIGN>(weight, at, len, 1);
        // Adding -0 changes nothing, not even -0, so the compiler drops it.
        const auto shift = parameters<N, BIAS_ALIGN>(bias, at, len, -0.0f);
        store<LEN>(output + at, pack_of<Output, N>([&](int i) { return apply(widen(pack[i])) * widen(scale[i]) + widen(shift[i]); }));
        if constexpr (UPDATES_RESIDUAL) store<RESIDUAL_ALIGN>(residual + at, pack);
        if constexpr (!SAME<Sum, void>) store<SUM_ALIGN>(sum + at, pack);
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2)
kernel(Output* output, const Source* input, Kept* residual, const Weight* weight, const Bias* bias, Kept* sum, f32* saved,
       Walk output_rows, Walk input_rows, Walk residual_rows, Walk sum_rows, Walk saved_rows, u64 rows, u64 len, u32 staged,
       f32 per_element, f32 epsilon) {
    const Turn turn(rows);
    output += offset<OUTPUT_RANK>(output_rows, turn.number);
    input = IS_IN_PLACE ? reinterpret_cast<const Source*>(output) : input + offset<INPUT_RANK>(input_rows, turn.number);
    const Row row{output, input, residual + offset<RESIDUAL_RANK>(residual_rows, turn.number),
                  sum + offset<SUM_RANK>(sum_rows, turn.number), weight, bias, Index(len)};
    two_passes<Statistic>(row, turn.cut(output, len), staged, [&](auto statistic) {
        if constexpr (!SAME<Saved, void>) {
            if (turn.is_leader()) store<1>(saved + offset<SAVED_RANK>(saved_rows, turn.number), statistic.saved(per_element, epsilon));
        }
        const auto apply = statistic.finish(per_element, epsilon);
        return [&row, apply](Index at, auto pack) { row.write(at, pack, apply); };
    });
}
