// Checks the stand-in headers against the compiler's own arithmetic.
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

// A limit has the type that its own type is promoted to.
#define RANGE(S, U, bits, MIN, MAX, UMAX)                                          \
    static_assert(sizeof(S) * CHAR_BIT == bits && sizeof(U) == sizeof(S));         \
    static_assert(UMAX == (U)-1 && MAX == (S)((U)-1 >> 1) && MIN == -MAX - 1);     \
    static_assert(MIN < 0 && same<decltype(MIN), decltype(+(S)0)>);               \
    static_assert(same<decltype(MAX), decltype(+(S)0)> && same<decltype(UMAX), decltype(+(U)0)>);
#define FAMILY(kind, KIND, bits) \
    RANGE(std::int##kind##_t, std::uint##kind##_t, bits, INT##KIND##_MIN, INT##KIND##_MAX, UINT##KIND##_MAX)
#define WIDTH(n)                                                                   \
    FAMILY(n, n, n) FAMILY(_least##n, _LEAST##n, n) FAMILY(_fast##n, _FAST##n, n)  \
    static_assert(same<decltype(INT##n##_C(1)), decltype(+int##n##_t())>);         \
    static_assert(same<decltype(UINT##n##_C(1)), decltype(+uint##n##_t())>);

WIDTH(8) WIDTH(16) WIDTH(32) WIDTH(64) FAMILY(ptr, PTR, 64) FAMILY(max, MAX, 64)
RANGE(signed char, unsigned char, 8, SCHAR_MIN, SCHAR_MAX, UCHAR_MAX)
RANGE(short, unsigned short, 16, SHRT_MIN, SHRT_MAX, USHRT_MAX)
RANGE(int, unsigned, 32, INT_MIN, INT_MAX, UINT_MAX)
RANGE(long, unsigned long, HOST_LONG_BYTES * 8, LONG_MIN, LONG_MAX, ULONG_MAX)
RANGE(long long, unsigned long long, 64, LLONG_MIN, LLONG_MAX, ULLONG_MAX)
RANGE(std::ptrdiff_t, std::size_t, 64, PTRDIFF_MIN, PTRDIFF_MAX, SIZE_MAX)
static_assert(char(CHAR_MIN) == CHAR_MIN && char(CHAR_MAX) == CHAR_MAX && CHAR_MAX - CHAR_MIN == 255);

#if SIZE_MAX != UINT64_C(0xffffffffffffffff) || INT32_MIN >= 0
#error the limits must work in the preprocessor
#endif

static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f);
static_assert(DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022 && DBL_EPSILON == 0x1p-52);
static_assert(FLT_TRUE_MIN == 0x1p-149f && DBL_TRUE_MIN == 0x1p-1074);
static_assert(same<decltype(INFINITY), float> && same<decltype(NAN), float>);
static_assert(-INFINITY < -FLT_MAX && HUGE_VAL > DBL_MAX && NAN != NAN);

__device__ constexpr bool is_one(double x) { return x > 1 - 3 * DBL_EPSILON && x < 1 + 3 * DBL_EPSILON; }
static_assert(M_PI == 0x1.921fb54442d18p1 && M_E == 0x1.5bf0a8b145769p1 && M_LN2 == 0x1.62e42fefa39efp-1);
static_assert(M_PI_2 * 2 == M_PI && M_PI_4 * 4 == M_PI && M_1_PI * 2 == M_2_PI && is_one(M_PI * M_1_PI));
static_assert(is_one(M_LN2 * M_LOG2E) && is_one(M_LN10 * M_LOG10E) && M_SQRT1_2 * 2 == M_SQRT2);
static_assert(is_one(M_SQRT2 * M_SQRT1_2) && is_one(M_2_SQRTPI * M_2_SQRTPI * M_PI_4));

struct Record { char tag; double values[3]; };
static_assert(offsetof(Record, values[1]) == 16);
static_assert(same<decltype(std::exp(1.0f)), float> && same<decltype(std::abs(1.0)), double>);
static_assert(same<decltype(fmax(1.0f, 0.0f)), float> && same<decltype(std::fmax(1.0f, 0.0)), double>);
static_assert(same<decltype(std::sqrt(2)), double> && same<decltype(pow(2, 3u)), double>);
