// A list of tensors, cut into *chunks* of up to CHUNK elements. A block takes one chunk.
// `table.rs` makes the table.
//
// Given: THREADS, CHUNK, LEN, and the macro GRADIENTS, a list of types.
#pragma once
#include "packs.cuh"

struct Entry {
    const void* gradient;
    f32* weight;
    f32* moments[2];
    void* copy;
    u64 len;
    f32 weight_decay, rate_factor;
    // Its place among GRADIENTS.
    u32 gradient_type;
    u32 copy_is_f16;
};

// Calls `visit` with a value of the type at `place` in the list.
template <class First, class... Rest, class Visit>
INLINE void with_type(u32 place, Visit visit) {
    if constexpr (sizeof...(Rest) == 0) visit(First{});
    else if (place == 0) visit(First{});
    else with_type<Rest...>(place - 1, visit);
}

struct Chunk {
    Entry entry;
    // Of its elements within their tensor.
    u64 first;
    u32 len;

    // The entries are followed by the number of each one's first chunk. None is empty.
    INLINE Chunk(const Entry* entries, u32 count) {
        const u64* const starts = reinterpret_cast<const u64*>(entries + count);
        u32 low = 0;
        for (u32 high = count; high - low > 1;) {
            const u32 middle = (low + high) / 2;
            if (__ldg(starts + middle) <= blockIdx.x) low = middle;
            else high = middle;
        }
        entry = entries[low];
        first = (blockIdx.x - __ldg(starts + low)) * CHUNK;
        len = min(entry.len - first, u64(CHUNK));
    }

    // Calls `visit` with the chunk's first gradient, under its own type.
    template <class Visit>
    INLINE void with_gradient(Visit visit) const {
        with_type<GRADIENTS>(entry.gradient_type, [&](auto type) { visit(static_cast<const decltype(type)*>(entry.gradient) + first); });
    }
};
