// One thread does 131,072 multiply-adds, in one chain or in eight.
#include "launch.cuh"

template <int CHAINS> __device__ void iterate(float *out, float seed, float scale, float shift) {
  float values[CHAINS];
  for (int c = 0; c < CHAINS; ++c) values[c] = seed + c;
#pragma unroll 1
  for (int round = 0; round < 4096; ++round) {
#pragma unroll
    for (int step = 0; step < 32; ++step) values[step % CHAINS] = fmaf(values[step % CHAINS], scale, shift);
  }
  for (int c = 1; c < CHAINS; ++c) values[0] += values[c];
  *out = values[0];
}

__global__ void one_chain(float *out, float seed, float scale, float shift) {
  iterate<1>(out, seed, scale, shift);
}

__global__ void eight_chains(float *out, float seed, float scale, float shift) {
  iterate<8>(out, seed, scale, shift);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *out = device_array<float>(1);
  if (wanted("one_chain")) one_chain<<<1, 1>>>(out, 1, 0.5f, 1);
  if (wanted("eight_chains")) eight_chains<<<1, 1>>>(out, 1, 0.5f, 1);
  return cudaDeviceSynchronize();
}
