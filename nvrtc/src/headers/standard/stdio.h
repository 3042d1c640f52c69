// NVRTC has `printf` built in, and device code has nothing else of this header.
