// Doubles the sides of a 1024 x 1024 image, with a thread for each new pixel or for each old one.
#include "launch.cuh"

constexpr int SIDE = 1024;

__device__ int nearest(int place, int new_size, int old_size) {
  return min(int(float(place) / new_size * old_size), old_size - 1);
}

__global__ void gather(const float *in, float *out, int2 old_size, int2 new_size) {
  int x = global_x(), y = global_y();
  if (x >= new_size.x || y >= new_size.y) return;
  int column = nearest(x, new_size.x, old_size.x), row = nearest(y, new_size.y, old_size.y);
  out[y * new_size.x + x] = in[row * old_size.x + column];
}

__global__ void spread(const float *in, float2 *out, int width) {
#pragma unroll 1
  for (int i = global_x(); i < SIDE * SIDE; i += gridDim.x * blockDim.x) {
    float pixel = in[i];
    int upper = i / width * 2 * width + i % width;
    out[upper] = out[upper + width] = {pixel, pixel};
  }
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *in = device_array<float>(SIDE * SIDE), *out = device_array<float>(4 * SIDE * SIDE);
  if (wanted("gather")) gather<<<dim3(64, 64), dim3(32, 32)>>>(in, out, {SIDE, SIDE}, {2 * SIDE, 2 * SIDE});
  if (wanted("spread")) spread<<<4096, 256>>>(in, reinterpret_cast<float2 *>(out), SIDE);
  return cudaDeviceSynchronize();
}
