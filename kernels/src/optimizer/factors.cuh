// What is the same for every element of one step. `factors.cu` works it out for `update.cu`.
#pragma once
#include "numbers.cuh"

struct Factors {
    // A gradient is multiplied by each in turn, since their product may be too small for f32.
    f32 scales[2];
    f32 rate;
    // The share of each moment that stays, and the share of the gradient, or of its square, that joins it.
    f32 kept[2], added[2];
    // Adam's: the reciprocal of the first bias correction, that of the second one's root, and epsilon.
    f32 corrections[2], epsilon;
    u32 is_first, is_skipped;
};
