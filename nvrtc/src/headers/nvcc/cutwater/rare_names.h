// Names that nvcc has and few sources use. A program gets them only if it fails without them, so they
// never disturb one that defines its own. Functions are templates, so that a real one always wins.
#pragma once
#define CUTWATER_RARE_NAMES

// Below sm_90 the assembler refuses these, as it does for nvcc.
template <class = void> inline void cudaGridDependencySynchronize() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}
template <class = void> inline void cudaTriggerProgrammaticLaunchCompletion() {
    asm volatile("griddepcontrol.launch_dependents;");
}

// From 12.3 on, CUDA's headers keep the file that defines these from NVRTC. CUDA 11 has none.
#if __CUDACC_VER_MAJOR__ < 12 || __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#endif

#define M_LOG10Ef (static_cast<float>(M_LOG10E))
#define M_LN10f (static_cast<float>(M_LN10))
#define M_PI_4f (static_cast<float>(M_PI_4))
#define M_1_PIf (static_cast<float>(M_1_PI))
#define M_2_PIf (static_cast<float>(M_2_PI))
#define M_2_SQRTPIf (static_cast<float>(M_2_SQRTPI))

// The intrinsics are no constant expressions, so each count also has a form for the compiler to work out.
constexpr int __cutwater_ones(unsigned long long __x) { return __x ? 1 + __cutwater_ones(__x & (__x - 1)) : 0; }
constexpr int __cutwater_width(unsigned long long __x) { return __x ? 1 + __cutwater_width(__x >> 1) : 0; }
#undef __builtin_clz
#undef __builtin_clzll
#undef __builtin_popcount
#undef __builtin_popcountll
#define CUTWATER_COUNT(name, T, constant, narrow, wide)                                       \
    template <class = void> constexpr int __builtin_##name(T __x) {                           \
        return __builtin_is_constant_evaluated() ? constant : sizeof(T) == 4 ? narrow : wide; \
    }
#define CUTWATER_COUNTS(suffix, T)                                                                       \
    CUTWATER_COUNT(popcount##suffix, T, __cutwater_ones(__x), __popc(__x), __popcll(__x))                \
    CUTWATER_COUNT(clz##suffix, T, 8 * int(sizeof(T)) - __cutwater_width(__x), __clz(__x), __clzll(__x)) \
    CUTWATER_COUNT(ctz##suffix, T, __cutwater_ones(~__x & (__x - 1)), __clz(__brev(__x)), __clzll(__brevll(__x)))
CUTWATER_COUNTS(, unsigned) CUTWATER_COUNTS(l, unsigned long) CUTWATER_COUNTS(ll, unsigned long long)
#undef CUTWATER_COUNT
#undef CUTWATER_COUNTS

#define CUTWATER_MATH(T, name) \
    template <class... _Xs> inline T __builtin_##name(_Xs... __xs) { return ::name(T(__xs)...); }
#define CUTWATER_BOTH(name) CUTWATER_MATH(double, name) CUTWATER_MATH(float, name##f)
CUTWATER_BOTH(ceil) CUTWATER_BOTH(copysign) CUTWATER_BOTH(exp) CUTWATER_BOTH(fabs) CUTWATER_BOTH(floor)
CUTWATER_BOTH(fma) CUTWATER_BOTH(fmax) CUTWATER_BOTH(fmin) CUTWATER_BOTH(log) CUTWATER_BOTH(sqrt)
#undef CUTWATER_MATH
#undef CUTWATER_BOTH

#ifndef __always_inline
#define __always_inline __forceinline__
#endif

namespace std {
template <class _Tp> constexpr _Tp* launder(_Tp* __x) noexcept { return __x; }
}
