// What every family's main needs. No kernel's path depends on its data, so arrays are left as allocated.
#pragma once
#include <cstring>

template <typename T> T *device_array(size_t count) {
  T *array;
  cudaMalloc(&array, count * sizeof(T));
  return array;
}

// The arguments name the kernels to launch. With none, all are launched.
struct Choice {
  int count;
  char **names;

  bool operator()(const char *kernel) const {
    for (int i = 1; i < count; ++i)
      if (!strcmp(names[i], kernel)) return true;
    return count == 1;
  }
};

__device__ inline int global_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int global_y() { return blockIdx.y * blockDim.y + threadIdx.y; }
__device__ inline float4 &quad(float &first) { return reinterpret_cast<float4 &>(first); }

// Older compilers divide to count a loop's rounds before they unroll it. This makes newer ones do the same.
__device__ inline unsigned trips(int first, int end, unsigned stride) {
  return first < end ? (end - 1 - first) / stride + 1 : 0;
}

// Sums a block's values into sums[0], with half as many threads at each step.
__device__ inline void fold_halves(float *sums) {
  int me = threadIdx.x;
  for (int half = blockDim.x / 2; half > 0; half >>= 1) {
    if (me < half) sums[me] += sums[me + half];
    __syncthreads();
  }
}

// The last 64 values, by one warp in lockstep.
template <typename T> __device__ void fold_in_warp(volatile T *sums, unsigned me) {
#pragma unroll
  for (int half = 32; half > 0; half /= 2) sums[me] += sums[me + half];
}
