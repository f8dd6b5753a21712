// Matrix products with unusual trades: whole strips in shared memory, or sums stored at every step.
#include "launch.cuh"

constexpr int SMALL = 384, LARGE = 1024;

// 384 x 384. A block's strips take 48 KiB, which leaves room for two blocks in an SM.
__global__ void whole_strips(const float *a, const float *b, float *c, int n) {
  __shared__ float2 left[16][SMALL / 2];
  __shared__ float right[SMALL][16];
  int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * blockDim.y, edge = blockIdx.x * blockDim.x;
  a += top * n, b += edge;
#pragma unroll 1
  for (int k = 0; k < n; k += blockDim.x) {
    float from_a = a[y * n + k + x], from_b = b[(k + y) * n + x];
    reinterpret_cast<float *>(left[y])[k + x] = from_a;
    right[k + y][x] = from_b;
  }
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  for (int start = 0; start < n; start += 16) {
#pragma unroll
    for (int k = 0; k < 16; k += 2) {
      // Two words at a time, which the compiler would otherwise widen to four.
      float2 pair;
      unsigned address = __cvta_generic_to_shared(&left[y][(start + k) / 2]);
      asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(address));
      sum += pair.x * right[start + k][x];
      sum += pair.y * right[start + k + 1][x];
    }
  }
  c[(top + y) * n + edge + x] = sum;
}

// The traffic of a flawed 1024 x 1024 product: all threads read the same corner of each tile, and store at
// every step. It is no true product.
__global__ void same_corner(const float *a, const float *b, float *c, unsigned n) {
  __shared__ alignas(16) float left[32][32], right[32][32];
  unsigned x = threadIdx.x, y = threadIdx.y, corner = global_y() * n + global_x() + 16;
  a += (2 * blockIdx.y * blockDim.y + y) * n;
  size_t edge = 2 * size_t(blockIdx.x * blockDim.x) + x;
  float sums[2][2] = {};
#pragma unroll 1
  for (unsigned start = 0; start < n; start += 2 * blockDim.x) {
    float from_a[4], from_b[4];
    for (unsigned part = 0; part < 4; ++part) {
      unsigned offset = part / 2 * 16 * n + part % 2 * 16 + start;
      from_a[part] = a[offset + x], from_b[part] = b[edge + (offset + y * n)];
    }
    for (int part = 0; part < 4; ++part) {
      left[y + part / 2 * 16][x + part % 2 * 16] = from_a[part];
      right[y + part / 2 * 16][x + part % 2 * 16] = from_b[part];
    }
    __syncthreads();
    for (int k = 0; k < 16; ++k)
      for (int i = 0; i < 2; ++i)
        for (int j = 0; j < 2; ++j) sums[i][j] += left[i][k] * right[k][j];
    __syncthreads();
    for (int i = 0; i < 2; ++i)
      for (int j = 0; j < 2; ++j) c[corner + i * 16 * n + j] = sums[i][j];
  }
}

// 1024 x 1024 by columns, with 8 x 8 results for each thread, 16 apart. All are stored after every slab.
__global__ void eager_stores(const float *a, const float *b, float *c, int n) {
  __shared__ float left[8][128], right[8][128];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = threadIdx.x % 16, column = threadIdx.x / 16;
  c += (blockIdx.y * 128 + column) * n + blockIdx.x * 128 + row;
  float sums[8][8] = {};
#pragma unroll 1
  for (int start = 0; start < n; start += 8) {
    const float *next_a = a + ((start + warp) * n + blockIdx.x * 128 + lane);
    const float *next_b = b + ((start + warp) * n + blockIdx.y * 128 + lane);
    for (int i = 0; i < 128; i += 32) left[warp][lane + i] = next_a[i], right[warp][lane + i] = next_b[i];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 8; ++k)
      for (int j = 0; j < 8; ++j)
        for (int i = 0; i < 8; ++i) sums[j][i] += left[k][row + 16 * i] * right[k][column + 16 * j];
    __syncthreads();
    for (int j = 0; j < 8; ++j)
      for (int i = 0; i < 8; ++i) (c + 16 * j * n)[16 * i] = sums[j][i];
  }
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int COUNT = LARGE * LARGE;
  float *a = device_array<float>(COUNT), *b = device_array<float>(COUNT), *c = device_array<float>(COUNT);
  if (wanted("whole_strips")) whole_strips<<<dim3(24, 24), dim3(16, 16)>>>(a, b, c, SMALL);
  if (wanted("same_corner")) same_corner<<<dim3(32, 32), dim3(16, 16)>>>(a, b, c, LARGE);
  if (wanted("eager_stores")) eager_stores<<<dim3(8, 8), 256>>>(a, b, c, LARGE);
  return cudaDeviceSynchronize();
}
