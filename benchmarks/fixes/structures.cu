// Kernels on structures, small types and irregular data, each with and without its fix.
#include <cuda_bf16.h>

#include "common.cuh"

constexpr int LONG = 1 << 24, POINTS = 1 << 22;

// Scales vectors of three floats, all of which are used, as structures or as a flat array.
template <bool FIXED> __global__ void stretch(const float *in, float *out) {
  for (int axis = 0; axis < 3; axis++) {
    int i = FIXED ? axis * POINTS + global_x() : 3 * global_x() + axis;
    out[i] = 2 * in[i];
  }
}

// Sums one field of records of 64 bytes, or of its own array.
template <bool FIXED> __global__ void one_field(const float *records, float *out) {
  out[global_x()] = records[FIXED ? global_x() : 16 * global_x()] + 1;
}

// Each thread takes eight neighbouring elements one by one, or elements a block apart.
template <bool FIXED> __global__ void chunks(const float *in, float *out) {
  for (int k = 0; k < 8; k++) {
    int i = FIXED ? (8 * blockIdx.x + k) * 256 + threadIdx.x : 8 * global_x() + k;
    out[i] = fmaxf(in[i], 1);
  }
}

// Swaps two channels of pixels, byte by byte or as whole words.
template <bool FIXED> __global__ void swap_colours(const unsigned char *in, unsigned char *out) {
  int i = global_x();
  if (FIXED) {
    uint4 v = ((const uint4 *)in)[i];
    for (int k = 0; k < 4; k++) (&v.x)[k] = __byte_perm((&v.x)[k], 0, 0x3012);
    ((uint4 *)out)[i] = v;
  } else {
    for (int k = 0; k < 4; k++) out[4 * i + k] = in[4 * i + (k < 3 ? 2 - k : k)];
  }
}

// Normalizes rows of 1,024 bfloat16, one or eight in each access.
template <bool FIXED> __global__ void rms_rows(const nv_bfloat16 *in, nv_bfloat16 *out) {
  constexpr int EACH = FIXED ? 8 : 1;
  struct alignas(2 * EACH) Pack { nv_bfloat16 values[EACH]; };
  int first = global_x() / 32 * 1024 / EACH;
  float sum = 0;
  for (int k = threadIdx.x % 32; k < 1024 / EACH; k += 32) {
    Pack pack = ((const Pack *)in)[first + k];
    for (float value : pack.values) sum += value * value;
  }
  for (int gap = 16; gap; gap /= 2) sum += __shfl_xor_sync(~0u, sum, gap);
  for (int k = threadIdx.x % 32; k < 1024 / EACH; k += 32) {
    Pack pack = ((const Pack *)in)[first + k];
    for (auto &value : pack.values) value = float(value) * rsqrtf(sum / 1024);
    ((Pack *)out)[first + k] = pack;
  }
}

// Appends half of the indices to a list, with an atomic for each or for each block.
template <bool FIXED> __global__ void append(const float *in, int *count, int *list) {
  __shared__ int own, first;
  bool is_kept = in[global_x()] > 1;
  if (!FIXED) return void(is_kept && (list[atomicAdd(count, 1)] = global_x()));
  if (threadIdx.x == 0) own = 0;
  __syncthreads();
  int place = is_kept ? atomicAdd(&own, 1) : 0;
  __syncthreads();
  if (threadIdx.x == 0) first = atomicAdd(count, own);
  __syncthreads();
  if (is_kept) list[first + place] = global_x();
}

// A series with a division in each term, or with constant reciprocals.
template <bool FIXED> __global__ void series(const float *in, double *out) {
  double x = in[global_x()], term = 1, sum = 1;
#pragma unroll
  for (int k = 1; k <= 24; k++) sum += term = FIXED ? term * x * (1.0 / k) : term * x / k;
  out[global_x()] = sum;
}

// Transposes tiles of doubles through shared memory, padded or not.
template <bool FIXED> __global__ void flip(const double *in, double *out) {
  __shared__ double tile[32][32 + FIXED];
  int x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][x] = in[(blockIdx.y * 32 + y) * 2048 + global_x()];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) out[(blockIdx.x * 32 + y) * 2048 + blockIdx.y * 32 + x] = tile[x][y];
}

// Each block finds its best score, by one thread's search or by a warp's.
template <bool FIXED> __global__ void best_of_block(const float *in, float *out) {
  __shared__ float scores[512];
  scores[threadIdx.x] = in[global_x()] * in[global_x()];
  __syncthreads();
  if (threadIdx.x >= (FIXED ? 32 : 1)) return;
  float best = 0;
  for (int k = threadIdx.x; k < blockDim.x; k += FIXED ? 32 : 1) best = fmaxf(best, scores[k]);
  if (FIXED)
    for (int gap = 16; gap; gap /= 2) best = fmaxf(best, __shfl_down_sync(~0u, best, gap));
  if (threadIdx.x == 0) out[blockIdx.x] = best;
}

// Rotates pairs of channels by their position, with exact functions or with intrinsics.
template <bool FIXED> __global__ void rotary(const float2 *in, float2 *out) {
  float exponent = global_x() % 64 / -64.f, sine, cosine;
  float angle = global_x() / 64 % 512 * (FIXED ? __powf(10000, exponent) : powf(10000, exponent));
  FIXED ? __sincosf(angle, &sine, &cosine) : sincosf(angle, &sine, &cosine);
  float2 v = in[global_x()];
  out[global_x()] = {v.x * cosine - v.y * sine, v.x * sine + v.y * cosine};
}

// Applies 8 filters to a large array, in 8 passes of the grid or in one.
template <bool FIXED> __global__ void filter_bank(const float4 *in, float *out) {
  float4 v = in[global_x()];
  for (int filter = FIXED ? 0 : blockIdx.y; filter < (FIXED ? 8 : blockIdx.y + 1); filter++)
    if (v.x * filter + v.y - v.z * v.w > 100) out[filter] = 1;
}

template <bool FIXED> void run(float *a, float *c) {
  stretch<FIXED><<<POINTS / 256, 256>>>(a, c);
  one_field<FIXED><<<4096, 256>>>(a, c);
  chunks<FIXED><<<LONG / 2048, 256>>>(a, c);
  swap_colours<FIXED><<<FIXED ? 8192 : 32768, 256>>>((unsigned char *)a, (unsigned char *)c);
  rms_rows<FIXED><<<2048, 256>>>((nv_bfloat16 *)a, (nv_bfloat16 *)c);
  append<FIXED><<<16384, 256>>>(a, zeros<int>(1), (int *)c);
  series<FIXED><<<8192, 256>>>(a, (double *)c);
  flip<FIXED><<<dim3(64, 64), dim3(32, 8)>>>((double *)a, (double *)c);
  best_of_block<FIXED><<<16384, 512>>>(a, c);
  rotary<FIXED><<<POINTS / 256, 256>>>((float2 *)a, (float2 *)c);
  filter_bank<FIXED><<<dim3(LONG / 1024, FIXED ? 1 : 8), 256>>>((float4 *)a, zeros<float>(8));
}

int main() {
  float *a = random_floats(LONG), *c = zeros<float>(LONG);
  run<false>(a, c), run<true>(a, c);
  return finish();
}
