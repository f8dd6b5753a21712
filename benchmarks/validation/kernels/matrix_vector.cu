// A 1000 x 50176 matrix times a vector, with a block for each row: an atomic for each product, or a tree.
#include "launch.cuh"

constexpr int ROWS = 1000, WIDTH = 224 * 224, THREADS = 256;

__global__ void row_atomic(const float *__restrict__ matrix, const float *__restrict__ vector, float *out,
                           int width) {
  long first = long(blockIdx.x) * width;
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    atomicAdd(out + blockIdx.x, matrix[first + i] * vector[i]);
}

__global__ void row_tree(const float *__restrict__ matrix, const float *__restrict__ vector, float *out,
                         int width) {
  extern __shared__ float sums[];
  long first = long(blockIdx.x) * width;
  float sum = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += matrix[first + i] * vector[i];
  sums[threadIdx.x] = sum;
  __syncthreads();
  fold_halves(sums);
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *matrix = device_array<float>(ROWS * WIDTH), *vector = device_array<float>(WIDTH);
  float *out = device_array<float>(ROWS);
  if (wanted("row_atomic")) row_atomic<<<ROWS, THREADS>>>(matrix, vector, out, WIDTH);
  if (wanted("row_tree")) row_tree<<<ROWS, THREADS, THREADS * sizeof(float)>>>(matrix, vector, out, WIDTH);
  return cudaDeviceSynchronize();
}
