/* A library that answers the loader's questions and nothing else. Macros choose which one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if defined DRIVER
int cuDriverGetVersion(int *version) { *version = CUDA * 1000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 7 : 0; return 0; }
/* Says which process started it, since a real one could never be closed there again. */
int cuInit(unsigned flags) {
  fprintf(stderr, "started %d in %d\n", DRIVER, getpid());
  return DRIVER;
}

#elif defined CUBLASLT
int cublasLtGetProperty(int which, int *value) { *value = which ? 0 : CUDA; return 0; }

#elif defined NCCL
#define QUOTED(x) #x
#define TEXT(x) QUOTED(x)
int ncclGetVersion(int *version) { *version = 20003 + NCCL * 100; return 0; }
__attribute__((constructor)) static void announce(void) {
  fputs("opened NCCL version 2." TEXT(NCCL) ".3+cuda" TEXT(CUDA) ".0\n", stderr);
}

#elif defined PART
int cudnnGetProperty(int which, int *value) { *value = which ? 8 : 9; return 0; }
size_t cudnnGetCudartVersion(void) { return CUDA ? CUDA * 1000 : (abort(), 0); }
__attribute__((constructor)) static void announce(void) { fprintf(stderr, "opened %d in %d\n", CUDA, getpid()); }

#elif defined FRONT
/* Like the real one, it takes whichever part answers to the name, or ends the process. */
static void *from_part(const char *name) {
  void *part = dlopen("libcudnn_graph.so.9", RTLD_NOW);
  if (!part) abort();
  return dlsym(part, name);
}
int cudnnGetProperty(int which, int *value) {
  return ((int (*)(int, int *))from_part("cudnnGetProperty"))(which, value);
}
size_t cudnnGetCudartVersion(void) { return ((size_t (*)(void))from_part("cudnnGetCudartVersion"))(); }
#endif
