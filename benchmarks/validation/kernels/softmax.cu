// The softmax of 512 rows of 1024 floats.
// The exponentials wait for their sum in the output, or in shared memory.
#include <cfloat>

#include "launch.cuh"

constexpr int ROWS = 512, COLUMNS = 1024, THREADS = 256;

template <typename Join> __device__ float across_warp(float value, Join join) {
  for (int gap = 16; gap > 0; gap /= 2) value = join(value, __shfl_down_sync(~0u, value, gap));
  return value;
}

// Only thread 0 gets the result.
template <typename Join> __device__ float across_block(float value, float nothing, Join join) {
  __shared__ float parts[THREADS / 32];
  value = across_warp(value, join);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x < THREADS / 32 ? parts[threadIdx.x % 32] : nothing;
  return threadIdx.x < 32 ? across_warp(value, join) : value;
}

template <bool IN_SHARED>
__device__ void softmax(const float *__restrict__ in, float *out, int rows, int columns) {
  extern __shared__ float kept[];
  __shared__ float peak, factor;
  if (blockIdx.x >= rows) return;
  long row = long(blockIdx.x) * columns;
  float most = -FLT_MAX, sum = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < columns; i += blockDim.x) most = fmaxf(most, in[row + i]);
  most = across_block(most, -FLT_MAX, [](float a, float b) { return fmaxf(a, b); });
  if (threadIdx.x == 0) peak = most;
  __syncthreads();
  most = peak;
#pragma unroll 1
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    sum += (IN_SHARED ? kept[i] : out[row + i]) = __expf(in[row + i] - most);
  if (IN_SHARED) __syncthreads();
  sum = across_block(sum, 0, [](float a, float b) { return a + b; });
  if (threadIdx.x == 0) factor = 1 / sum;
  __syncthreads();
  float scale = factor;
#pragma unroll 1
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    out[row + i] = (IN_SHARED ? kept[i] : out[row + i]) * scale;
}

__global__ void via_output(const float *__restrict__ in, float *out, int rows, int columns) {
  softmax<false>(in, out, rows, columns);
}

__global__ void via_shared(const float *__restrict__ in, float *out, int rows, int columns) {
  softmax<true>(in, out, rows, columns);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *in = device_array<float>(ROWS * COLUMNS), *out = device_array<float>(ROWS * COLUMNS);
  if (wanted("via_output")) via_output<<<ROWS, THREADS>>>(in, out, ROWS, COLUMNS);
  if (wanted("via_shared")) via_shared<<<ROWS, THREADS, COLUMNS * sizeof(float)>>>(in, out, ROWS, COLUMNS);
  return cudaDeviceSynchronize();
}
