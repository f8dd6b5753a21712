// The dot product of two vectors of 2^20 floats: one atomic for each thread, or a tree for each block.
#include "launch.cuh"

constexpr int COUNT = 1 << 20, THREADS = 256;

__global__ void dot_atomic(float *a, float *b, float *total, int count) {
  int i = global_x();
  if (i < count) atomicAdd(total, a[i] * b[i]);
}

__global__ void dot_tree(float *a, float *b, float *totals, int count) {
  extern __shared__ float sums[];
  int i = global_x();
  sums[threadIdx.x] = i < count ? a[i] * b[i] : 0;
  __syncthreads();
  fold_halves(sums);
  if (threadIdx.x == 0) totals[blockIdx.x] = sums[0];
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int BLOCKS = COUNT / THREADS;
  float *a = device_array<float>(COUNT), *b = device_array<float>(COUNT), *out = device_array<float>(BLOCKS);
  if (wanted("dot_atomic")) dot_atomic<<<BLOCKS, THREADS>>>(a, b, out, COUNT);
  if (wanted("dot_tree")) dot_tree<<<BLOCKS, THREADS, THREADS * sizeof(float)>>>(a, b, out, COUNT);
  return cudaDeviceSynchronize();
}
