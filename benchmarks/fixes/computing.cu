// Kernels that compute slowly or leave SMs idle, each with and without its fix.
#include <mma.h>

#include "common.cuh"

constexpr int LONG = 1 << 23;

// The pull of 512 bodies, with a root and a division or with one reciprocal root.
template <bool FIXED> __global__ void pull(const float4 *__restrict__ bodies, float *out) {
  float4 me = bodies[global_x()];
  float sum = 0;
#pragma unroll 4
  for (int k = 0; k < 512; k++) {
    float4 other = bodies[k];
    float x = other.x - me.x, y = other.y - me.y, z = other.z - me.z, squared = x * x + y * y + z * z + 0.01f;
    float inverse = FIXED ? rsqrtf(squared) : 1 / sqrtf(squared);
    sum += x * other.w * inverse * inverse * inverse;
  }
  out[global_x()] = sum;
}

// A sum of damped waves, with the library's functions or the intrinsics.
template <bool FIXED> __global__ void waves(const float *in, float *out) {
  float x = in[global_x()], sum = 0;
  for (int k = 1; k <= 16; k++) sum += FIXED ? __sinf(k * x) * __expf(-x * k) : sinf(k * x) * expf(-x * k);
  out[global_x()] = sum;
}

// Reorders the four axes of a tensor, whose sizes are arguments or constants.
template <bool FIXED> __global__ void permute(const float *in, float *out, long width, long height, long heads) {
  if (FIXED) width = 64, height = 512, heads = 16;
  long i = global_x(), x = i % width, y = i / width % height, head = i / width / height % heads;
  long batch = i / width / height / heads;
  out[((batch * height + y) * heads + head) * width + x] = in[i];
}

// The logistic map, with constants that are doubles or floats.
template <bool FIXED> __global__ void logistic(const float *in, float *out) {
  float x = in[global_x()] / 2;
  for (int k = 0; k < 64; k++) x = FIXED ? 3.7f * x * (1.0f - x) : 3.7 * x * (1.0 - x);
  out[global_x()] = x;
}

// A long polynomial in few warps, as one chain or four.
template <bool FIXED> __global__ void horner(const float *in, float *out, int terms) {
  constexpr int CHAINS = FIXED ? 4 : 1;
  float x = in[global_x()] / 2, step = FIXED ? x * x * x * x : x, sums[4] = {1, 2, 3, 4};
#pragma unroll 32
  for (int k = 0; k < terms; k += CHAINS)
    for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * step + 0.5f;
  out[global_x()] = sums[0] + x * (sums[1] + x * (sums[2] + x * sums[3]));
}

// Four kinds of item, mixed in each warp or sorted into warps.
template <bool FIXED> __global__ void shade(const float *in, float *out, int rounds) {
  float x = in[global_x()], y = 1;
  int kind = (FIXED ? threadIdx.x / 32 : threadIdx.x) % 4;
  if (kind == 0)
    for (int k = 0; k < rounds; k++) x = x * 0.9f + y, y = y * 0.5f + 0.1f;
  else if (kind == 1)
    for (int k = 0; k < rounds; k++) x = fabsf(x - y), y = y * 0.7f + x;
  else if (kind == 2)
    for (int k = 0; k < rounds; k++) x = fminf(x * 1.1f, y), y += 0.25f;
  else
    for (int k = 0; k < rounds; k++) x = x * y * 0.3f, y = 1 - x;
  out[global_x()] = x + y;
}

// Hashes, in blocks of 16 threads or of 128.
template <bool FIXED> __global__ void hash(unsigned *out) {
  unsigned x = global_x();
  for (int k = 0; k < 128; k++) x = scrambled(x + k);
  out[global_x()] = x;
}

// The sums of 16 long rows, by one block for each or by 64.
template <bool FIXED> __global__ void long_rows(const float4 *in, float *out) {
  float sum = 0;
  for (int i = global_x(); i < LONG / 64; i += gridDim.x * blockDim.x) {
    float4 v = in[blockIdx.y * (LONG / 64) + i];
    sum += v.x + v.y + v.z + v.w;
  }
  for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
  if (threadIdx.x % 32 == 0) atomicAdd(out + 64 * blockIdx.y, sum);
}

// A few items take 200 times as long. They come last, or first.
template <bool FIXED> __global__ void relax(const float *in, float *out) {
  int item = FIXED ? gridDim.x - 1 - blockIdx.x : blockIdx.x, rounds = item >= gridDim.x - 8 ? 6400 : 32;
  float x = in[global_x()], y = x;
  for (int k = 0; k < rounds; k++) x = x * 0.5f + y, y = y * 0.25f - x * 0.125f;
  out[global_x()] = x;
}

// Keeps 48 sums in too few registers, or in enough.
template <bool FIXED> __global__ void __launch_bounds__(256, FIXED ? 2 : 8) moments(const float *in, float *out, int rounds) {
  float sums[48] = {};
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    float x = in[round * SMS * 2048 + global_x()], power = 1;
#pragma unroll
    for (int k = 0; k < 48; k++) sums[k] += power *= x;
  }
  float total = 0;
#pragma unroll
  for (int k = 0; k < 48; k++) total += sums[k] * sums[47 - k];
  out[global_x()] = total;
}

// Eight sums for each thread, which an index picks or a comparison.
template <bool FIXED> __global__ void classes(const float *in, float *out) {
  float sums[8] = {};
#pragma unroll 4
  for (int round = 0; round < 28; round++) {
    float x = in[round * SMS * 2048 + global_x()];
    int chosen = int(x * 4096) % 8;
    if (FIXED)
      for (int k = 0; k < 8; k++) sums[k] += k == chosen ? x : 0;
    else sums[chosen] += x;
  }
  float total = 0;
  for (int k = 0; k < 8; k++) total += sums[k] * sums[k];
  out[global_x()] = total;
}

// A product of halves, 1,024 by 1,024 by 256, in tiles of FP32 arithmetic or on tensor cores.
template <bool FIXED> __global__ void project(const half *a, const half *b, float *out) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half left[64][40], top[32][72];
  int me = threadIdx.x, warp = me / 32;
  float sums[4][4] = {}, *corner = out + blockIdx.y * 64 * 1024 + blockIdx.x * 64;
  fragment<accumulator, 16, 16, 16, float> tiles[2];
  for (auto &tile : tiles) fill_fragment(tile, 0);
  for (int first = 0; first < 256; first += 32) {
    (uint4 &)left[me / 4][me % 4 * 8] = (const uint4 &)a[(blockIdx.y * 64 + me / 4) * 256 + first + me % 4 * 8];
    (uint4 &)top[me / 8][me % 8 * 8] = (const uint4 &)b[(first + me / 8) * 1024 + blockIdx.x * 64 + me % 8 * 8];
    __syncthreads();
    for (int k = 0; k < 32; k += FIXED ? 16 : 1)
      if (FIXED) {
        fragment<matrix_a, 16, 16, 16, half, row_major> rows;
        fragment<matrix_b, 16, 16, 16, half, row_major> columns;
        load_matrix_sync(rows, &left[warp / 2 * 16][k], 40);
        for (int t = 0; t < 2; t++)
          load_matrix_sync(columns, &top[k][warp % 2 * 32 + 16 * t], 72), mma_sync(tiles[t], rows, columns, tiles[t]);
      } else {
        for (int i = 0; i < 4; i++)
          for (int j = 0; j < 4; j++) sums[i][j] += float(left[me / 16 * 4 + i][k]) * float(top[k][me % 16 * 4 + j]);
      }
    __syncthreads();
  }
  for (int i = 0; i < (FIXED ? 2 : 4); i++)
    if (FIXED) store_matrix_sync(corner + warp / 2 * 16 * 1024 + warp % 2 * 32 + 16 * i, tiles[i], 1024, mem_row_major);
    else (float4 &)corner[(me / 16 * 4 + i) * 1024 + me % 16 * 4] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

template <bool FIXED> void run(float *a, half *halves, float *c) {
  pull<FIXED><<<SMS * 4, 256>>>((float4 *)a, c);
  waves<FIXED><<<8192, 256>>>(a, c);
  permute<FIXED><<<LONG / 256, 256>>>(a, c, 64, 512, 16);
  logistic<FIXED><<<8192, 256>>>(a, c);
  horner<FIXED><<<SMS, 128>>>(a, c, 32768);
  shade<FIXED><<<4096, 256>>>(a, c, 128);
  hash<FIXED><<<FIXED ? 8192 : 65536, FIXED ? 128 : 16>>>((unsigned *)c);
  long_rows<FIXED><<<dim3(FIXED ? 64 : 1, 16), 256>>>((float4 *)a, c);
  relax<FIXED><<<LONG / 256, 256>>>(a, c);
  moments<FIXED><<<SMS * 8, 256>>>(a, c, 24);
  classes<FIXED><<<SMS * 8, 256>>>(a, c);
  project<FIXED><<<dim3(16, 16), 256>>>(halves, halves + MIB / 2, c);
}

int main() {
  float *a = random_floats(LONG), *c = zeros<float>(LONG);
  half *halves = filled<half>(MIB, [](size_t i) { return half(scrambled(i) % 64 / 64.f); });
  run<false>(a, halves, c), run<true>(a, halves, c);
  return finish();
}
