// Very many blocks that each do next to nothing, so that starting them counts.
#include <cuda_fp16.h>

#include "launch.cuh"

__global__ void fill_halves(__half *out, int count, float value) {
  int i = global_x();
  if (i < count) out[i] = __float2half(value);
}

int main() {
  constexpr int COUNT = 1 << 24;
  fill_halves<<<COUNT / 256, 256>>>(device_array<__half>(COUNT), COUNT, 1);
  return cudaDeviceSynchronize();
}
