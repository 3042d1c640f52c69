// From a sum to an element of the output.
//
// Given: Bias, Residual, Output, IS_GATED and `activate`.
#pragma once
#include "loads.cuh"

// `launch.rs` fills it. Strides are along the rows and along the features.
struct Epilogue {
    u64 output_strides[2], residual_strides[2], bias_stride;
    alignas(8) u32 rows, features;
    alignas(8) f32 alpha, beta;

    INLINE Output result(f32 sum, f32 of_gate, Pack<Bias, 1> bias, Pack<Residual, 1> residual) const {
        f32 value = alpha * sum + widen(bias[0]);
        if constexpr (IS_GATED) value *= activate(of_gate);
        value += beta * widen(residual[0]);
        return convert<Output>(IS_GATED ? value : activate(value));
    }
};

INLINE u64 offset_of(const u64 (&strides)[2], u32 row, u32 feature) { return row * strides[0] + feature * strides[1]; }
