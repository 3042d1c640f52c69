// A list of tensors, cut into *chunks* of up to CHUNK elements. A block takes one chunk, and each of its
// threads ITEMS elements of that. `table.rs` makes the table.
//
// Given: THREADS, CHUNK, LEN, and the macro GRADIENTS, a list of types.
#pragma once
#include "packs.cuh"

constexpr int ITEMS = CHUNK / THREADS;

struct Entry {
    const void* gradient;
    f32* weight;
    f32* moments[2];
    void* copy;
    u64 len;
    f32 weight_decay, rate_factor;
    // Its place among GRADIENTS.
    u8 gradient_type;
    bool copy_is_f16, gradient_is_aligned, all_are_aligned;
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

    // This thread's elements of `tensor`, and 0 past its end. With `PACKED` the chunk is full and aligned.
    template <bool PACKED, bool IS_WRITTEN, class T>
    INLINE void read(const T* tensor, f32 (&items)[ITEMS]) const {
        constexpr int STEP = PACKED ? LEN : 1;
        const T* const own = tensor + first + threadIdx.x * STEP;
        UNROLLED for (int item = 0; item < ITEMS; item += STEP) {
            Pack<T, STEP> pack{};
            if (PACKED || item * THREADS + threadIdx.x < len) pack = load<STEP, STEP, IS_WRITTEN>(own + item * THREADS);
            UNROLLED for (int i = 0; i < STEP; ++i) items[item + i] = convert<f32>(pack[i]);
        }
    }

    template <bool PACKED>
    INLINE void read_gradient(f32 (&items)[ITEMS]) const {
        with_type<GRADIENTS>(entry.gradient_type, [&](auto type) {
            read<PACKED, false>(static_cast<const decltype(type)*>(entry.gradient), items);
        });
    }

    template <bool PACKED, class T>
    INLINE void write(T* tensor, const f32 (&items)[ITEMS]) const {
        constexpr int STEP = PACKED ? LEN : 1;
        T* const own = tensor + first + threadIdx.x * STEP;
        UNROLLED for (int item = 0; item < ITEMS; item += STEP) {
            const auto pack = pack_of<T, STEP>([&](int i) { return items[item + i]; });
            if (PACKED || item * THREADS + threadIdx.x < len) store<STEP>(own + item * THREADS, pack);
        }
    }
};
