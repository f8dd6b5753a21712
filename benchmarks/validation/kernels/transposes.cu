// Moving a 4096 x 4096 matrix, with sizes and block shapes known only at run time.
#include "launch.cuh"

constexpr unsigned N = 4096, WIDE = 32, HIGH = 16;

__global__ void scatter(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  unsigned x = global_x(), y = global_y();
  if (x < width && y < height) out[x * height + y] = in[y * width + x];
}

__global__ void copy(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  unsigned x = global_x(), y = global_y();
  if (x < width && y < height) out[y * width + x] = in[y * width + x];
}

// A block moves TILES tiles that lie side by side.
template <int PAD, int TILES>
__device__ void through_tile(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  __shared__ float tile[HIGH][TILES * WIDE + PAD];
  unsigned left = blockIdx.x * blockDim.x * TILES, top = blockIdx.y * blockDim.y;
  unsigned flat = threadIdx.y * blockDim.x + threadIdx.x;
  unsigned across = flat / blockDim.y, down = flat % blockDim.y;
  if (left + across >= width || top + down >= height) return;
  unsigned from = (top + threadIdx.y) * width + left + threadIdx.x, to = (left + across) * height + top + down;
  for (int t = 0; t < TILES; ++t) tile[threadIdx.y][threadIdx.x + t * WIDE] = in[from + t * WIDE];
  __syncthreads();
  for (int t = 0; t < TILES; ++t) out[to + t * WIDE * height] = tile[down][across + t * WIDE];
}

__global__ void tile_plain(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  through_tile<0, 1>(in, out, width, height);
}

__global__ void tile_padded(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  through_tile<2, 1>(in, out, width, height);
}

__global__ void tile_pair(const float *__restrict__ in, float *out, unsigned width, unsigned height) {
  through_tile<2, 2>(in, out, width, height);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *in = device_array<float>(N * N), *out = device_array<float>(N * N);
  dim3 grid(N / WIDE, N / HIGH), block(WIDE, HIGH);
  if (wanted("scatter")) scatter<<<grid, block>>>(in, out, N, N);
  if (wanted("copy")) copy<<<grid, block>>>(in, out, N, N);
  if (wanted("tile_plain")) tile_plain<<<grid, block>>>(in, out, N, N);
  if (wanted("tile_padded")) tile_padded<<<grid, block>>>(in, out, N, N);
  if (wanted("tile_pair")) tile_pair<<<dim3(grid.x / 2, grid.y), block>>>(in, out, N, N);
  return cudaDeviceSynchronize();
}
