// What the programs share. Each launch has a kernel of its own, so that its name identifies it.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int SMS = 132, MIB = 1 << 20;

template <typename T> T *zeros(size_t count) {
  T *array;
  cudaMalloc(&array, count * sizeof(T));
  cudaMemset(array, 0, count * sizeof(T));
  return array;
}

// An array whose element i is value(i).
template <typename T, typename F> T *filled(size_t count, F value) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; i++) values[i] = value(i);
  T *array;
  cudaMalloc(&array, count * sizeof(T));
  cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  return array;
}

__host__ __device__ inline unsigned scrambled(unsigned x) {
  x *= 0x9E3779B1u;
  x ^= x >> 15;
  x *= 0x2C1B3C6Du;
  return x ^ x >> 13;
}

// Floats from 0.5 to 1.5.
inline float *random_floats(size_t count) {
  return filled<float>(count, [](size_t i) { return 0.5f + scrambled(i) % 4096 / 4096.f; });
}

__device__ inline int global_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int global_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

inline int finish() {
  cudaError_t status = cudaDeviceSynchronize();
  if (!status) status = cudaGetLastError();
  if (status) puts(cudaGetErrorName(status));
  return status;
}
