// The product of two 1024 x 1024 matrices with one result for each thread, or with 8 x 8 in registers.
#include "launch.cuh"

constexpr int N = 1024, TILE = 128, PATCH = 8, DEPTH = 8;

__global__ void single(const float *a, const float *b, float *c, int n, float alpha, float beta) {
  int column = global_x(), row = global_y();
  if (row >= n || column >= n) return;
  float sum = 0;
#pragma unroll 16
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = alpha * sum + beta * c[row * n + column];
}

// Straight from global memory, where the lanes' words lie a sector apart.
__global__ void patch_direct(const float *__restrict__ a, const float *__restrict__ b, float *c, int n) {
  int top = blockIdx.y * TILE + threadIdx.y * PATCH, edge = blockIdx.x * TILE + threadIdx.x * PATCH;
  float sums[PATCH][PATCH] = {};
  a += top * n, b += edge;
#pragma unroll 1
  for (int start = 0; start < n; start += DEPTH, a += DEPTH, b += DEPTH * n) {
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      for (int i = 0; i < PATCH; ++i)
        for (int j = 0; j < PATCH; ++j) sums[i][j] += (a + i * n)[k] * (b + k * n)[j];
  }
  for (int i = 0; i < PATCH; ++i)
    for (int j = 0; j < PATCH; j += 2)
      reinterpret_cast<float2 &>(c[(top + i) * n + edge + j]) = {sums[i][j], sums[i][j + 1]};
}

struct alignas(16) Slab {
  float left[DEPTH][TILE], right[DEPTH][TILE];
};

// While one slab of shared memory is multiplied, the next is on its way from global memory.
__global__ void patch_buffered(const float *__restrict__ a, const float *__restrict__ b, float *c, int n) {
  __shared__ Slab slabs[2];
  int flat = threadIdx.y * 16 + threadIdx.x, down = threadIdx.y * PATCH, across = threadIdx.x * PATCH;
  int a_row = flat / 2, a_k = flat % 2 * 4, b_k = flat / 32, b_column = flat % 32 * 4;
  a += (blockIdx.y * TILE + a_row) * n + a_k;
  b += b_k * n + blockIdx.x * TILE + b_column;
  float4 next_a, next_b;
  auto fetch = [&](int start) {
    next_a = *reinterpret_cast<const float4 *>(a + start);
    next_b = *reinterpret_cast<const float4 *>(b + start * n);
  };
  auto stage = [&](Slab &slab) {
    slab.left[a_k][a_row] = next_a.x, slab.left[a_k + 1][a_row] = next_a.y;
    slab.left[a_k + 2][a_row] = next_a.z, slab.left[a_k + 3][a_row] = next_a.w;
    quad(slab.right[b_k][b_column]) = next_b;
  };
  alignas(16) float column[2][PATCH], row[2][PATCH], sums[PATCH][PATCH] = {};
  auto read = [&](Slab &slab, int k) {
    for (int i = 0; i < PATCH; i += 4) {
      quad(column[k % 2][i]) = quad(slab.left[k][down + i]);
      quad(row[k % 2][i]) = quad(slab.right[k][across + i]);
    }
  };
  fetch(0);
  stage(slabs[0]);
  __syncthreads();
  read(slabs[0], 0);
#pragma unroll 1
  for (int start = DEPTH, now = 0; start <= n; start += DEPTH, now ^= 1) {
    if (start < n) fetch(start);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      if (k + 1 < DEPTH) {
        read(slabs[now], k + 1);
      } else {
        if (start < n) stage(slabs[now ^ 1]);
        __syncthreads();
        read(slabs[now ^ 1], 0);
      }
      for (int i = 0; i < PATCH; ++i)
        for (int j = 0; j < PATCH; ++j) sums[i][j] += column[k % 2][i] * row[k % 2][j];
    }
  }
  c += (blockIdx.y * TILE + down) * n + blockIdx.x * TILE + across;
  for (int i = 0; i < PATCH; ++i)
    for (int j = 0; j < PATCH; j += 4) quad(c[i * n + j]) = quad(sums[i][j]);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *a = device_array<float>(N * N), *b = device_array<float>(N * N), *c = device_array<float>(N * N);
  dim3 tiles(N / TILE, N / TILE), patches(TILE / PATCH, TILE / PATCH);
  if (wanted("single")) single<<<dim3(N / 32, N / 32), dim3(32, 32)>>>(a, b, c, N, 1, 1);
  if (wanted("patch_direct")) patch_direct<<<tiles, patches>>>(a, b, c, N);
  if (wanted("patch_buffered")) patch_buffered<<<tiles, patches>>>(a, b, c, N);
  return cudaDeviceSynchronize();
}
