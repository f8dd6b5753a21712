// Kernels that reach global memory badly, each with and without its fix.
#include <cuda_fp16.h>

#include "common.cuh"

constexpr int PARTICLES = 1 << 21, SIDE = 3072, LONG = 1 << 24;

// Moves particles that lie in structures of eight floats, or in eight arrays.
template <bool FIXED> __global__ void drift(float *fields, float step) {
  int i = global_x();
  auto field = [&](int k) -> float & { return fields[FIXED ? k * PARTICLES + i : 8 * i + k]; };
  for (int axis = 0; axis < 2; axis++) field(axis) += step * field(3 + axis);
}

// A five-point stencil whose threads walk down the columns, or along the rows.
template <bool FIXED> __global__ void smooth(const float *in, float *out) {
  int x = FIXED ? global_x() : global_y(), y = FIXED ? global_y() : global_x(), i = y * SIDE + x;
  if (x > 0 && y > 0 && x < SIDE - 1 && y < SIDE - 1)
    out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - SIDE] + in[i + SIDE]);
}

// The squared lengths of rows of 256 floats, by a thread or a warp for each.
template <bool FIXED> __global__ void row_lengths(const float *in, float *out) {
  int row = FIXED ? global_x() / 32 : global_x();
  float sum = 0;
  for (int k = FIXED ? threadIdx.x % 32 : 0; k < 256; k += FIXED ? 32 : 1) sum += in[row * 256 + k] * in[row * 256 + k];
  if (FIXED)
    for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
  if (!FIXED || threadIdx.x % 32 == 0) out[row] = sum;
}

// Turns an image by a quarter, directly or through a tile.
template <bool FIXED> __global__ void turn(const float *in, float *out) {
  __shared__ float tile[32][33];
  int left = blockIdx.x * 32, top = blockIdx.y * 32, x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8)
    (FIXED ? tile[y][x] : out[(SIDE - 1 - left - x) * SIDE + top + y]) = in[(top + y) * SIDE + left + x];
  if (!FIXED) return;
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) out[(SIDE - 1 - left - y) * SIDE + top + x] = tile[x][y];
}

// Brightens bytes, one or sixteen in a thread.
template <bool FIXED> __global__ void brighten(const unsigned char *in, unsigned char *out) {
  int i = global_x();
  if (FIXED) {
    uint4 v = ((const uint4 *)in)[i];
    constexpr unsigned ADDED = 0x10101010;
    ((uint4 *)out)[i] = {__vaddus4(v.x, ADDED), __vaddus4(v.y, ADDED), __vaddus4(v.z, ADDED), __vaddus4(v.w, ADDED)};
  } else {
    out[i] = min(in[i] + 16, 255);
  }
}

// Adds halves, one or eight in a thread.
template <bool FIXED> __global__ void add_halves(const half *a, const half *b, half *out) {
  int i = global_x();
  if (FIXED) {
    float4 x = ((const float4 *)a)[i], y = ((const float4 *)b)[i];
    for (int k = 0; k < 4; k++) ((half2 *)&x)[k] += ((half2 *)&y)[k];
    ((float4 *)out)[i] = x;
  } else {
    out[i] = a[i] + b[i];
  }
}

// Column sums that grow in the output, or in a register.
template <bool FIXED> __global__ void weigh(const float *in, const float *weights, float *out) {
  int i = global_x();
  float sum = 0;
  for (int k = 0; k < 32; k++) (FIXED ? sum : out[i]) += in[k * (1 << 18) + i] * weights[k];
  if (FIXED) out[i] = sum;
}

// A persistent grid with one load in flight for each thread, or eight.
template <bool FIXED> __global__ void largest(const float *in, float *out, int rounds) {
  float most = 0;
#pragma unroll(FIXED ? 8 : 1)
  for (int round = 0; round < rounds; round++) most = fmaxf(most, in[round * SMS * 1024 + global_x()]);
  out[global_x()] = most;
}

// A filter of 33 taps that reads its input from global memory, or keeps a window in registers.
template <bool FIXED> __global__ void filter(const float *__restrict__ in, const float *__restrict__ taps, float *out) {
  constexpr int EACH = FIXED ? 4 : 1;
  float window[36], sums[EACH] = {};
  for (int k = 0; k < (FIXED ? 9 : 33); k++)
    if (FIXED) ((float4 *)window)[k] = ((const float4 *)in)[global_x() + k];
    else window[k] = in[global_x() + k];
  for (int k = 0; k < 33; k++)
    for (int e = 0; e < EACH; e++) sums[e] += window[k + e] * taps[k];
  for (int e = 0; e < EACH; e++) out[EACH * global_x() + e] = sums[e];
}

// Looks rows of 128 floats up in a table, with a block of 32 threads or of 256 for eight of them.
template <bool FIXED> __global__ void embed(const float4 *table, float4 *out) {
  out[global_x()] = table[scrambled(global_x() / 32) % 65536 * 32 + threadIdx.x % 32];
}

// Scales an array that is stored as floats, or as halves.
template <bool FIXED> __global__ void scale(const float4 *in, float4 *out) {
  float4 v = in[global_x()];
  if (FIXED)
    for (int k = 0; k < 4; k++) ((half2 *)&v)[k] *= half2(2, 2);
  else v = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
  out[global_x()] = v;
}

template <bool FIXED> void run(float *a, float *b, float *c) {
  drift<FIXED><<<PARTICLES / 256, 256>>>(c, 0.1f);
  smooth<FIXED><<<dim3(SIDE / 32, SIDE / 8), dim3(32, 8)>>>(a, c);
  row_lengths<FIXED><<<FIXED ? 8192 : 256, 256>>>(a, c);
  turn<FIXED><<<dim3(SIDE / 32, SIDE / 32), dim3(32, 8)>>>(a, c);
  brighten<FIXED><<<2 * LONG / 256 / (FIXED ? 16 : 1), 256>>>((unsigned char *)a, (unsigned char *)c);
  add_halves<FIXED><<<LONG / 256 / (FIXED ? 8 : 1), 256>>>((half *)a, (half *)b, (half *)c);
  weigh<FIXED><<<1024, 256>>>(a, b, c);
  largest<FIXED><<<SMS * 4, 256>>>(a, c, 120);
  filter<FIXED><<<FIXED ? 4096 : 16384, 256>>>(a, b, c);
  embed<FIXED><<<FIXED ? 8192 : 65536, FIXED ? 256 : 32>>>((float4 *)a, (float4 *)c);
  scale<FIXED><<<LONG / 256 / (FIXED ? 8 : 4), 256>>>((float4 *)a, (float4 *)c);
}

int main() {
  float *a = random_floats(LONG), *b = random_floats(LONG), *c = zeros<float>(LONG);
  run<false>(a, b, c), run<true>(a, b, c);
  return finish();
}
