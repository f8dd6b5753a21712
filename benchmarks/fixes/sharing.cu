// Kernels whose threads share memory or wait for each other, each with and without its fix.
#include <cuda_pipeline.h>

#include "common.cuh"

constexpr int LONG = 1 << 24;

// The Gram matrices of tiles of 32 by 32, whose rows are padded or not.
template <bool FIXED> __global__ void gram(const float *in, float *out) {
  __shared__ float tile[32][32 + FIXED];
  int x = threadIdx.x, first = blockIdx.x * 1024;
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][x] = in[first + 32 * y + x];
  __syncthreads();
  float sums[4] = {};
  for (int k = 0; k < 32; k++)
    for (int r = 0; r < 4; r++) sums[r] += tile[threadIdx.y + 8 * r][k] * tile[x][k];
  for (int r = 0; r < 4; r++) out[first + 32 * (threadIdx.y + 8 * r) + x] = sums[r];
}

// Each thread sums a run of 16 values in place. The runs are padded or not.
template <bool FIXED> __global__ void run_sums(const float *in, float *out) {
  __shared__ float runs[256 * 17];
  auto at = [](int i) { return FIXED ? i + i / 16 : i; };
  for (int k = 0; k < 16; k++) runs[at(256 * k + threadIdx.x)] = in[blockIdx.x * 4096 + 256 * k + threadIdx.x];
  __syncthreads();
  float sum = 0, *own = runs + at(16 * threadIdx.x);
  for (int k = 0; k < 16; k++) own[k] = sum += own[k];
  __syncthreads();
  for (int k = 0; k < 16; k++) out[blockIdx.x * 4096 + 256 * k + threadIdx.x] = runs[at(256 * k + threadIdx.x)];
}

// A block's least value, by a tree with a barrier at each level, or by shuffles.
template <bool FIXED> __global__ void least(const float *in, float *out) {
  __shared__ float values[512];
  float value = in[global_x()];
  int me = threadIdx.x;
  if (FIXED) {
    for (int gap = 16; gap; gap /= 2) value = fminf(value, __shfl_down_sync(~0u, value, gap));
    if (me % 32 == 0) values[me / 32] = value;
    __syncthreads();
    if (me >= 32) return;
    value = values[me % 16];
    for (int gap = 8; gap; gap /= 2) value = fminf(value, __shfl_down_sync(~0u, value, gap));
  } else {
    for (int half = 256; half; half /= 2) {
      if (me < 2 * half) values[me] = value;
      __syncthreads();
      if (me < half) value = fminf(value, values[me + half]);
    }
  }
  if (me == 0) out[blockIdx.x] = value;
}

// Each block subtracts its mean, which one thread or each warp works out.
template <bool FIXED> __global__ void centre(const float *in, float *out) {
  __shared__ float values[256], total;
  float value = values[threadIdx.x] = in[global_x()], sum = 0;
  __syncthreads();
  if (FIXED) {
    for (int k = threadIdx.x % 32; k < 256; k += 32) sum += values[k];
    for (int gap = 16; gap; gap /= 2) sum += __shfl_xor_sync(~0u, sum, gap);
  } else {
    if (threadIdx.x == 0) {
      for (int k = 0; k < 256; k++) sum += values[k];
      total = sum;
    }
    __syncthreads();
    sum = total;
  }
  out[global_x()] = value - sum / 256;
}

// Counts values in 64 bins, in global memory or first in each block.
template <bool FIXED> __global__ void tally(const float *in, int *bins) {
  __shared__ int own[64];
  if (FIXED && threadIdx.x < 64) own[threadIdx.x] = 0;
  if (FIXED) __syncthreads();
  for (int k = 0; k < 8; k++) atomicAdd((FIXED ? own : bins) + int(64 * in[k * (1 << 19) + global_x()]) - 32, 1);
  if (FIXED) __syncthreads();
  if (FIXED && threadIdx.x < 64) atomicAdd(bins + threadIdx.x, own[threadIdx.x]);
}

// Sums segments of 4,096 squares, with an atomic for each thread or for each warp.
template <bool FIXED> __global__ void energies(const float *in, float *out) {
  float value = in[global_x()] * in[global_x()];
  if (FIXED)
    for (int gap = 16; gap; gap /= 2) value += __shfl_down_sync(~0u, value, gap);
  if (!FIXED || threadIdx.x % 32 == 0) atomicAdd(out + global_x() / 4096, value);
}

// Writes 16 values, with a fence after each or after all.
template <bool FIXED> __global__ void publish(float *out) {
  for (int k = 0; k < 16; k++) {
    out[k * (1 << 18) + global_x()] = k;
    if (!FIXED || k == 15) __threadfence();
  }
}

// Evaluates polynomials on tiles, which are copied when they are needed or three tiles ahead.
template <bool FIXED> __global__ void staged(const float4 *in, float *out) {
  constexpr int TILES = 96, AHEAD = FIXED ? 3 : 0;
  __shared__ float4 stages[4][256];
  float sum = 0;
#pragma unroll 1
  for (int tile = -AHEAD; tile < TILES; tile++) {
    int next = tile + AHEAD;
    if (next < TILES) __pipeline_memcpy_async(&stages[next % 4][threadIdx.x], in + next * SMS * 256 + global_x(), 16);
    __pipeline_commit();
    if (tile < 0) continue;
    __pipeline_wait_prior(AHEAD);
    __syncthreads();
    float4 v = stages[tile % 4][255 - threadIdx.x];
    for (int k = 0; k < 24; k++) v.x = v.x * v.y + v.z, v.w = v.w * v.z + v.y;
    sum += v.x + v.w;
    __syncthreads();
  }
  out[global_x()] = sum;
}

// Distances between 1,024 points of 256 dimensions. A thread has one pair, or four by four.
template <bool FIXED> __global__ void distances(const float *a, const float *b, float *out) {
  constexpr int EACH = FIXED ? 4 : 1, TILE = 16 * EACH;
  __shared__ __align__(16) float left[16][TILE], top[16][TILE];
  int x = threadIdx.x, y = threadIdx.y;
  float sums[EACH][EACH] = {};
  for (int first = 0; first < 256; first += 16) {
    for (int e = 0; e < EACH; e++) {
      left[y][x + 16 * e] = a[(first + y) * 1024 + blockIdx.y * TILE + x + 16 * e];
      top[y][x + 16 * e] = b[(first + y) * 1024 + blockIdx.x * TILE + x + 16 * e];
    }
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < EACH; i++)
        for (int j = 0; j < EACH; j++) sums[i][j] += fabsf(left[k][y * EACH + i] - top[k][x * EACH + j]);
    __syncthreads();
  }
  for (int i = 0; i < EACH; i++)
    for (int j = 0; j < EACH; j++) out[(global_y() * EACH + i) * 1024 + global_x() * EACH + j] = sums[i][j];
}

// Reverses pieces of an array. It asks for 48 KiB of shared memory, or for what it uses.
template <bool FIXED> __global__ void reverse(const float2 *in, float2 *out) {
  extern __shared__ float2 piece[];
  piece[threadIdx.x] = in[global_x()];
  __syncthreads();
  out[global_x()] = piece[255 - threadIdx.x];
}

template <bool FIXED> void run(float *a, float *c) {
  gram<FIXED><<<4096, dim3(32, 8)>>>(a, c);
  run_sums<FIXED><<<2048, 256>>>(a, c);
  least<FIXED><<<16384, 512>>>(a, c);
  centre<FIXED><<<16384, 256>>>(a, c);
  tally<FIXED><<<2048, 256>>>(a, (int *)c);
  energies<FIXED><<<8192, 256>>>(a, c);
  publish<FIXED><<<1024, 256>>>(c);
  staged<FIXED><<<SMS, 256>>>((float4 *)a, c);
  distances<FIXED><<<dim3(FIXED ? 16 : 64, FIXED ? 16 : 64), dim3(16, 16)>>>(a, a + MIB, c);
  reverse<FIXED><<<LONG / 512, 256, FIXED ? 2048 : 49152>>>((float2 *)a, (float2 *)c);
}

int main() {
  float *a = random_floats(LONG), *c = zeros<float>(LONG);
  run<false>(a, c), run<true>(a, c);
  return finish();
}
