// Packs that the end of a tensor may cut short. Only `left` elements exist from the pack's first on.
#pragma once
#include "packs.cuh"

template <int LEN, int ALIGN, bool IS_WRITTEN, class T>
INLINE Pack<T, LEN> load_up_to(const T* from, u64 left) {
    if (left >= LEN) return load<LEN, ALIGN, IS_WRITTEN>(from);
    Pack<T, LEN> pack;
    UNROLLED for (int item = 0; item < LEN; ++item) pack.set(item, item < left ? from[item] : T{});
    return pack;
}

template <int ALIGN, class T, int LEN>
INLINE void store_up_to(T* to, const Pack<T, LEN>& pack, u64 left) {
    if (left >= LEN) return store<ALIGN>(to, pack);
    UNROLLED for (int item = 0; item < LEN; ++item)
        if (item < left) to[item] = pack[item];
}
