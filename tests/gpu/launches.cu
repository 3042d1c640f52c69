// Passes each thread's number through the far end of the dynamic shared memory.
extern "C" __global__ void through_shared(unsigned* out, unsigned words) {
    extern __shared__ unsigned shared[];
    __shared__ unsigned offset;
    if (threadIdx.x == 0) offset = 100;
    shared[words - 1 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = shared[words - blockDim.x + threadIdx.x] + offset;
}

// Ends only if all blocks run at once.
extern "C" __global__ void meet(unsigned* arrived) {
    if (threadIdx.x != 0) return;
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
}

extern "C" {
__constant__ float weights[2];
__device__ float total = 1;
}

extern "C" __global__ void accumulate() { total += weights[0] * weights[1]; }

#if __CUDA_ARCH__ >= 900
// Adds the block's rank in its cluster, once the kernel before has ended.
extern "C" __global__ void add_rank(unsigned* out) {
    unsigned rank;
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    out[blockIdx.x] += rank;
}
#endif

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
struct alignas(64) TensorMap {
    char opaque[128];
};

// Copies the 2 x 4 tile at a row and a column.
extern "C" __global__ void load_tile(float* out, const __grid_constant__ TensorMap map, int row, int column) {
    __shared__ alignas(128) float tile[8];
    __shared__ unsigned long long barrier;
    const unsigned to = __cvta_generic_to_shared(tile), done = __cvta_generic_to_shared(&barrier);
    asm volatile(
        "{\n"
        ".reg .pred arrived;\n"
        "mbarrier.init.shared.b64 [%1], 1;\n"
        "fence.proxy.async;\n"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 32;\n"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];\n"
        "wait: mbarrier.try_wait.parity.shared.b64 arrived, [%1], 0;\n"
        "@!arrived bra wait;\n"
        "}" ::"r"(to), "r"(done), "l"(&map), "r"(column), "r"(row)
        : "memory");
    for (int i = 0; i < 8; ++i) out[i] = tile[i];
}
#endif
