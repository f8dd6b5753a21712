// Sets 66 million words to one value, with a thread for each and a 64-bit bound.
#include "launch.cuh"

constexpr int BLOCKS = 258048, THREADS = 256;

__global__ void set_words(unsigned *out, long count, unsigned value) {
  long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i + 1 <= count) out[i] = value;
}

int main() {
  set_words<<<BLOCKS, THREADS>>>(device_array<unsigned>(BLOCKS * THREADS), BLOCKS * THREADS, 1);
  return cudaDeviceSynchronize();
}
