// Sums of blocks of 2^24 integers.
// The tree is unrolled for blocks of up to 1024, so most steps are only barriers.
#include "launch.cuh"

constexpr unsigned COUNT = 1 << 24, THREADS = 128;

__device__ __forceinline__ void fold(int *sums, int *out) {
  unsigned me = threadIdx.x;
#pragma unroll
  for (unsigned half = 512; half > 32; half /= 2) {
    if (me < half && 2 * half <= blockDim.x) sums[me] += sums[me + half];
    __syncthreads();
  }
  if (me < 32) fold_in_warp(sums, me);
  if (me == 0) out[blockIdx.x] = sums[0];
}

__global__ void in_global(int *in, int *out, unsigned count) {
  if (unsigned(global_x()) < count) fold(in + blockIdx.x * blockDim.x, out);
}

__global__ void in_shared(int *in, int *out, unsigned count) {
  __shared__ int sums[THREADS];
  unsigned i = global_x();
  if (i >= count) return;
  sums[threadIdx.x] = in[i];
  __syncthreads();
  fold(sums, out);
}

__global__ void four_loads(int *in, int *out, unsigned count) {
  __shared__ int sums[THREADS];
  unsigned first = 4 * blockIdx.x * blockDim.x + threadIdx.x;
  int sum = 0;
  if (first + 3 * blockDim.x < count)
    for (int part = 0; part < 4; ++part) sum += in[first + part * blockDim.x];
  sums[threadIdx.x] = sum;
  __syncthreads();
  fold(sums, out);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int BLOCKS = COUNT / THREADS;
  int *in = device_array<int>(COUNT), *out = device_array<int>(BLOCKS);
  if (wanted("in_global")) in_global<<<BLOCKS, THREADS>>>(in, out, COUNT);
  if (wanted("in_shared")) in_shared<<<BLOCKS, THREADS>>>(in, out, COUNT);
  if (wanted("four_loads")) four_loads<<<BLOCKS / 4, THREADS>>>(in, out, COUNT);
  return cudaDeviceSynchronize();
}
