// The tensors that `operands.rs` describes. Each has a type, which is `void` if it is absent.
#pragma once
#include "packs.cuh"
#include "walk.cuh"

template <class T, class Other> struct Fallback { using Type = T; };
template <class Other> struct Fallback<void, Other> { using Type = Other; };
// A tensor's type, or `Other` if it is absent.
template <class T, class Other = f32> using Present = typename Fallback<T, Other>::Type;

// Hides from the compiler that it has widened these before, or it would hold them as f32.
template <class T, int N>
INLINE void keep_packed(Pack<T, N>& pack) {
    UNROLLED for (u32& word : pack.words) asm volatile("" : "+r"(word));
}
