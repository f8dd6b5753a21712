// Kernels as applications have them, each with and without the fix that it needs most.
#include <cuda_fp16.h>

#include "common.cuh"

constexpr int LONG = 1 << 24, WIDTH = 2048;

// An activation whose cube is a power, or two products.
template <bool FIXED> __global__ void gelu(const float4 *in, float4 *out) {
  float4 v = in[global_x()];
  for (int k = 0; k < 4; k++) {
    float &x = (&v.x)[k], cube = FIXED ? x * x * x : powf(x, 3.f);
    x = 0.5f * x * (1 + tanhf(0.79788f * (x + 0.044715f * cube)));
  }
  out[global_x()] = v;
}

// The log-likelihood of a mixture of 32 bells, with the library's functions or the intrinsics.
template <bool FIXED> __global__ void mixture(const float *in, float *out) {
  float x = in[global_x()], sum = 0;
  for (int k = 0; k < 32; k++) sum += FIXED ? __logf(1 + __expf(-(x - k) * (x - k))) : logf(1 + expf(-(x - k) * (x - k)));
  out[global_x()] = sum;
}

// Wraps 64 offsets around a ring, whose size is any number or a power of two.
template <bool FIXED> __global__ void ring(const int *table, int *out, int size) {
  int sum = 0, at = global_x();
  for (int k = 0; k < 64; k++) at = at * 5 + 1 & 0xFFFFFF, sum += FIXED ? at & size - 1 : at % size;
  out[global_x()] = table[sum & 1023];
}

// Turns interleaved colours into grey, a pixel or four in a thread.
template <bool FIXED> __global__ void grey(const unsigned char *in, unsigned char *out) {
  constexpr int EACH = FIXED ? 4 : 1;
  __align__(4) unsigned char colours[3 * EACH], greys[EACH];
  for (int k = 0; k < 3; k++)
    if (FIXED) ((unsigned *)colours)[k] = ((const unsigned *)in)[3 * global_x() + k];
    else colours[k] = in[3 * global_x() + k];
  for (int e = 0; e < EACH; e++) greys[e] = 77 * colours[3 * e] + 150 * colours[3 * e + 1] + 29 * colours[3 * e + 2] >> 8;
  if (FIXED) ((unsigned *)out)[global_x()] = *(unsigned *)greys;
  else out[global_x()] = greys[0];
}

// A matrix's transpose times a vector: a thread for each column, or for each 64 rows of one.
template <bool FIXED> __global__ void column_sums(const float *matrix, const float *weights, float *out) {
  constexpr int ROWS = FIXED ? 64 : 4096;
  float sum = 0;
  for (int row = blockIdx.y * ROWS; row < (blockIdx.y + 1) * ROWS; row++) sum += matrix[row * 4096 + global_x()] * weights[row];
  atomicAdd(out + global_x(), sum);
}

// The nearest of 32 centres to points of 32 dimensions, which lie point by point or axis by axis.
template <bool FIXED> __global__ void nearest(const float *__restrict__ points, const float *__restrict__ centres, int *out) {
  float best = 1e30f;
  int chosen = 0;
  for (int c = 0; c < 32; c++) {
    float distance = 0;
#pragma unroll 4
    for (int axis = 0; axis < 32; axis++) {
      float gap = points[FIXED ? axis * (1 << 17) + global_x() : global_x() * 32 + axis] - centres[32 * c + axis];
      distance += gap * gap;
    }
    if (distance < best) best = distance, chosen = c;
  }
  out[global_x()] = chosen;
}

// A sparse product with rows of 256 entries, by a thread or a warp for each.
template <bool FIXED> __global__ void sparse_rows(const int *columns, const float *values, const float *x, float *y) {
  int row = FIXED ? global_x() / 32 : global_x();
  float sum = 0;
  for (int k = 256 * row + (FIXED ? threadIdx.x % 32 : 0); k < 256 * (row + 1); k += FIXED ? 32 : 1) sum += values[k] * x[columns[k]];
  if (FIXED)
    for (int gap = 16; gap; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
  if (!FIXED || threadIdx.x % 32 == 0) y[row] = sum;
}

// A block's sum, by a tree whose active threads are spread out or packed together.
template <bool FIXED> __global__ void tree(const float *in, float *out) {
  __shared__ float sums[256];
  int me = threadIdx.x;
  sums[me] = in[global_x()];
  for (int step = 1, half = blockDim.x / 2; half; step *= 2, half /= 2) {
    __syncthreads();
    if (FIXED && me < half) sums[me] += sums[me + half];
    if (!FIXED && me % (2 * step) == 0) sums[me] += sums[me + step];
  }
  if (me == 0) out[blockIdx.x] = sums[0];
}

// The largest value, with an atomic for each warp or for each block of many values.
template <bool FIXED> __global__ void peak(const float *in, int *out) {
  __shared__ int most;
  int value = 0;
  for (int k = 0; k < (FIXED ? 16 : 1); k++) value = max(value, __float_as_int(in[k * gridDim.x * 256 + global_x()]));
  if (!FIXED) return void(atomicMax(out, value));
  most = 0;
  __syncthreads();
  atomicMax(&most, value);
  __syncthreads();
  if (threadIdx.x == 0) atomicMax(out, most);
}

// A mean over 9 by 9 pixels, from global memory or as two passes through a tile.
template <bool FIXED> __global__ void blur(const float *in, float *out) {
  __shared__ float rows[40][32];
  int x = threadIdx.x;
  const float *corner = in + blockIdx.y * 32 * WIDTH + blockIdx.x * 32;
  if (FIXED) {
    for (int y = threadIdx.y; y < 40; y += 8) {
      float sum = 0;
      for (int dx = 0; dx < 9; dx++) sum += corner[y * WIDTH + x + dx];
      rows[y][x] = sum;
    }
    __syncthreads();
  }
#pragma unroll 1
  for (int y = threadIdx.y; y < 32; y += 8) {
    float sum = 0;
    for (int dy = 0; dy < 9; dy++)
      for (int dx = 0; dx < (FIXED ? 1 : 9); dx++) sum += FIXED ? rows[y + dy][x] : corner[(y + dy) * WIDTH + x + dx];
    out[(blockIdx.y * 32 + y) * WIDTH + global_x()] = sum / 81;
  }
}

// The median of nine, by an insertion sort in an indexed array or by a fixed network.
template <bool FIXED> __global__ void median(const float *in, float *out) {
  float window[9];
  for (int k = 0; k < 9; k++) window[k] = in[global_x() + k / 3 * WIDTH + k % 3];
  if (FIXED) {
    for (int pass = 0; pass < 5; pass++)
      for (int k = 0; k < 8 - pass; k++) {
        float low = fminf(window[k], window[k + 1]);
        window[k + 1] = fmaxf(window[k], window[k + 1]), window[k] = low;
      }
  } else {
#pragma unroll 1
    for (int k = 1; k < 9; k++) {
      float value = window[k];
      int at = k;
#pragma unroll 1
      for (; at > 0 && window[at - 1] > value; at--) window[at] = window[at - 1];
      window[at] = value;
    }
  }
  out[global_x()] = window[4];
}

// Each thread keeps 16 counts in shared memory, side by side or a row apart.
template <bool FIXED> __global__ void digits(const unsigned *in, int *out) {
  __shared__ int counts[16 * 256];
  auto count = [&](int digit) -> int & { return counts[FIXED ? digit * 256 + threadIdx.x : threadIdx.x * 16 + digit]; };
  for (int digit = 0; digit < 16; digit++) count(digit) = 0;
  for (int k = 0; k < 8; k++)
    for (unsigned word = scrambled(in[k * (1 << 19) + global_x()]), n = 0; n < 8; n++) count(word >> 4 * n & 15)++;
  int sum = 0;
  for (int digit = 0; digit < 16; digit++) sum += count(digit) * count(digit);
  out[global_x()] = sum;
}

// Eight passes of a filter over each row, which go through global memory or stay in a register.
template <bool FIXED> __global__ void decay(float *state, const float *inputs, int steps) {
  float value = state[global_x()];
  for (int step = 0; step < steps; step++) {
    float input = inputs[step * 1024 + threadIdx.x];
    if (FIXED) value = 0.9f * value + input;
    else state[global_x()] = 0.9f * state[global_x()] + input;
  }
  if (FIXED) state[global_x()] = value;
}

// A copy from one element past an aligned start, or from the start.
template <bool FIXED> __global__ void shifted(const float *in, float *out) {
  out[global_x() + !FIXED] = in[global_x() + !FIXED];
}

// A seven-point stencil, whose blocks are cubes of 4 by 8 by 8 or rows of 64.
template <bool FIXED> __global__ void heat(const float *in, float *out) {
  int i = ((blockIdx.z * blockDim.z + threadIdx.z + 1) * 256 + global_y()) * 256 + global_x();
  out[i] = in[i] + 0.1f * (in[i - 1] + in[i + 1] + in[i - 256] + in[i + 256] + in[i - 65536] + in[i + 65536]);
}

template <bool FIXED> void run(float *a, int *indices, float *c) {
  gelu<FIXED><<<4096, 256>>>((float4 *)a, (float4 *)c);
  mixture<FIXED><<<4096, 256>>>(a, c);
  ring<FIXED><<<4096, 256>>>(indices, (int *)c, 1024);
  grey<FIXED><<<FIXED ? 16384 : 65536, 256>>>((unsigned char *)a, (unsigned char *)c);
  column_sums<FIXED><<<dim3(16, FIXED ? 64 : 1), 256>>>(a, a, c);
  nearest<FIXED><<<512, 256>>>(a, a, (int *)c);
  sparse_rows<FIXED><<<FIXED ? 4096 : 128, 256>>>(indices, a, a, c);
  tree<FIXED><<<16384, 256>>>(a, c);
  peak<FIXED><<<FIXED ? 2048 : 32768, 256>>>(a, (int *)c);
  blur<FIXED><<<dim3(64, 64), dim3(32, 8)>>>(a, c);
  median<FIXED><<<8192, 256>>>(a, c);
  digits<FIXED><<<2048, 256>>>((unsigned *)a, (int *)c);
  decay<FIXED><<<4096, 256>>>(c, a, 64);
  shifted<FIXED><<<32768, 256>>>(a, c);
  heat<FIXED><<<FIXED ? dim3(4, 64, 128) : dim3(64, 32, 16), FIXED ? dim3(64, 4, 1) : dim3(4, 8, 8)>>>(a, c);
}

int main() {
  float *a = random_floats(LONG), *c = zeros<float>(LONG);
  int *indices = filled<int>(LONG / 2, [](size_t i) { return i / 256 + scrambled(i) % 512; });
  run<false>(a, indices, c), run<true>(a, indices, c);
  return finish();
}
