// Adding two 1000 x 1000 matrices. A thread that takes a run of neighbours spoils the coalescing.
#include "launch.cuh"

constexpr int SIDE = 1000, COUNT = SIDE * SIDE;

template <int RUN> __device__ void add_run(float *a, float *b, float *sum, int first) {
  for (int i = 0; i < RUN; ++i) sum[first + i] = a[first + i] + b[first + i];
}

template <int RUN> __device__ void add_flat(float *a, float *b, float *sum, int count) {
  int first = global_x() * RUN;
  if (first + RUN - 1 < count) add_run<RUN>(a, b, sum, first);
}

template <int RUN> __device__ void add_in_rows(float *a, float *b, float *sum, int rows, int columns) {
  int column = global_x() * RUN, row = global_y();
  if (column < columns && row < rows) add_run<RUN>(a, b, sum, row * columns + column);
}

__global__ void flat_1(float *a, float *b, float *sum, int count) { add_flat<1>(a, b, sum, count); }
__global__ void flat_4(float *a, float *b, float *sum, int count) { add_flat<4>(a, b, sum, count); }

__global__ void rows_4(float *a, float *b, float *sum, int rows, int columns) {
  add_in_rows<4>(a, b, sum, rows, columns);
}

__global__ void rows_8(float *a, float *b, float *sum, int rows, int columns) {
  add_in_rows<8>(a, b, sum, rows, columns);
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  float *a = device_array<float>(COUNT), *b = device_array<float>(COUNT), *sum = device_array<float>(COUNT);
  if (wanted("flat_1")) flat_1<<<3907, 256>>>(a, b, sum, COUNT);
  if (wanted("flat_4")) flat_4<<<977, 256>>>(a, b, sum, COUNT);
  if (wanted("rows_4")) rows_4<<<dim3(16, 63), dim3(16, 16)>>>(a, b, sum, SIDE, SIDE);
  if (wanted("rows_8")) rows_8<<<dim3(8, 63), dim3(16, 16)>>>(a, b, sum, SIDE, SIDE);
  return cudaDeviceSynchronize();
}
