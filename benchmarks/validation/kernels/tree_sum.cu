// Sums of blocks of 2^25 floats, by the textbook's steps from a divergent tree to an unrolled warp.
#include "launch.cuh"

constexpr int COUNT = 1 << 25, THREADS = 256;

// Each thread brings in one value, or the sum of two.
template <int LOADS, typename Fold> __device__ void sum_block(float *in, float *out, Fold fold) {
  __shared__ float sums[THREADS];
  unsigned first = blockIdx.x * blockDim.x * LOADS + threadIdx.x;
  sums[threadIdx.x] = LOADS == 1 ? in[first] : in[first] + in[first + blockDim.x];
  __syncthreads();
  fold(sums);
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

__global__ void by_remainder(float *in, float *out) {
  sum_block<1>(in, out, [](float *sums) {
    for (unsigned gap = 1; gap < blockDim.x; gap *= 2) {
      if (threadIdx.x % (2 * gap) == 0) sums[threadIdx.x] += sums[threadIdx.x + gap];
      __syncthreads();
    }
  });
}

__global__ void by_stride(float *in, float *out) {
  sum_block<1>(in, out, [](float *sums) {
    for (unsigned gap = 1; gap < blockDim.x; gap *= 2) {
      unsigned place = 2 * gap * threadIdx.x;
      if (place < blockDim.x) sums[place] += sums[place + gap];
      __syncthreads();
    }
  });
}

__global__ void by_halves(float *in, float *out) {
  sum_block<1>(in, out, [](float *sums) { fold_halves(sums); });
}

__global__ void two_loads(float *in, float *out) {
  sum_block<2>(in, out, [](float *sums) { fold_halves(sums); });
}

__global__ void warp_finish(float *in, float *out) {
  sum_block<2>(in, out, [](float *sums) {
    for (unsigned half = blockDim.x / 2; half > 32; half /= 2) {
      if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
      __syncthreads();
    }
    if (threadIdx.x < 32) fold_in_warp(sums, threadIdx.x);
  });
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int BLOCKS = COUNT / THREADS;
  float *in = device_array<float>(COUNT), *out = device_array<float>(BLOCKS);
  if (wanted("by_remainder")) by_remainder<<<BLOCKS, THREADS>>>(in, out);
  if (wanted("by_stride")) by_stride<<<BLOCKS, THREADS>>>(in, out);
  if (wanted("by_halves")) by_halves<<<BLOCKS, THREADS>>>(in, out);
  if (wanted("two_loads")) two_loads<<<BLOCKS / 2, THREADS>>>(in, out);
  if (wanted("warp_finish")) warp_finish<<<BLOCKS / 2, THREADS>>>(in, out);
  return cudaDeviceSynchronize();
}
