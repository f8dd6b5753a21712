// Doubles the sides of a 1024 x 1024 image: through shared memory, four pixels for each thread,
// or as a library would, for any stack of planes and with 64-bit sizes.
#include "launch.cuh"

constexpr int SIDE = 1024;

__device__ int source_of(int place, int old_size) {
  return min(int(float(place) / (2 * old_size) * old_size), old_size - 1);
}

__global__ void staged(const float *in, float *out, int width, int height) {
  __shared__ float held[1024];
  int x = global_x(), y = global_y(), me = threadIdx.y * blockDim.x + threadIdx.x;
  if (x >= 2 * width || y >= 2 * height) return;
  int column = source_of(x, width);
  held[me] = in[source_of(y, height) * width + column];
  __syncthreads();
  out[y * 2 * width + x] = held[me];
}

__global__ void four_pixels(const float *in, float *out, int width, int height) {
  int x = global_x(), y = global_y(), columns[4];
  if (x >= 2 * width || y >= 2 * height) return;
  for (int i = 0; i < 4; ++i) columns[i] = source_of(4 * x + i, width);
  int row = source_of(y, height);
  out += y * 2 * width + 4 * x;
  for (int i = 0; i < 4; ++i) out[i] = in[row * width + columns[i]];
}

struct Axis {
  size_t old_size, new_size;
  float ratio;

  __device__ int source(int place) const {
    return old_size == new_size ? place : min(int(floorf(place * ratio)), int(old_size) - 1);
  }
};

__global__ void any_stack(const float *in, float *out, size_t planes, Axis across, Axis down) {
  int x = global_x(), y = global_y(), step = gridDim.z * blockDim.z;
  if (x >= across.new_size || y >= down.new_size) return;
  size_t plane = blockIdx.z * blockDim.z + threadIdx.z;
  size_t from = (plane * down.old_size + down.source(y)) * across.old_size + across.source(x);
  size_t to = (plane * down.new_size + y) * across.new_size + x;
#pragma unroll 1
  for (; plane < planes; plane += step) {
    out[to] = in[from];
    from += step * down.old_size * across.old_size;
    to += step * down.new_size * across.new_size;
  }
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *in = device_array<float>(SIDE * SIDE), *out = device_array<float>(4 * SIDE * SIDE);
  Axis doubled{SIDE, 2 * SIDE, 0.5f};
  if (wanted("staged")) staged<<<dim3(64, 64), dim3(32, 32)>>>(in, out, SIDE, SIDE);
  if (wanted("four_pixels")) four_pixels<<<dim3(16, 64), dim3(32, 32)>>>(in, out, SIDE, SIDE);
  if (wanted("any_stack")) any_stack<<<dim3(4, 2048), 512>>>(in, out, 1, doubled, doubled);
  return cudaDeviceSynchronize();
}
