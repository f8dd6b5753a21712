// Too few warps to hide the latency of DRAM: each thread has one load in flight.
#include <cuda_fp16.h>

#include "launch.cuh"

// One block for each SM walks a vector in place.
__global__ void rescale(float *values, const float *__restrict__ total, int count) {
  float factor = 1 / *total;
#pragma unroll 4
  for (int i = global_x(); i < count; i += gridDim.x * blockDim.x) values[i] *= factor;
}

using Eight = float4;  // of halves

__device__ __half2 *pairs(Eight &eight) { return reinterpret_cast<__half2 *>(&eight); }

__device__ __half warp_total(__half value) {
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(~0u, value, mask);
  return value;
}

// 33 blocks normalize a long row of halves each.
__global__ void half_norm(const Eight *in, const Eight *weights, Eight *out, int eights, float epsilon) {
  __shared__ __half sums[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  size_t row = size_t(blockIdx.x) * eights;
  __half squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < eights; i += blockDim.x) {
    Eight v = in[row + i];
    for (int p = 0; p < 4; ++p) {
      __half2 pair = pairs(v)[p];
      squares = __hfma(pair.y, pair.y, __hfma(pair.x, pair.x, squares));
    }
  }
  squares = warp_total(squares);
  if (lane == 0) sums[warp] = squares;
  __syncthreads();
  if (warp == 0) sums[0] = warp_total(lane < blockDim.x / 32 ? sums[lane] : __half(0));
  __syncthreads();
  __half2 factor = __float2half2_rn(rsqrtf(float(sums[0]) + epsilon));
#pragma unroll 1
  for (int i = threadIdx.x; i < eights; i += blockDim.x) {
    Eight v = in[row + i], w = weights[i];
    for (int p = 0; p < 4; ++p) pairs(v)[p] = pairs(v)[p] * factor * pairs(w)[p];
    out[row + i] = v;
  }
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int COUNT = 500000, ROWS = 33, EIGHTS = 8192;
  if (wanted("rescale")) rescale<<<70, 256>>>(device_array<float>(COUNT), device_array<float>(1), COUNT);
  if (wanted("half_norm")) {
    Eight *in = device_array<Eight>(ROWS * EIGHTS), *out = device_array<Eight>(ROWS * EIGHTS);
    half_norm<<<ROWS, 256>>>(in, device_array<Eight>(EIGHTS), out, EIGHTS, 1e-6f);
  }
  return cudaDeviceSynchronize();
}
