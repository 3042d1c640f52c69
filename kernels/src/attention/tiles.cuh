// Tiles in shared memory, and the copies that fill them.
//
// Given: Element, KEY_WIDTH, VALUE_WIDTH, and IS_ALIGNED if the cache's heads are dense and lie at
// multiples of 16 bytes.
#pragma once
#include "shared.cuh"

constexpr int PACK = 16 / sizeof(Element);
// The widths are padded with zeroes to what the tensor cores take.
constexpr int KEY_COLUMNS = (KEY_WIDTH + 15) / 16 * 16, VALUE_COLUMNS = (VALUE_WIDTH + 15) / 16 * 16;
// An odd number of packs, so that the same column of eight rows lies in eight banks.
constexpr int KEY_PITCH = KEY_COLUMNS + PACK, VALUE_PITCH = VALUE_COLUMNS + PACK;
// The threads that copy one row.
constexpr int COPIERS = 8;

// Starts to copy a head into a row of a tile, or to fill the row with zeroes if it does not exist.
// What lies unused in a cache may be NaN, which a weight of 0 would not cancel.
template <int WIDTH, int COLUMNS>
INLINE void copy_row(Element* to, const Element* from, u64 stride, bool exists) {
    const int copier = threadIdx.x % COPIERS;
    if constexpr (IS_ALIGNED) {
        UNROLLED for (int first = 0; first < COLUMNS; first += COPIERS * PACK) {
            const int column = first + copier * PACK;
            if (first + COPIERS * PACK > COLUMNS && column >= COLUMNS) break;
            const bool is_read = exists && (first + COPIERS * PACK <= WIDTH || column < WIDTH);
#if __CUDA_ARCH__ >= 800
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to + copier * PACK) + first * int(sizeof(Element))),
                         "l"(from + column), "r"(is_read ? 16 : 0) : "memory");
#else
            *reinterpret_cast<uint4*>(to + column) = is_read ? __ldg(reinterpret_cast<const uint4*>(from + column)) : uint4{};
#endif
        }
    } else {
        _Pragma("unroll 2") for (int column = copier; column < COLUMNS; column += COPIERS)
            to[column] = exists && column < WIDTH ? from[column * stride] : Element{};
    }
}

// Closes a group of this thread's copies.
INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the newest `PENDING` groups.
template <int PENDING>
INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
