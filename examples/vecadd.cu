extern "C" __global__ void add(float* sum, const float* a, const float* b, size_t len) {
    const size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < len) sum[i] = a[i] + b[i];
}
