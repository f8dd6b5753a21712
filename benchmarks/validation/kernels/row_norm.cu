// Scales each of 8192 rows of 8192 floats by its root mean square. A block reads its row twice.
#include "launch.cuh"

constexpr int N = 8192, THREADS = 256;

__device__ float root_mean(float squares, int columns, float epsilon) {
  extern __shared__ float sums[];
  sums[threadIdx.x] = squares;
  __syncthreads();
  fold_halves(sums);
  if (threadIdx.x == 0) sums[0] = sqrtf(sums[0] / columns + epsilon);
  __syncthreads();
  return sums[0];
}

__global__ void norm_scalar(float *in, float *weights, float *out, int rows, int columns, float epsilon) {
  int row = blockIdx.x;
  if (row >= rows) return;
  float squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    squares += in[row * columns + i] * in[row * columns + i];
  float root = root_mean(squares, columns, epsilon);
#pragma unroll 1
  for (int i = threadIdx.x; i < columns; i += blockDim.x)
    out[row * columns + i] = in[row * columns + i] / root * weights[i];
}

// The weights are still read one at a time.
__global__ void norm_quads(float *in, float *weights, float *out, int rows, int columns, float epsilon) {
  int row = blockIdx.x;
  if (row >= rows) return;
  auto *from = reinterpret_cast<float4 *>(in + row * columns);
  auto *to = reinterpret_cast<float4 *>(out + row * columns);
  float squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < columns / 4; i += blockDim.x) {
    float4 v = from[i];
    squares = fmaf(v.w, v.w, fmaf(v.z, v.z, fmaf(v.y, v.y, fmaf(v.x, v.x, squares))));
  }
  float root = root_mean(squares, columns, epsilon);
#pragma unroll 1
  for (int i = threadIdx.x; i < columns / 4; i += blockDim.x) {
    float4 v = from[i];
    float *w = weights + 4 * i;
    to[i] = {v.x / root * w[0], v.y / root * w[1], v.z / root * w[2], v.w / root * w[3]};
  }
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *in = device_array<float>(N * N), *weights = device_array<float>(N), *out = device_array<float>(N * N);
  constexpr int SHARED = THREADS * sizeof(float);
  if (wanted("norm_scalar")) norm_scalar<<<N, THREADS, SHARED>>>(in, weights, out, N, N, 1e-6f);
  if (wanted("norm_quads")) norm_quads<<<N, THREADS, SHARED>>>(in, weights, out, N, N, 1e-6f);
  return cudaDeviceSynchronize();
}
