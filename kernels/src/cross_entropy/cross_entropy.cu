// Each row's cross-entropy, and its gradient. A label is used as an index only if it is in range.
//
// Given: what passes.cuh takes, and SMOOTHS. With no gradient only the losses are written, and with no
// logits the gradient is read in their place.
#include "passes.cuh"

constexpr bool HAS_GRADIENT = !SAME<Gradient, void>, IS_IN_PLACE = SAME<Logit, void>;
using Source = Present<Logit, Gradient>;
using Target = Present<Gradient>;
constexpr int SOURCE_ALIGN = IS_IN_PLACE ? LEN : LOGIT_ALIGN;

// A softmax's statistic, and for label smoothing the sum of the logits' distances below the greatest.
// Summing the logits themselves would lose their differences where they share a large offset.
struct Statistic {
    Softmax softmax;
    f32 count, gaps;

    static INLINE Statistic none() { return {Softmax::none(), 0, 0}; }

    // With no elements, the rise from the first `top` may overflow.
    INLINE f32 gaps_below(f32 top) const { return count > 0 ? gaps + count * (top - softmax.top) : 0; }

    template <int N>
    INLINE void absorb(const Pack<Source, N>& pack) {
        [[maybe_unused]] const Statistic before = *this;
        softmax.absorb(pack);
        if constexpr (SMOOTHS) {
            f32 added = 0;
            UNROLLED for (int i = 0; i < N; ++i) added -= widen(pack[i]) - softmax.top;
            gaps = before.gaps_below(softmax.top) + added;
            count += N;
        }
    }

    template <int WIDTH>
    INLINE Statistic across() const {
        const Softmax all = softmax.across<WIDTH>();
        if constexpr (SMOOTHS) return {all, lane_sum<WIDTH>(count), lane_sum<WIDTH>(gaps_below(all.top))};
        else return {all, 0, 0};
    }
};

template <int N>
struct Terms {
    Pack<Source, N> logits;

    INLINE Pack<Source, N> kept() const { return logits; }
};

struct Row {
    static constexpr bool IS_COPIED = SOURCE_ALIGN == LEN;
    const Source* input;

    template <int N>
    INLINE Terms<N> read(Index at) const { return {load<N, SOURCE_ALIGN, IS_IN_PLACE>(input + at)}; }
};

// The gradient of every logit but the label's.
struct Slope {
    f32 top, factor, shift;

    INLINE f32 operator()(f32 logit) const { return quick_exp(logit - top) * factor - shift; }
};

// The label's logit, in the one thread that has it.
struct Picked {
    bool is_here = false;
    f32 logit = 0;

    template <int N>
    INLINE void look_in(const Pack<Source, N>& pack, Index place) {
        if (place >= N) return;
        is_here = true;
        // An index that is not a constant would put the pack in local memory.
        UNROLLED for (int i = 0; i < N; ++i) logit = place == i ? widen(pack[i]) : logit;
    }
};

template <int N>
INLINE void write(Target* gradient, Pack<Source, N> logits, Slope slope, bool is_ignored) {
    auto slopes = pack_of<Target, N>([&](int i) { return slope(widen(logits[i])); });
    UNROLLED for (u32& word : slopes.words) word = is_ignored ? 0 : word;
    store<LEN>(gradient, slopes);
}

// A load that the compiler cannot put off until its use, where the whole team would wait for it.
template <class T>
INLINE T load_now(const T* from) { return load<1, 1, true>(from)[0]; }

// `counted` is how many labels are not ignored, or null for a loss that is no mean.
extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2)
kernel(Target* gradient, const Source* logits, const Label* labels, Loss* losses, const Present<Upstream>* upstream,
       Walk gradient_rows, Walk logit_rows, Walk label_rows, Walk loss_rows, Walk upstream_rows, u64 rows, u64 len, u32 staged,
       const f32* counted, i64 ignored, f32 smoothing, f32 per_class, f32 scale) {
    const Turn turn(rows);
    gradient += offset<GRADIENT_RANK>(gradient_rows, turn.number);
    const Row row{IS_IN_PLACE ? reinterpret_cast<const Source*>(gradient) : logits + offset<LOGIT_RANK>(logit_rows, turn.number)};
    const Label given = load_now(labels + offset<LABEL_RANK>(label_rows, turn.number));
    const f32 divisor = counted ? load_now(counted) : 1;
    Present<Upstream> weight = convert<Present<Upstream>>(1.0f);
    if constexpr (!SAME<Upstream, void>) weight = load_now(upstream + offset<UPSTREAM_RANK>(upstream_rows, turn.number));

    const f32 nan = __int_as_float(0x7fffffff);
    const auto is_ignored = [&] { return i64(given) == ignored; };
    const auto is_valid = [&] { return !is_ignored() && u64(i64(given)) < len; };
    Picked picked;
    Slope slope;
    const auto cut = HAS_GRADIENT ? turn.cut(gradient, len) : turn.cut(row.input, len);
    const Statistic statistic = two_passes<Statistic>(row, cut, staged, [&](Statistic statistic) {
        scale = is_valid() ? __fdividef(scale * widen(weight), divisor) : nan;
        slope = {statistic.softmax.top, __fdividef(scale, statistic.softmax.sum), SMOOTHS ? scale * smoothing * per_class : 0};
        // No row is long enough for a pack to hold this one.
        const Index label = is_valid() ? Index(given) : ~Index(0);
        return [&, label](Index at, auto pack) {
            if constexpr (HAS_GRADIENT) {
                keep_packed(pack);
                picked.look_in(pack, label - at);
                write(gradient + at, pack, slope, is_ignored());
            }
        };
    });

    if (!HAS_GRADIENT && is_valid() && turn.is_leader()) picked = {true, widen(row.input[Index(given)])};
    if (is_valid() ? !picked.is_here : !turn.is_leader()) return;
    const f32 log_sum = logf(statistic.softmax.sum);
    f32 loss = statistic.softmax.top - picked.logit + log_sum;
    if constexpr (SMOOTHS) loss = (1 - smoothing) * loss + smoothing * (statistic.gaps * per_class + log_sum);
    loss = is_valid() ? loss : is_ignored() ? 0 : nan;
    losses[offset<LOSS_RANK>(loss_rows, turn.number)] = convert<Loss>(loss / divisor);
    // This thread wrote the label's pack, so this store comes after that one.
    if (HAS_GRADIENT && is_valid())
        store<1>(gradient + Index(given), pack_of<Target, 1>([&](int) { return slope(picked.logit) - scale * (1 - smoothing); }));
}
