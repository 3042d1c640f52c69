// NVRTC has the functions built in, but none of the constants.
#pragma once

// NVRTC has no `__builtin_inff` or `__builtin_nanf`. These keywords are constant expressions too.
#ifndef INFINITY
#define INFINITY __INFINITY__
#endif
#ifndef NAN
#define NAN __NAN__
#endif
#ifndef HUGE_VALF
#define HUGE_VALF INFINITY
#endif
#ifndef HUGE_VAL
#define HUGE_VAL (static_cast<double>(INFINITY))
#endif

#ifndef M_E
#define M_E 2.71828182845904523536
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.44269504088896340736
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.434294481903251827651
#endif
#ifndef M_LN2
#define M_LN2 0.693147180559945309417
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.785398163397448309616
#endif
#ifndef M_1_PI
#define M_1_PI 0.318309886183790671538
#endif
#ifndef M_2_PI
#define M_2_PI 0.636619772367581343076
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.707106781186547524401
#endif

// C++ computes in double where an argument is an integer, or the two differ. NVRTC's overloads
// alone leave `sqrt(n)` and `fmax(x, 0.0)` ambiguous. Where one of them fits exactly, it still wins.
// The names are reserved ones, because kernels define macros such as D and T.
template <class> struct __cutwater_number {};
#define CUTWATER_NUMBER(T) template <> struct __cutwater_number<T> { typedef void __is; };
CUTWATER_NUMBER(bool) CUTWATER_NUMBER(char) CUTWATER_NUMBER(signed char)
CUTWATER_NUMBER(unsigned char) CUTWATER_NUMBER(short) CUTWATER_NUMBER(unsigned short)
CUTWATER_NUMBER(int) CUTWATER_NUMBER(unsigned) CUTWATER_NUMBER(long) CUTWATER_NUMBER(unsigned long)
CUTWATER_NUMBER(long long) CUTWATER_NUMBER(unsigned long long) CUTWATER_NUMBER(float)
CUTWATER_NUMBER(double)

#define CUTWATER_ONLY_NUMBER(T) class = typename __cutwater_number<T>::__is
#define CUTWATER_UNARY(f)                         \
    template <class _X, CUTWATER_ONLY_NUMBER(_X)> \
    __device__ inline double f(_X __x) { return ::f(double(__x)); }
#define CUTWATER_BINARY(f)                                                            \
    template <class _X, class _Y, CUTWATER_ONLY_NUMBER(_X), CUTWATER_ONLY_NUMBER(_Y)> \
    __device__ inline double f(_X __x, _Y __y) { return ::f(double(__x), double(__y)); }
CUTWATER_UNARY(acos) CUTWATER_UNARY(acosh) CUTWATER_UNARY(asin) CUTWATER_UNARY(asinh)
CUTWATER_UNARY(atan) CUTWATER_UNARY(atanh) CUTWATER_UNARY(cbrt) CUTWATER_UNARY(ceil)
CUTWATER_UNARY(cos) CUTWATER_UNARY(cosh) CUTWATER_UNARY(erf) CUTWATER_UNARY(erfc)
CUTWATER_UNARY(exp) CUTWATER_UNARY(exp2) CUTWATER_UNARY(expm1) CUTWATER_UNARY(fabs)
CUTWATER_UNARY(floor) CUTWATER_UNARY(lgamma) CUTWATER_UNARY(log) CUTWATER_UNARY(log10)
CUTWATER_UNARY(log1p) CUTWATER_UNARY(log2) CUTWATER_UNARY(nearbyint) CUTWATER_UNARY(rint)
CUTWATER_UNARY(round) CUTWATER_UNARY(sin) CUTWATER_UNARY(sinh) CUTWATER_UNARY(sqrt)
CUTWATER_UNARY(tan) CUTWATER_UNARY(tanh) CUTWATER_UNARY(tgamma) CUTWATER_UNARY(trunc)
CUTWATER_BINARY(atan2) CUTWATER_BINARY(copysign) CUTWATER_BINARY(fdim) CUTWATER_BINARY(fmax)
CUTWATER_BINARY(fmin) CUTWATER_BINARY(fmod) CUTWATER_BINARY(hypot) CUTWATER_BINARY(pow)
CUTWATER_BINARY(remainder)
#undef CUTWATER_NUMBER
#undef CUTWATER_ONLY_NUMBER
#undef CUTWATER_UNARY
#undef CUTWATER_BINARY
