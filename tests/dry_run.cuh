// Is included before a .cu file, so that it runs without a GPU and lists its launches in LAUNCH_LOG.
#include <cuda_runtime.h>

#include <cstdio>

inline cudaError_t log_launch(const cudaLaunchConfig_t* config, const char* launcher) {
  FILE* log = fopen(LAUNCH_LOG, "a");
  fprintf(log, "%u %zu %s\n", config->blockDim.x, config->dynamicSmemBytes, launcher);
  fclose(log);
  return cudaSuccess;
}

#define cudaGetDevice(device) (*(device) = 0, cudaSuccess)
#define cudaFuncGetAttributes(attributes, ...) (*(attributes) = {}, cudaSuccess)
#define cudaFuncSetAttribute(...) cudaSuccess
#define cudaMemsetAsync(...) cudaSuccess
// The real call stays, so that its kernel and arguments are compiled.
#define cudaLaunchKernelEx(config, ...) \
  (config == nullptr ? cudaLaunchKernelEx(config, __VA_ARGS__) : log_launch(config, __PRETTY_FUNCTION__))
