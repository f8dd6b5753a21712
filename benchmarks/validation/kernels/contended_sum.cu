// Products of 2^25 pairs of floats, added by atomics to one word, or to the four words of one sector.
#include "launch.cuh"

constexpr int COUNT = 1 << 25, THREADS = 512;

template <int RUN> __device__ void add_products(float *a, float *b, float *totals) {
  float sum = 0;
  int run = global_x(), stride = gridDim.x * blockDim.x;
#pragma unroll 4
  for (unsigned left = trips(run, COUNT / RUN, stride); left > 0; --left, run += stride) {
    float *from_a = a + size_t(run) * RUN, *from_b = b + size_t(run) * RUN;
    for (int i = 0; i < RUN; ++i) sum += from_a[i] * from_b[i];
  }
  for (int i = 0; i < RUN; ++i) atomicAdd(totals + i, sum);
}

__global__ void one_word(float *a, float *b, float *totals) { add_products<1>(a, b, totals); }
__global__ void four_words(float *a, float *b, float *totals) { add_products<4>(a, b, totals); }

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *a = device_array<float>(COUNT), *b = device_array<float>(COUNT), *totals = device_array<float>(4);
  if (wanted("one_word")) one_word<<<COUNT / THREADS, THREADS>>>(a, b, totals);
  if (wanted("four_words")) four_words<<<COUNT / 4 / THREADS, THREADS>>>(a, b, totals);
  return cudaDeviceSynchronize();
}
