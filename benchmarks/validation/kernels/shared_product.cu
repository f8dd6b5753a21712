// The product of two 1024 x 1024 matrices through shared tiles, with more and more results for each thread.
#include "launch.cuh"

constexpr int N = 1024;

template <int TILE> __device__ void one_result(float *a, float *b, float *c, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, row = global_y(), column = global_x();
  float sum = 0;
#pragma unroll 1
  for (int start = 0; start < n; start += TILE) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < TILE; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

// Threads stage the tiles in quads, and then each owns a patch of HIGH x WIDE results.
// With FLIP the left tile is stored by columns, at the price of bank conflicts.
template <int TILE, int HIGH, int WIDE, bool FLIP = false, int UNROLL = TILE>
__device__ void patch(float *a, float *b, float *c, int n) {
  constexpr int QUADS = TILE / 4, STAGED_ROWS = HIGH * WIDE / 4, PATCHES = TILE / WIDE;
  __shared__ alignas(16) float left[TILE][TILE], right[TILE][TILE];
  int top = blockIdx.y * TILE, edge = blockIdx.x * TILE, x = threadIdx.x * 4;
  int flat = threadIdx.y * QUADS + threadIdx.x;
  int down = (PATCHES == QUADS ? threadIdx.y : flat / PATCHES) * HIGH;
  int across = (PATCHES == QUADS ? threadIdx.x : flat % PATCHES) * WIDE;
  float sums[HIGH][WIDE] = {};
#pragma unroll 1
  for (int start = 0; start < n; start += TILE) {
    for (int r = 0; r < STAGED_ROWS; ++r) {
      int y = threadIdx.y * STAGED_ROWS + r;
      float4 four = quad(a[(top + y) * n + start + x]);
      if (FLIP) {
        volatile float *column = &left[x][y];  // or the compiler merges four rows' stores
        column[0] = four.x, column[TILE] = four.y, column[2 * TILE] = four.z, column[3 * TILE] = four.w;
      } else {
        quad(left[y][x]) = four;
      }
      quad(right[y][x]) = quad(b[(start + y) * n + edge + x]);
    }
    __syncthreads();
#pragma unroll UNROLL
    for (int k = 0; k < TILE; ++k)
      for (int i = 0; i < HIGH; ++i)
        for (int j = 0; j < WIDE; ++j)
          sums[i][j] += (FLIP ? left[k][down + i] : left[down + i][k]) * right[k][across + j];
    __syncthreads();
  }
  for (int i = 0; i < HIGH; ++i)
    for (int j = 0; j < WIDE; ++j) c[(top + down + i) * n + edge + across + j] = sums[i][j];
}

__global__ void tile_16(float *a, float *b, float *c, int n) { one_result<16>(a, b, c, n); }
__global__ void tile_32(float *a, float *b, float *c, int n) { one_result<32>(a, b, c, n); }
__global__ void patch_1x4(float *a, float *b, float *c, int n) { patch<32, 1, 4>(a, b, c, n); }
__global__ void patch_2x2(float *a, float *b, float *c, int n) { patch<32, 2, 2, false, 8>(a, b, c, n); }
__global__ void patch_4x4(float *a, float *b, float *c, int n) { patch<64, 4, 4>(a, b, c, n); }
__global__ void patch_4x4_flipped(float *a, float *b, float *c, int n) { patch<64, 4, 4, true>(a, b, c, n); }

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *a = device_array<float>(N * N), *b = device_array<float>(N * N), *c = device_array<float>(N * N);
  dim3 by_16(N / 16, N / 16), by_32(N / 32, N / 32), by_64(N / 64, N / 64);
  if (wanted("tile_16")) tile_16<<<by_16, dim3(16, 16)>>>(a, b, c, N);
  if (wanted("tile_32")) tile_32<<<by_32, dim3(32, 32)>>>(a, b, c, N);
  if (wanted("patch_1x4")) patch_1x4<<<by_32, dim3(8, 32)>>>(a, b, c, N);
  if (wanted("patch_2x2")) patch_2x2<<<by_32, dim3(8, 32)>>>(a, b, c, N);
  if (wanted("patch_4x4")) patch_4x4<<<by_64, dim3(16, 16)>>>(a, b, c, N);
  if (wanted("patch_4x4_flipped")) patch_4x4_flipped<<<by_64, dim3(16, 16)>>>(a, b, c, N);
  return cudaDeviceSynchronize();
}
