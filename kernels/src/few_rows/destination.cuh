// Where a lane's four sums of one tile and band go, and what is added to them.
#pragma once
#include "epilogue.cuh"
#include "fragments.cuh"

// Item `i` is `i % 2` rows and `i / 2 * 8` features from the first.
struct Destination {
    Output* first;
    // How many there are from the first on.
    int rows, features;
    Pack<Bias, 1> biases[2];
    Pack<Residual, 1> residuals[4];

    INLINE bool exists(int item) const { return item % 2 < rows && item / 2 * 8 < features; }

    // It is apart from `finish`, so that the loads can start long before the sums are ready.
    INLINE void find(Output* output, const Bias* bias, const Residual* residual, const Epilogue& epilogue, u32 row, u32 feature) {
        *this = {output + offset_of(epilogue.output_strides, row, feature), int(epilogue.rows - row), int(epilogue.features - feature)};
        if (bias) {
            bias += feature * epilogue.bias_stride;
            UNROLLED for (int lower = 0; lower < 2; ++lower)
                if (exists(2 * lower)) biases[lower] = load_fresh<1>(bias + 8 * lower * epilogue.bias_stride);
        }
        if (residual) {
            residual += offset_of(epilogue.residual_strides, row, feature);
            UNROLLED for (int item = 0; item < 4; ++item)
                if (exists(item)) residuals[item] = load_fresh<1>(residual + offset_of(epilogue.residual_strides, item % 2, item / 2 * 8));
        }
    }

    INLINE void finish(const Epilogue& epilogue, const Sums& sums, const Sums& of_gate) const {
        Output results[4];
        UNROLLED for (int item = 0; item < 4; ++item)
            results[item] = epilogue.result(sums.of[item / 2][item % 2], of_gate.of[item / 2][item % 2], biases[item / 2], residuals[item]);
        UNROLLED for (int item = 0; item < 4; ++item)
            if (exists(item)) first[offset_of(epilogue.output_strides, item % 2, item / 2 * 8)] = results[item];
    }
};
