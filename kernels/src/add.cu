// sum = a + b, for any length and any alignment.

// Each type is its bits and an addition in f32, so that no CUDA header is needed.
struct F32 {
    using Bits = float;
    static __device__ Bits add(Bits a, Bits b) { return a + b; }
};

struct F16 {
    using Bits = unsigned short;
    static __device__ float widen(Bits x) {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
        return wide;
    }
    static __device__ Bits add(Bits a, Bits b) {
        Bits sum;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(sum) : "f"(widen(a) + widen(b)));
        return sum;
    }
};

struct BF16 {
    using Bits = unsigned short;
    static __device__ float widen(Bits x) { return __uint_as_float(unsigned(x) << 16); }
    static __device__ Bits add(Bits a, Bits b) {
        const float sum = widen(a) + widen(b);
#if __CUDA_ARCH__ >= 800
        Bits narrow;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(sum));
        return narrow;
#else
        // To nearest, ties to even. The carry would turn a NaN into a number.
        const unsigned bits = __float_as_uint(sum);
        return sum != sum ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
};

constexpr unsigned PACK_BYTES = 16;

template <typename Bits>
union Pack {
    static constexpr unsigned LEN = PACK_BYTES / sizeof(Bits);
    uint4 whole;
    Bits lanes[LEN];
};

template <bool ALIGNED, typename Bits>
__device__ Pack<Bits> load(const Bits* from) {
    Pack<Bits> pack;
    if constexpr (ALIGNED) {
        pack.whole = __ldg(reinterpret_cast<const uint4*>(from));
    } else {
        // A warp still reads whole cache lines; only the instruction count grows.
#pragma unroll
        for (unsigned lane = 0; lane < pack.LEN; ++lane) pack.lanes[lane] = __ldg(from + lane);
    }
    return pack;
}

template <typename T, bool ALIGNED, typename Bits>
__device__ void add_pack(Bits* sum, const Bits* a, const Bits* b) {
    Pack<Bits> x = load<ALIGNED>(a);
    const Pack<Bits> y = load<ALIGNED>(b);
#pragma unroll
    for (unsigned lane = 0; lane < x.LEN; ++lane) x.lanes[lane] = T::add(x.lanes[lane], y.lanes[lane]);
    // An intrinsic, because the compiler splits a plain store of a union into its lanes.
    __stwb(reinterpret_cast<uint4*>(sum), x.whole);
}

// Thread i takes the i-th aligned pack of `sum`. The first and the last pack may stick out of the
// vector, and go element by element.
template <typename T, typename Bits = typename T::Bits>
__device__ void add(Bits* __restrict__ sum, const Bits* __restrict__ a, const Bits* __restrict__ b, long long len) {
    constexpr long long LEN = Pack<Bits>::LEN;
    const auto skew = [](const Bits* p) { return unsigned(reinterpret_cast<size_t>(p)) % PACK_BYTES; };
    const long long thread = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
    const long long first = thread * LEN - skew(sum) / unsigned(sizeof(Bits));
    if (first < 0 || first + LEN > len) {
#pragma unroll 1
        for (long long i = max(first, 0ll); i < min(first + LEN, len); ++i) sum[i] = T::add(a[i], b[i]);
    } else if (skew(a) == skew(sum) && skew(b) == skew(sum)) {
        add_pack<T, true>(sum + first, a + first, b + first);
    } else {
        add_pack<T, false>(sum + first, a + first, b + first);
    }
}

#define KERNEL(name, T)                                                                             \
    extern "C" __global__ void name(T::Bits* sum, const T::Bits* a, const T::Bits* b, long long len) { \
        add<T>(sum, a, b, len);                                                                     \
    }

KERNEL(add_f32, F32)
KERNEL(add_f16, F16)
KERNEL(add_bf16, BF16)
