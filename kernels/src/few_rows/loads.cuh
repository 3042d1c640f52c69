// Reading memory that an earlier kernel may have written while this one was already running. None of
// it may be taken for constant, or be moved ahead of the wait for that kernel.
#pragma once
#include "dependent.cuh"

#define NOT_UNROLLED _Pragma("unroll 1")

// `from` is a multiple of the pack's size.
template <int LEN, class T>
INLINE Pack<T, LEN> load_fresh(const T* from) {
    Pack<T, LEN> pack;
    u32* w = pack.words;
    if constexpr (pack.BYTES >= 16) {
        UNROLLED for (int i = 0; i < pack.BYTES / 4; i += 4)
            asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(w[i]), "=r"(w[i + 1]), "=r"(w[i + 2]), "=r"(w[i + 3])
                         : "l"(reinterpret_cast<const u32*>(from) + i));
    } else if constexpr (pack.BYTES == 8) {
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from));
    } else if constexpr (pack.BYTES == 4) {
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(w[0]) : "l"(from));
    } else {
        asm volatile("ld.global.u16 %0, [%1];" : "=r"(w[0]) : "l"(from));
    }
    return pack;
}

// Starts to copy 16 bytes of weights to shared memory, or zeroes unless `exists`, and then reads nothing.
INLINE void start_copy(u8* to, const u8* from, bool exists) {
#if __CUDA_ARCH__ >= 800 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1104
    // No cache hint: with one, CUDA 13.0's assembler makes an illegal instruction of some of these copies.
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
#elif __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
#else
    // No kernel starts early on such a GPU.
    *reinterpret_cast<uint4*>(to) = exists ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
#endif
}

// Closes a group of this thread's copies, which may be empty.
INLINE void close_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's newest `pending` groups, or all but 7 if that is fewer. The
// instruction takes only a constant.
template <int LEAST = 0, int END = 8>
INLINE void wait_for_groups(u32 pending) {
#if __CUDA_ARCH__ >= 800
    if constexpr (END - LEAST == 1) asm volatile("cp.async.wait_group %0;" ::"n"(LEAST) : "memory");
    else if (pending < (LEAST + END) / 2) wait_for_groups<LEAST, (LEAST + END) / 2>(pending);
    else wait_for_groups<(LEAST + END) / 2, END>(pending);
#endif
}
