// Fills 2^26 floats with uniform numbers from a counter-based generator: ten Philox rounds for every four.
#include "launch.cuh"

constexpr long COUNT = 1 << 26;

__device__ uint4 scramble(uint4 words, uint2 key) {
#pragma unroll
  for (int round = 0; round < 10; ++round, key.x += 0x9E3779B9, key.y += 0xBB67AE85) {
    unsigned long first = 0xD2511F53ul * words.x, second = 0xCD9E8D57ul * words.z;
    words.x = unsigned(second >> 32) ^ words.y ^ key.x, words.y = second;
    words.z = unsigned(first >> 32) ^ words.w ^ key.y, words.w = first;
  }
  return words;
}

// The four words that begin `skip` words into `earlier`.
__device__ uint4 window(uint4 earlier, uint4 later, int skip) {
  if (skip == 1) return {earlier.y, earlier.z, earlier.w, later.x};
  if (skip == 2) return {earlier.z, earlier.w, later.x, later.y};
  if (skip == 3) return {earlier.w, later.x, later.y, later.z};
  return earlier;
}

// The key may be left in memory, so it is held in each thread's registers.
__global__ __launch_bounds__(256, 4) void uniform(char *out, long count, int pitch, uint2 key,
                                                  const uint2 *stored_key, unsigned long drawn, float low,
                                                  float high) {
  if (stored_key) key = stored_key[threadIdx.y];
  unsigned threads = gridDim.x * blockDim.x;
  long end = ((count - 1) / (4 * threads) + 1) * 4 * threads;
  uint4 counter{unsigned(drawn >> 2), unsigned(drawn >> 34), unsigned(global_x()), 0};
  uint4 earlier = scramble(counter, key);
#pragma unroll 1
  for (long first = global_x(); first < end; first += 4 * threads) {
    if (++counter.x == 0 && ++counter.y == 0 && ++counter.z == 0) ++counter.w;
    uint4 later = scramble(counter, key), chosen = window(earlier, later, drawn % 4);
    unsigned words[] = {chosen.x, chosen.y, chosen.z, chosen.w};
    for (int i = 0; i < 4; ++i) {
      long place = first + i * threads;
      if (place >= count) continue;
      float value = (words[i] * 0x1p-32f + 0x1p-33f) * (high - low) + low;
      *reinterpret_cast<float *>(out + int(place) * pitch) = value == high ? low : value;
    }
    earlier = later;
    __syncthreads();
  }
}

int main() {
  char *out = device_array<char>(COUNT * sizeof(float));
  uniform<<<1056, 256>>>(out, COUNT, sizeof(float), {1, 2}, nullptr, 0, 0, 1);
  return cudaDeviceSynchronize();
}
