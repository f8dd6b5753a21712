// x times its sigmoid over 8192 x 8192 floats, with a block for each row.
#include "launch.cuh"

constexpr int N = 8192;

__global__ void swish(float *in, float *out, int columns) {
  int i = blockIdx.x * columns + threadIdx.x;
#pragma unroll 4
  for (unsigned left = trips(threadIdx.x, columns, blockDim.x); left > 0; --left, i += blockDim.x) {
    float x = in[i];
    out[i] = x / (1 + expf(-x));
  }
}

int main() {
  swish<<<N, 256>>>(device_array<float>(N * N), device_array<float>(N * N), N);
  return cudaDeviceSynchronize();
}
