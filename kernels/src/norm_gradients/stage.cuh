// Rows on their way from global memory. A block has a ring of `STAGES` stages in shared memory, each
// with a cell for every pack that a thread takes in one turn. A thread reads only its own cells, so
// they need no barrier.
//
// Given: THREADS, STAGES and STAGE_BYTES. With more than one stage, cells have at least 4 bytes.
#pragma once
#include "operands.cuh"

#if __CUDA_ARCH__ >= 800
constexpr bool COPIES_ASYNC = STAGES > 1;
#else
constexpr bool COPIES_ASYNC = false;
#endif

extern __shared__ uint4 ring[];

INLINE u32 thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

// One tensor's part of a stage, from byte `START` on: `SLOTS` packs of `N` elements for each thread.
// An absent tensor has none.
template <int START, class Given, int N, int SLOTS>
struct Cells {
    using T = Present<Given>;
    using Cell = typename Piece<sizeof(T) * N>::Type;
    static constexpr bool IS_ABSENT = SAME<Given, void>;
    static constexpr int END = START + (IS_ABSENT ? 0 : SLOTS * THREADS * sizeof(Cell));

    static INLINE Cell* cell(u32 stage, int slot) {
        return reinterpret_cast<Cell*>(reinterpret_cast<u8*>(ring) + stage * STAGE_BYTES + START) + slot * THREADS + thread_in_block();
    }

    static INLINE void fetch(u32 stage, int slot, const T* from, bool is_wanted) {
        if constexpr (!IS_ABSENT && COPIES_ASYNC) {
            const u32 to = __cvta_generic_to_shared(cell(stage, slot));
            if (is_wanted) {
                if constexpr (sizeof(Cell) == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
                else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(sizeof(Cell)) : "memory");
            }
        } else if constexpr (!IS_ABSENT) {
            // With no branch around the store, all of a turn's loads can be issued first.
            *cell(stage, slot) = is_wanted ? *reinterpret_cast<const Cell*>(from) : Cell{};
        }
    }

    static INLINE Pack<T, N> read(u32 stage, int slot) {
        Pack<T, N> pack = {};
        if constexpr (!IS_ABSENT) pack.set(0, *cell(stage, slot));
        return pack;
    }
};

// Ends the fetches of one stage.
INLINE void close_stage() {
    if constexpr (COPIES_ASYNC) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the `STAGES - 1` stages that were closed last.
INLINE void wait_for_oldest_stage() {
    if constexpr (COPIES_ASYNC) asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
    else asm volatile("" ::: "memory");
}
