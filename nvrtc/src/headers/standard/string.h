// NVRTC has `memcpy` and `memset` built in, and device code has nothing else of this header.
