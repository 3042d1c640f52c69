// NVRTC has `assert` built in, but it heeds NDEBUG only as an option. This header heeds it at each
// inclusion, so it has no guard.
#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) \
    ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))
#endif
