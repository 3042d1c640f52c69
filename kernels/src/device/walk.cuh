// From an element's number to its offset in a strided tensor. `walk.rs` derives the constants.
#pragma once
#include "numbers.cuh"

struct Walk {
    u64 steps[8];
    u64 reciprocals[7];
    u8 shifts[8];
};

// The top bit of `number` is clear. The terms wrap, and their sum is right.
template <int RANK, class Index>
INLINE Index offset(const Walk& walk, Index number) {
    Index sum = number * Index(walk.steps[0]);
#pragma unroll
    for (int axis = 1; axis < RANK; ++axis) {
        Index quotient;
        if constexpr (sizeof(Index) == 4) quotient = __umulhi(2 * number, walk.reciprocals[axis - 1]);
        else quotient = __umul64hi(2 * number, walk.reciprocals[axis - 1]);
        sum += (quotient >> walk.shifts[axis - 1]) * Index(walk.steps[axis]);
    }
    return sum;
}

// An element's position along one axis. Such a walk has up to three axes, and those unused add 0.
template <class Index>
INLINE Index position(const Walk& walk, Index number) { return offset<3>(walk, number); }
