// Hopper's asynchronous instructions: copies of boxes, and products by groups of four warps.
// Shared memory is addressed by 32-bit numbers.
//
// Given: Element.
#pragma once
#include "barriers.cuh"
#include "packs.cuh"

struct alignas(64) TensorMap {
    char opaque[128];
};

INLINE void load_box(u32 to, const TensorMap& map, u32 row, u32 column, Barrier done) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(done.address) : "memory");
}

// Lets a copy that one lane then starts see what the whole warp has written.
INLINE void publish_to_copies() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
}

INLINE void store_box(const TensorMap& map, u32 row, u32 column, u32 from) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;"
                 ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}

// Waits until all but this thread's last few stores have read their boxes.
template <int LEFT>
INLINE void await_stores() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory"); }

// A factor whose rows are 128 swizzled bytes, in groups of eight.
struct Factor {
    u32 place;

    // The descriptor of its part that starts this many bytes in.
    INLINE u64 past(u32 bytes) const { return 1ull << 62 | u64(1024 / 16) << 32 | place + bytes / 16; }
};

// If its sums run down the columns, `apart` is the distance to the box with the next 64 of those.
INLINE Factor factor_at(u32 address, u32 apart) { return {apart / 16 << 16 | address % (1 << 18) / 16}; }

// A thread's share of 64 × 128 sums. Those from `4 × j` on are two neighbours in a row, and then
// those 8 rows below. They are in row `lane / 4` of the warp's 16, from column `8 × j + lane % 4 × 2`.
using Sums = f32[64];

#define EIGHT(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3]), "+f"(sums[at + 4]), "+f"(sums[at + 5]), "+f"(sums[at + 6]), "+f"(sums[at + 7])
#define ALL_SUMS EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40), EIGHT(48), EIGHT(56)
#define TENS(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define MULTIPLY(type)                                                                                                \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type \
                 " {" TENS() TENS(1) TENS(2) TENS(3) TENS(4) TENS(5) "%60, %61, %62, %63}, %64, %65, adds, 1, 1, 0, %67; }" \
                 : ALL_SUMS : "l"(left), "l"(right), "r"(u32(adds)), "n"(int(IS_RIGHT_BY_ROWS)))

// Starts on 16 more terms of each sum, or on the first 16.
template <bool IS_RIGHT_BY_ROWS>
INLINE void start_product(Sums& sums, u64 left, u64 right, bool adds) {
    if constexpr (SAME<Element, f16>) MULTIPLY("f16");
    else MULTIPLY("bf16");
}

INLINE void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last few groups of products.
template <int LEFT>
INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory"); }

// Keeps the compiler from moving a use of the sums to before a wait.
INLINE void pin(Sums& sums) { asm volatile("" : ALL_SUMS::"memory"); }
