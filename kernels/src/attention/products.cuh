// A warp's two matrix products, on tensor cores where the GPU has them for the type.
//
// Given: what tiles.cuh takes, and SLABS and WARP_KEYS: a warp has `SLABS` times 16 rows, and takes
// `WARP_KEYS` keys at a time.
#pragma once
#include "tiles.cuh"

constexpr bool HAS_TENSOR_CORES = __CUDA_ARCH__ >= 800 ? IS_HALF<Element> : __CUDA_ARCH__ >= 750 && SAME<Element, f16>;

// A warp's matrix, spread over its lanes as the tensor cores leave it. Item `[slab][eighth][i]` is in
// row `16 * slab + lane / 4 + 8 * (i / 2)` and column `8 * eighth + lane % 4 * 2 + i % 2`.
template <int COLUMNS>
using Fragments = f32[SLABS][COLUMNS / 8][4];

// Adds the product of a matrix of 16 by 16 and one of 16 by 8.
template <class Half>
INLINE void multiply(f32 (&sums)[4], const u32 (&a)[4], const u32* b) {
#define SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define MULTIPLY(TYPE)                                                                                                     \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : SUMS : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (SAME<Half, f16>) MULTIPLY("f16");
    else MULTIPLY("bf16");
#else
    UNROLLED for (int i = 0; i < 2; ++i)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : SUMS : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
#endif
}

template <int COUNT, class T>
INLINE Pack<T, COUNT> load_shared(const T* from) {
    Pack<T, COUNT> pack;
    pack.set(0, *reinterpret_cast<const typename Piece<sizeof(T) * COUNT>::Type*>(from));
    return pack;
}

// scores += queries × keysᵀ
template <class T>
INLINE void add_scores(Fragments<WARP_KEYS>& scores, const T* queries, const T* keys) {
    const int lane = threadIdx.x % 32;
    if constexpr (HAS_TENSOR_CORES && IS_HALF<T>) {
        const u32 own_query = shared_address(queries + lane % 16 * KEY_PITCH + lane / 16 * 8);
        const u32 own_key = shared_address(keys + (lane % 8 + lane / 16 * 8) * KEY_PITCH + lane / 8 % 2 * 8);
        UNROLLED for (int column = 0; column < KEY_COLUMNS; column += 16) {
            u32 a[SLABS][4], b[4];
            UNROLLED for (int slab = 0; slab < SLABS; ++slab) load_matrices<false>(a[slab], own_query + 2 * (16 * slab * KEY_PITCH + column));
            UNROLLED for (int key = 0; key < WARP_KEYS; key += 16) {
                load_matrices<false>(b, own_key + 2 * (key * KEY_PITCH + column));
                UNROLLED for (int i = 0; i < 2 * SLABS; ++i) multiply<T>(scores[i / 2][key / 8 + i % 2], a[i / 2], b + i % 2 * 2);
            }
        }
    } else {
        _Pragma("unroll 1") for (int column = 0; column < KEY_COLUMNS; column += 4) {
            UNROLLED for (int slab = 0; slab < SLABS; ++slab)
                UNROLLED for (int eighth = 0; eighth < WARP_KEYS / 8; ++eighth)
                    UNROLLED for (int i = 0; i < 4; ++i) {
                        const auto query = load_shared<4>(queries + (16 * slab + lane / 4 + i / 2 * 8) * KEY_PITCH + column);
                        const auto key = load_shared<4>(keys + (8 * eighth + lane % 4 * 2 + i % 2) * KEY_PITCH + column);
                        UNROLLED for (int item = 0; item < 4; ++item) scores[slab][eighth][i] += widen(query[item]) * widen(key[item]);
                    }
        }
    }
}

// sums += weights × values
template <class T>
INLINE void add_values(Fragments<VALUE_COLUMNS>& sums, const Fragments<WARP_KEYS>& weights, const T* values) {
    const int lane = threadIdx.x % 32;
    if constexpr (HAS_TENSOR_CORES && IS_HALF<T>) {
        const u32 own_value = shared_address(values + lane % 16 * VALUE_PITCH + lane / 16 * 8);
        UNROLLED for (int key = 0; key < WARP_KEYS; key += 16) {
            u32 a[SLABS][4], b[4];
            UNROLLED for (int i = 0; i < 4 * SLABS; ++i) {
                const f32* pair = weights[i / 4][key / 8 + i / 2 % 2] + i % 2 * 2;
                a[i / 4][i % 4] = narrow_pair<T>(pair[0], pair[1]);
            }
            UNROLLED for (int column = 0; column < VALUE_COLUMNS; column += 16) {
                load_matrices<true>(b, own_value + 2 * (key * VALUE_PITCH + column));
                UNROLLED for (int i = 0; i < 2 * SLABS; ++i) multiply<T>(sums[i / 2][column / 8 + i % 2], a[i / 2], b + i % 2 * 2);
            }
        }
    } else {
        // Each of a row's four lanes in turn hands its weights to the others.
        _Pragma("unroll 1") for (int holder = 0; holder < 4; ++holder) {
            UNROLLED for (int slab = 0; slab < SLABS; ++slab)
                UNROLLED for (int held = 0; held < WARP_KEYS / 4; ++held) {
                    f32 weight[2];
                    UNROLLED for (int row = 0; row < 2; ++row) weight[row] = __shfl_sync(~0u, weights[slab][held / 2][2 * row + held % 2], holder, 4);
                    const T* own_values = values + (held / 2 * 8 + 2 * holder + held % 2) * VALUE_PITCH + lane % 4 * 2;
                    UNROLLED for (int eighth = 0; eighth < VALUE_COLUMNS / 8; ++eighth) {
                        const auto pair = load_shared<2>(own_values + 8 * eighth);
                        UNROLLED for (int i = 0; i < 4; ++i) sums[slab][eighth][i] += weight[i / 2] * widen(pair[i % 2]);
                    }
                }
        }
    }
}
