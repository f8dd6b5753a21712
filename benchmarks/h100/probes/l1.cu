// One block's accesses to shared memory, to constants, and to global memory that stays in L1.
#include "../common.cuh"

constexpr int WORDS = 8192;
enum Space { SHARED, GLOBAL };

// Lanes i and i + 1 are STRIDE bytes apart, but each GROUP of lanes has one address.
template <int STRIDE, int GROUP> __device__ int lane_offset() { return threadIdx.x % 32 / GROUP * STRIDE; }

template <Space SPACE, int BYTES, int STRIDE, int GROUP = 1>
__global__ void __launch_bounds__(1024) loads(int *data, int rounds, int zero) {
  __shared__ __align__(16) int tile[WORDS];
  if (SPACE == SHARED) {
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = 0;
    __syncthreads();
  }
  const char *at = (const char *)(SPACE == SHARED ? tile : data) + lane_offset<STRIDE, GROUP>();
  int sum = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; round++, at += zero)
#pragma unroll
    for (int k = 0; k < 8; k++) {
      if (BYTES == 1) sum ^= at[1024 * k];
      if (BYTES == 4) sum ^= *(const int *)(at + 1024 * k);
      if (BYTES == 8) {
        int2 pair = *(const int2 *)(at + 1024 * k);
        sum ^= pair.x ^ pair.y;
      }
      if (BYTES == 16) {
        int4 quad = *(const int4 *)(at + 1024 * k);
        sum ^= quad.x ^ quad.y ^ quad.z ^ quad.w;
      }
    }
  data[MIB + threadIdx.x] = sum;
}

template <int BYTES, int STRIDE> __global__ void __launch_bounds__(1024) shared_stores(int *data, int rounds, int step) {
  __shared__ __align__(16) int tile[WORDS];
  char *at = (char *)tile + lane_offset<STRIDE, 1>();
#pragma unroll 1
  for (int round = 0; round < rounds; round++, at += step)
#pragma unroll
    for (int k = 0; k < 8; k++) {
      if (BYTES == 4) *(int *)(at + 1024 * k) = 1;
      if (BYTES == 16) *(int4 *)(at + 1024 * k) = make_int4(1, 1, 1, 1);
    }
  __syncthreads();
  data[threadIdx.x] = tile[step];
}

template <typename T, int GROUP, bool ADDS_ONE>
__global__ void __launch_bounds__(1024) shared_atomics(T *data, int rounds) {
  __shared__ T bins[1024];
  bins[threadIdx.x] = 0;
  T amount = ADDS_ONE ? T(1) : data[threadIdx.x] + 2;
  __syncthreads();
#pragma unroll 4
  for (int round = 0; round < rounds; round++) atomicAdd(&bins[threadIdx.x / GROUP * GROUP + threadIdx.x % 32 / GROUP % GROUP], amount);
  __syncthreads();
  data[threadIdx.x] = bins[threadIdx.x];
}

template <Space SPACE> __global__ void chase(int *data, int steps) {
  __shared__ int tile[32];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  int at = threadIdx.x;
#pragma unroll 16
  for (int step = 0; step < steps; step++) at = SPACE == SHARED ? tile[at] : data[at];
  data[MIB + threadIdx.x] = at;
}

__constant__ int table[1024];

template <int GROUP> __global__ void __launch_bounds__(1024) constants(int *data, int rounds, int zero) {
  int sum = 0, at = threadIdx.x % 32 / GROUP;
#pragma unroll 1
  for (int round = 0; round < rounds; round++, at += zero)
#pragma unroll
    for (int k = 0; k < 8; k++) sum ^= table[at + 32 * k];
  data[threadIdx.x] = sum;
}

template <int WARPS> __global__ void matrix_loads(int *data, int rounds, int zero) {
  __shared__ __align__(16) int tile[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = 0;
  __syncthreads();
  int at = __cvta_generic_to_shared(tile) + threadIdx.x % 32 * 16, a, b, c, d, sum = 0;
#pragma unroll 8
  for (int round = 0; round < rounds; round++, at += WARPS == 1 ? a : zero) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at));
    sum ^= b ^ c ^ d;
  }
  data[threadIdx.x] = sum;
}

template <Space SPACE> void probe_loads(int *data) {
#define LOADS(...) loads<SPACE, __VA_ARGS__><<<1, 1024>>>(data, 128, 0)
  LOADS(1, 1), LOADS(4, 4), LOADS(4, 0), LOADS(4, 8), LOADS(4, 16), LOADS(4, 32), LOADS(4, 128), LOADS(4, 132);
  LOADS(4, 260), LOADS(4, 512), LOADS(4, 128, 16), LOADS(4, 132, 8);
  LOADS(8, 8), LOADS(8, 0), LOADS(8, 8, 2), LOADS(8, 16);
  LOADS(16, 16), LOADS(16, 0), LOADS(16, 16, 2), LOADS(16, 16, 4), LOADS(16, 16, 16), LOADS(16, 32), LOADS(16, 144);
  chase<SPACE><<<1, 32>>>(data, 4096);
}

int main() {
  int *data = zeros<int>(2 * MIB);
  probe_loads<SHARED>(data), probe_loads<GLOBAL>(data);
  shared_stores<4, 4><<<1, 1024>>>(data, 128, 0), shared_stores<4, 16><<<1, 1024>>>(data, 128, 0);
  shared_stores<16, 16><<<1, 1024>>>(data, 128, 0);
  shared_atomics<int, 1, false><<<1, 1024>>>(data, 512), shared_atomics<int, 4, false><<<1, 1024>>>(data, 512);
  shared_atomics<int, 1, true><<<1, 1024>>>(data, 512), shared_atomics<int, 4, true><<<1, 1024>>>(data, 512);
  shared_atomics<int, 16, false><<<1, 1024>>>(data, 128);
  float *floats = zeros<float>(1024);
  shared_atomics<float, 1, false><<<1, 1024>>>(floats, 256), shared_atomics<float, 4, false><<<1, 1024>>>(floats, 128);
  shared_atomics<float, 16, false><<<1, 1024>>>(floats, 32);
  constants<32><<<1, 1024>>>(data, 128, 0), constants<8><<<1, 1024>>>(data, 128, 0), constants<1><<<1, 1024>>>(data, 32, 0);
  matrix_loads<1><<<1, 32>>>(data, 2048, 0), matrix_loads<32><<<1, 1024>>>(data, 1024, 0);
  return finish();
}
