// Attention, or the gradient of its queries, keys or values, one tile of scores at a time. A job is a
// tile of the result's rows, and up to `SLABS` tiles of its columns.
//
// Given: Element, SLABS, HAS_DROPOUT, what `tile.cuh` takes, and RESULT: the tensor whose gradient is computed, or
// `OUTPUT` for the forward pass.
#include "philox.cuh"
#include "tile.cuh"

enum Role { QUERIES, KEYS, VALUES, OUTPUT, LOG_SUMS, OUTPUT_GRADIENT, WRITTEN, SEEDS, ROLES };
// Whether the rows of the result, and so of each tile of scores, are keys and not queries.
constexpr bool BY_KEY = RESULT == KEYS || RESULT == VALUES;

struct Strides {
    u64 batch, head, row, column;
};

struct Problem {
    Strides strides[ROLES];
    u64 heads, key_heads, queries, keys, width, value_width, is_causal, row_tiles, sequences, jobs;
};

// One head of one tensor.
template <class T>
struct Matrix {
    T* start;
    u64 row_stride, column_stride, rows, columns;

    INLINE T& at(u64 row, u64 column) const { return start[row * row_stride + column * column_stride]; }
    // A tile of its rows, as a factor that is summed over the columns.
    INLINE Factor<Element> rows_from(u64 row) const { return {&at(row, 0), row_stride, column_stride, rows - row, columns}; }
    // A tile of its columns, as a factor that is summed over the rows from `row` on.
    INLINE Factor<Element> columns_from(u64 row, u64 column) const { return {&at(row, column), column_stride, row_stride, columns - column, rows - row}; }
};

template <class T>
INLINE Matrix<T> head_of(T* tensor, Strides strides, u64 batch, u64 head, u64 rows, u64 columns) {
    return {tensor + batch * strides.batch + head * strides.head, strides.row, strides.column, rows, columns};
}

// A tile of weights or of their gradients, as the left factor of the second product.
struct Weights {
    f32 values[TILE][TILE + 1];

    INLINE bool is_dense_in_terms() const { return false; }
    INLINE f32 at(int line, u64 term) const { return values[line][term]; }
};

// What the gradients need to know of each query of a tile.
struct Statistics {
    f32 log_sums[TILE];
    // The output's product with its gradient, which is the weighted mean of the weights' gradients.
    f32 means[TILE];
};

// Combines a value across `COUNT` neighbouring threads.
template <int COUNT, class Combine>
INLINE f32 across(f32 value, Combine combine) {
    UNROLLED for (int distance = COUNT / 2; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

INLINE f32 add(f32 a, f32 b) { return a + b; }

INLINE void load_statistics(Statistics& statistics, u64 first_query, Matrix<const Element> output, Matrix<const Element> gradient,
                            Matrix<const f32> log_sums) {
    constexpr int TEAM = THREADS / TILE;
    const int slot = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    const u64 query = first_query + slot;
    f32 mean = 0;
    if (RESULT != VALUES && query < output.rows)
        for (u64 column = member; column < output.columns; column += TEAM) mean += widen(output.at(query, column)) * widen(gradient.at(query, column));
    mean = across<TEAM>(mean, add);
    __syncthreads();
    if (member == 0) {
        statistics.means[slot] = mean;
        statistics.log_sums[slot] = query < output.rows ? log_sums.at(query, 0) : 0;
    }
    __syncthreads();
}

// The softmax of the rows of this thread's patch, over the keys so far.
struct RunningSoftmax {
    f32 greatest[PATCH], sum[PATCH];

    // Turns more scores into weights, relative to the new greatest score, and rescales what was summed.
    INLINE void advance(Patch<f32>& scores, Patch<f32> (&sums)[SLABS]) {
        UNROLLED for (int i = 0; i < PATCH; ++i) {
            f32 top = greatest[i];
            UNROLLED for (int j = 0; j < PATCH; ++j) top = fmaxf(top, scores[i][j]);
            top = across<PATCHES_PER_ROW>(top, [](f32 a, f32 b) { return fmaxf(a, b); });
            // While every score is −∞, the difference would be NaN.
            const f32 base = top == -infinity() ? 0 : top, shrink = expf(greatest[i] - base);
            f32 more = 0;
            UNROLLED for (int j = 0; j < PATCH; ++j) {
                more += scores[i][j] = expf(scores[i][j] - base);
                UNROLLED for (int slab = 0; slab < SLABS; ++slab) sums[slab][i][j] *= shrink;
            }
            sum[i] = sum[i] * shrink + across<PATCHES_PER_ROW>(more, add);
            greatest[i] = top;
        }
    }
};

// The tokens that a job works within, and which tile of their rows it has.
struct Sequence {
    u64 first, queries, keys, tile;
};

// Packed sequence `i` has the tiles from `starts[i] / TILE + i` on, which are always enough.
INLINE Sequence packed_sequence(u64 tile, const i64* starts, const i32* lengths, u64 sequences) {
    const auto first_tile = [&](u64 number) { return starts[number] / TILE + number; };
    u64 low = 0, high = sequences - 1;
    while (low < high) {
        const u64 middle = high - (high - low) / 2;
        if (first_tile(middle) <= tile) low = middle;
        else high = middle - 1;
    }
    if (tile < first_tile(low)) return {};
    return {u64(starts[low]), u64(lengths[low]), u64(lengths[low]), tile - first_tile(low)};
}

// What dropout multiplies the weights of a patch by. One call of Philox serves four keys of a query.
INLINE void draw_factors(Patch<f32>& factors, u64 seed, u64 first_query, u64 first_key, f32 dropout) {
    static_assert(PATCH == 4);
    const u32 least_kept = dropout * 0x1p32f;
    UNROLLED for (int query = 0; query < PATCH; ++query) {
        const uint4 bits = philox(first_key / PATCH, first_query + query, seed);
        const u32 words[] = {bits.x, bits.y, bits.z, bits.w};
        UNROLLED for (int key = 0; key < PATCH; ++key)
            (BY_KEY ? factors[key][query] : factors[query][key]) = words[key] < least_kept ? 0 : 1 / (1 - dropout);
    }
}

// The forward pass reads only the queries, keys and values, and writes `new_log_sums` unless that is null.
// `starts` is null unless the sequences are packed.
extern "C" __global__ void __launch_bounds__(THREADS)
kernel(Element* result, f32* new_log_sums, const Element* queries, const Element* keys, const Element* values, const Element* output,
       const f32* log_sums, const Element* output_gradient, const u64* seeds, const i64* starts, const i32* lengths, Problem problem,
       f32 scale, f32 dropout) {
    __shared__ Panels<f32> panels;
    __shared__ Weights weights;
    __shared__ Statistics statistics;
    const u64 heads = BY_KEY ? problem.key_heads : problem.heads;
    const u64 width = RESULT == QUERIES || RESULT == KEYS ? problem.width : problem.value_width;
    const u64 row_tiles = problem.row_tiles, column_jobs = maximum<u64>(1, (width + SLABS * TILE - 1) / (SLABS * TILE));
    const u64 group = problem.heads / problem.key_heads;
    // The last query is level with the last key.
    const u64 lead = problem.keys - problem.queries;

    for (u64 job = blockIdx.x; job < problem.jobs; job += gridDim.x) {
        Sequence sequence = {0, problem.queries, problem.keys, job / column_jobs % row_tiles};
        if (starts) sequence = packed_sequence(sequence.tile, starts, lengths, problem.sequences);
        const u64 rows = BY_KEY ? sequence.keys : sequence.queries;
        const u64 first_column = job % column_jobs * SLABS * TILE, first_row = sequence.tile * TILE;
        if (first_row >= rows) continue;
        const u64 own_head = job / column_jobs / row_tiles % heads, batch = job / column_jobs / row_tiles / heads;
        const auto matrix = [&](auto* tensor, Role role, u64 head, u64 rows, u64 columns) {
            return head_of(tensor + sequence.first * problem.strides[role].row, problem.strides[role], batch, head, rows, columns);
        };
        const u64 key_head = BY_KEY ? own_head : own_head / group;
        const auto k = matrix(keys, KEYS, key_head, sequence.keys, problem.width), v = matrix(values, VALUES, key_head, sequence.keys, problem.value_width);

        // The keys that these queries see, or the queries that see these keys.
        u64 begin = 0, end = BY_KEY ? sequence.queries : sequence.keys;
        if (problem.is_causal && BY_KEY) begin = first_row - minimum(first_row, lead);
        if (problem.is_causal && !BY_KEY) end = minimum(end, first_row + TILE + lead);

        Patch<f32> sums[SLABS] = {};
        RunningSoftmax softmax = {};
        UNROLLED for (int i = 0; i < PATCH; ++i) softmax.greatest[i] = -infinity();
        for (u64 member = 0; member < (BY_KEY ? group : 1); ++member) {
            const u64 head = BY_KEY ? own_head * group + member : own_head;
            const auto q = matrix(queries, QUERIES, head, sequence.queries, problem.width);
            const auto gradient = matrix(output_gradient, OUTPUT_GRADIENT, head, sequence.queries, problem.value_width);
            for (u64 other = begin; other < end; other += TILE) {
                const u64 first_query = BY_KEY ? other : first_row;
                if (RESULT != OUTPUT && (BY_KEY || other == begin))
                    load_statistics(statistics, first_query, matrix(output, OUTPUT, head, sequence.queries, problem.value_width), gradient,
                                    matrix(log_sums, LOG_SUMS, head, sequence.queries, 1));
                Patch<f32> scores = {}, slopes = {};
                multiply(panels, (BY_KEY ? k : q).rows_from(first_row), (BY_KEY ? q : k).rows_from(other), problem.width, scores);
                if (RESULT == QUERIES || RESULT == KEYS)
                    multiply(panels, (BY_KEY ? v : gradient).rows_from(first_row), (BY_KEY ? gradient : v).rows_from(other), problem.value_width, slopes);

                Patch<f32> factors;
                if (HAS_DROPOUT) {
                    const u64 row = first_row + patch_row(), column = other + patch_column();
                    const u64 seed = seeds[batch * problem.strides[SEEDS].batch + head * problem.strides[SEEDS].head];
                    draw_factors(factors, seed, sequence.first + (BY_KEY ? column : row), BY_KEY ? row : column, dropout);
                    each_of_patch([&](int i, int j) { slopes[i][j] *= factors[i][j]; });
                }

                each_of_patch([&](int i, int j) {
                    const int slot = BY_KEY ? patch_column() + j : patch_row() + i;
                    const u64 query = first_query + slot, key = BY_KEY ? first_row + patch_row() + i : other + patch_column() + j;
                    const bool is_seen = query < sequence.queries && key < sequence.keys && (!problem.is_causal || key <= query + lead);
                    f32 value = scores[i][j] * scale;
                    if (RESULT != OUTPUT) value = expf(value - statistics.log_sums[slot]);
                    if (RESULT == QUERIES || RESULT == KEYS) value *= (slopes[i][j] - statistics.means[slot]) * scale;
                    scores[i][j] = is_seen ? value : RESULT == OUTPUT ? -infinity() : 0;
                });
                if (RESULT == OUTPUT) softmax.advance(scores, sums);
                if (HAS_DROPOUT && (RESULT == OUTPUT || RESULT == VALUES)) each_of_patch([&](int i, int j) { scores[i][j] *= factors[i][j]; });

                each_of_patch([&](int i, int j) { weights.values[patch_row() + i][patch_column() + j] = scores[i][j]; });
                const auto& weighted = RESULT == OUTPUT ? v : RESULT == QUERIES ? k : RESULT == KEYS ? q : gradient;
                UNROLLED for (int slab = 0; slab < SLABS; ++slab)
                    if (first_column + slab * TILE < width)
                        multiply(panels, weights, weighted.columns_from(other, first_column + slab * TILE), TILE, sums[slab]);
            }
        }

        const auto written = matrix(result, WRITTEN, own_head, rows, width);
        UNROLLED for (int slab = 0; slab < SLABS; ++slab)
            each_of_patch([&](int i, int j) {
                const u64 row = first_row + patch_row() + i, column = first_column + slab * TILE + patch_column() + j;
                if (row < rows && column < width) written.at(row, column) = convert<Element>(RESULT == OUTPUT ? sums[slab][i][j] / softmax.sum[i] : sums[slab][i][j]);
            });
        if (RESULT == OUTPUT && new_log_sums && first_column + patch_column() == 0)
            UNROLLED for (int i = 0; i < PATCH; ++i) {
                const u64 row = first_row + patch_row() + i;
                if (row < rows) matrix(new_log_sums, LOG_SUMS, own_head, rows, 1).at(row, 0) = softmax.greatest[i] + logf(softmax.sum[i]);
            }
    }
}
