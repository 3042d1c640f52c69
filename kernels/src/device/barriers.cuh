// Hopper's barriers in shared memory, which count bytes as well as threads.
#pragma once
#include "shared.cuh"

// The last of these instructions came with CUDA 12.1. Without them a kernel only has to compile: see
// `Hardware::has_counting_barriers`.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define HOPPER_ASM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define HOPPER_ASM(...) ((void)0)
#endif

// A *phase* ends when its arrivals have come, and all the bytes that they announced.
struct Barrier {
    u32 address;

    INLINE void start(u32 arrivals) const { HOPPER_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)); }
    INLINE void arrive() const { HOPPER_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address)); }
    // It counts as an arrival too.
    INLINE void announce(u32 bytes) const { HOPPER_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)); }

    // Waits while the number of the current phase has this parity. `IS_REMOTE` is for what other blocks send.
    template <bool IS_REMOTE = false>
    INLINE void wait(u32 parity) const {
#define TRY_WAIT(SCOPE)                                                                                                               \
    HOPPER_ASM("{ .reg .pred done; mbarrier.try_wait.parity.acquire." SCOPE ".shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }" \
               : "=r"(has_ended) : "r"(address), "r"(parity))
        for (u32 has_ended = 0; !has_ended;) {
            if constexpr (IS_REMOTE) TRY_WAIT("cluster");
            else TRY_WAIT("cta");
        }
    }

    // Stores 16 bytes into the cluster's block `rank`, whose own copy of this barrier counts them.
    INLINE void send(u32 rank, u32 to, uint4 bits) const {
        HOPPER_ASM("{ .reg .u32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
                   "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [barrier]; }"
                   ::"r"(to), "r"(address), "r"(rank), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
    }
};

// A thread that has started barriers calls it before others use them.
INLINE void publish_barriers() { HOPPER_ASM("fence.mbarrier_init.release.cluster;" ::); }

// The two halves of a cluster's own barrier. One that ordered memory would wait for all of a thread's
// stores, so this orders only what `publish_barriers` has.
INLINE void arrive_in_cluster() { HOPPER_ASM("barrier.cluster.arrive.relaxed;" ::); }
INLINE void wait_for_cluster() { HOPPER_ASM("barrier.cluster.wait;" ::); }
