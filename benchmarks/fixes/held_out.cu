// Kernels with their fixes that no rule or replay was tuned on. Move one to another file if it guides a change.
#include <cuda_fp16.h>

#include "common.cuh"

constexpr int LONG = 1 << 24;

// Moves the channels of images from the last axis to the second, directly or through a tile.
template <bool FIXED> __global__ void channels_first(const float *in, float *out) {
  __shared__ float tile[64][65];
  in += blockIdx.y * 4096 * 64 + blockIdx.x * 4096, out += blockIdx.y * 4096 * 64 + blockIdx.x * 64;
  int x = threadIdx.x % 64;
  for (int y = threadIdx.x / 64; y < 64; y += 4) (FIXED ? tile[y][x] : out[x * 4096 + y]) = in[64 * y + x];
  if (!FIXED) return;
  __syncthreads();
  for (int y = threadIdx.x / 64; y < 64; y += 4) out[y * 4096 + x] = tile[x][y];
}

// A step of Adam's optimizer, whose corrections each thread works out or the host.
template <bool FIXED> __global__ void adam(float *weights, const float *gradients, float step, float first, float second) {
  if (!FIXED) first = 1 / (1 - powf(0.9f, step)), second = 1 / (1 - powf(0.999f, step));
  float gradient = gradients[global_x()];
  weights[global_x()] -= gradient * first * rsqrtf(gradient * gradient * second + 1e-8f);
}

// Prices by a binomial tree, whose 32 nodes lie in an indexed array or in registers.
template <bool FIXED> __global__ void binomial(const float *in, float *out) {
  float nodes[32], price = in[global_x()];
  for (int k = 0; k < 32; k++) nodes[k] = fmaxf((price *= 1.02f) - 1.2f, 0);
#pragma unroll(FIXED ? 31 : 1)
  for (int level = 31; level > 0; level--)
#pragma unroll(FIXED ? 31 : 1)
    for (int k = 0; k < level; k++) nodes[k] = 0.49f * nodes[k] + 0.5f * nodes[k + 1];
  out[global_x()] = nodes[0];
}

// The gradient of a bias of 256 channels, with an atomic for each element or for each 64 rows.
template <bool FIXED> __global__ void bias_gradient(const float *in, float *out) {
  float sum = 0;
  for (int row = 0; row < 64; row++) {
    float value = in[(blockIdx.x * 64 + row) * 256 + threadIdx.x];
    if (FIXED) sum += value;
    else atomicAdd(out + threadIdx.x, value);
  }
  if (FIXED) atomicAdd(out + threadIdx.x, sum);
}

// Eight steps of a Walsh transform on each thread's column of a tile, which is stored by rows or by columns.
template <bool FIXED> __global__ void walsh(const float *in, float *out) {
  __shared__ float tile[128 * 64];
  auto at = [&](int k) -> float & { return tile[FIXED ? k * 128 + threadIdx.x : threadIdx.x * 64 + k]; };
  for (int k = 0; k < 64; k++) at(k) = in[k * (1 << 16) + global_x()];
#pragma unroll 1
  for (int gap = 1; gap < 64; gap *= 2)
    for (int pair = 0; pair < 32; pair++) {
      int k = (pair & -gap) + pair;
      float sum = at(k) + at(k + gap);
      at(k + gap) = at(k) - at(k + gap), at(k) = sum;
    }
  for (int k = 0; k < 64; k++) out[k * (1 << 16) + global_x()] = at(k);
}

// Quantizes halves to bytes, one or eight in a thread.
template <bool FIXED> __global__ void quantize(const half *in, signed char *out) {
  constexpr int EACH = FIXED ? 8 : 1;
  struct alignas(2 * EACH) Halves { half values[EACH]; } loaded = ((const Halves *)in)[global_x()];
  struct alignas(EACH) Bytes { signed char values[EACH]; } bytes;
  for (int k = 0; k < EACH; k++) bytes.values[k] = __float2int_rn(16 * float(loaded.values[k]));
  ((Bytes *)out)[global_x()] = bytes;
}

// Integrates a spring for 256 steps, with constants that are doubles or floats.
template <bool FIXED> __global__ void spring(const float *in, float *out) {
  float place = in[global_x()], speed = 0;
  for (int step = 0; step < 256; step++)
    if (FIXED) speed -= 0.01f * place, place += 0.01f * speed;
    else speed -= 0.01 * place, place += 0.01 * speed;
  out[global_x()] = place;
}

// Even and odd items take different paths. They alternate, or fill whole warps.
template <bool FIXED> __global__ void two_paths(unsigned *out, int rounds) {
  unsigned x = global_x();
  if ((FIXED ? threadIdx.x / 32 : threadIdx.x) % 2)
    for (int k = 0; k < rounds; k++) x = scrambled(x);
  else
    for (int k = 0; k < rounds; k++) x ^= x << 13, x ^= x >> 17, x ^= x << 5;
  out[global_x()] = x;
}

// A vector times a matrix of 2,048 by 8,192, with a warp for 32 rows or for one.
template <bool FIXED> __global__ void few_warps(const float4 *matrix, float *out) {
  constexpr int ROWS = FIXED ? 1 : 32;
  for (int row = global_x() / 32 * ROWS; row < (global_x() / 32 + 1) * ROWS; row++) {
    float sum = 0;
    for (int k = threadIdx.x % 32; k < 2048; k += 32) {
      float4 v = matrix[row * 2048 + k];
      sum += v.x + v.y + v.z + v.w;
    }
    for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
    if (threadIdx.x % 32 == 0) out[row] = sum;
  }
}

// A correlation over 128 lags, which accumulates in the output or in a register.
template <bool FIXED> __global__ void correlate(const float *in, const float *pattern, float *out) {
  float sum = 0;
  for (int lag = 0; lag < 128; lag++) (FIXED ? sum : out[global_x()]) += in[global_x() + lag] * pattern[lag];
  if (FIXED) out[global_x()] = sum;
}

// Adds two arrays, in blocks of 32 threads or of 256.
template <bool FIXED> __global__ void tiny_blocks(const float2 *a, const float2 *b, float2 *out) {
  float2 x = a[global_x()], y = b[global_x()];
  out[global_x()] = {x.x + y.x, x.y + y.y};
}

// Counts the positive values, with one or sixteen in each thread before the block sums them.
template <bool FIXED> __global__ void count_positive(const float *in, int *out) {
  __shared__ int counts[8];
  int count = 0;
  for (int k = 0; k < (FIXED ? 16 : 1); k++) count += in[k * gridDim.x * 256 + global_x()] > 1;
  for (int gap = 16; gap; gap /= 2) count += __shfl_down_sync(~0u, count, gap);
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = count;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int k = 1; k < 8; k++) count += counts[k];
  out[blockIdx.x] = count;
}

template <bool FIXED> void run(float *a, float *c) {
  channels_first<FIXED><<<dim3(64, 32), 256>>>(a, c);
  adam<FIXED><<<16384, 256>>>(c, a, 7, 1.9f, 143);
  binomial<FIXED><<<1024, 256>>>(a, c);
  bias_gradient<FIXED><<<512, 256>>>(a, c);
  walsh<FIXED><<<512, 128>>>(a, c);
  quantize<FIXED><<<FIXED ? 8192 : 65536, 256>>>((half *)a, (signed char *)c);
  spring<FIXED><<<2048, 256>>>(a, c);
  two_paths<FIXED><<<4096, 256>>>((unsigned *)c, 128);
  few_warps<FIXED><<<FIXED ? 512 : 16, 128>>>((float4 *)a, c);
  correlate<FIXED><<<4096, 256>>>(a, a + LONG / 2, c);
  tiny_blocks<FIXED><<<FIXED ? 8192 : 65536, FIXED ? 256 : 32>>>((float2 *)a, (float2 *)a + LONG / 4, (float2 *)c);
  count_positive<FIXED><<<FIXED ? 2048 : 32768, 256>>>(a, (int *)c);
}

int main() {
  float *a = random_floats(LONG), *c = zeros<float>(LONG);
  run<false>(a, c), run<true>(a, c);
  return finish();
}
