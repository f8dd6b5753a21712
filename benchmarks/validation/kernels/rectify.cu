// Clamps 2^25 floats at zero: one or four for each thread, directly or by way of shared memory.
#include "launch.cuh"

constexpr int COUNT = 1 << 25, THREADS = 1024;

// Four stores of a word each, as the output is not known to be aligned.
__device__ void store_clamped(float *out, float4 values) {
  out[0] = fmaxf(values.x, 0), out[1] = fmaxf(values.y, 0);
  out[2] = fmaxf(values.z, 0), out[3] = fmaxf(values.w, 0);
}

template <typename T> __device__ T through_shared(T value) {
  __shared__ T held[THREADS];
  held[threadIdx.x] = value;
  __syncthreads();
  return held[threadIdx.x];
}

__global__ void one_direct(const float *in, float *out) {
  int i = global_x();
  out[i] = fmaxf(in[i], 0);
}

__global__ void one_staged(const float *in, float *out) {
  int i = global_x();
  if (i < COUNT) out[i] = fmaxf(through_shared(in[i]), 0);
}

__global__ void four_direct(const float4 *in, float *out) {
  int i = global_x();
  if (i < COUNT / 4) store_clamped(out + 4 * i, in[i]);
}

__global__ void four_staged(const float4 *in, float *out) {
  int i = global_x();
  if (i < COUNT / 4) store_clamped(out + 4 * i, through_shared(in[i]));
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int BLOCKS = COUNT / THREADS;
  float *in = device_array<float>(COUNT), *out = device_array<float>(COUNT);
  auto *quads = reinterpret_cast<float4 *>(in);
  if (wanted("one_direct")) one_direct<<<BLOCKS, THREADS>>>(in, out);
  if (wanted("one_staged")) one_staged<<<BLOCKS, THREADS>>>(in, out);
  if (wanted("four_direct")) four_direct<<<BLOCKS / 4, THREADS>>>(quads, out);
  if (wanted("four_staged")) four_staged<<<BLOCKS / 4, THREADS>>>(quads, out);
  return cudaDeviceSynchronize();
}
