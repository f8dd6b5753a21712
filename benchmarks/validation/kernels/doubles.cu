// Streams of doubles on GPUs that have two FP64 lanes in an SM.
#include "launch.cuh"

__global__ void count_down(double *out, int count) {
  int i = global_x();
  if (i < count) out[i] = count - i;
}

__global__ void quadratic_form(double *a, double *b, double *out) {
  int i = global_x();
  double x = a[i], y = b[i];
  out[i] = fma(-x, y, fma(x, x, y * y));
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int SHORT = 1 << 22, LONG = 1 << 27;
  if (wanted("count_down")) count_down<<<SHORT / 256, 256>>>(device_array<double>(SHORT), SHORT);
  if (wanted("quadratic_form")) {
    double *a = device_array<double>(LONG), *b = device_array<double>(LONG);
    quadratic_form<<<LONG / 1024, 1024>>>(a, b, device_array<double>(LONG));
  }
  return cudaDeviceSynchronize();
}
