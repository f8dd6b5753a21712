// One step of the Game of Life on a 4000 x 4000 board of integers, in blocks and grids of four shapes.
#include "launch.cuh"

constexpr int SIDE = 4000;

__device__ void step_cell(const int *now, int *next, int2 size, int x, int y) {
  int around = 0;
#pragma unroll
  for (int spot = 0; spot < 9; ++spot) {
    int column = x + spot % 3 - 1, row = y + spot / 3 - 1;
    bool inside = (column | row) >= 0 && column < size.x && row < size.y;
    if (spot != 4 && inside) around += now[row * size.x + column];
  }
  int here = y * size.x + x;
  next[here] = (around | (now[here] != 0)) == 3;
}

// Blocks stride over the board. Rows past its end are worked too, so the arrays have spare rows.
__device__ void walk_across(const int *now, int *next, int2 size) {
  for (int top = blockIdx.y * blockDim.y; top < size.y; top += gridDim.y * blockDim.y)
    for (int edge = blockIdx.x * blockDim.x; edge < size.x; edge += gridDim.x * blockDim.x)
      step_cell(now, next, size, edge + threadIdx.x, top + threadIdx.y);
}

__device__ void walk_down(const int *now, int *next, int2 size) {
  for (int edge = blockIdx.x * blockDim.x; edge < size.x; edge += gridDim.x * blockDim.x)
    for (int top = blockIdx.y * blockDim.y; top < size.y; top += gridDim.y * blockDim.y)
      step_cell(now, next, size, edge + threadIdx.x, top + threadIdx.y);
}

__global__ void two_rows(const int *now, int *next, int2 size) { walk_across(now, next, size); }
__global__ void squares(const int *now, int *next, int2 size) { walk_down(now, next, size); }
__global__ void columns(const int *now, int *next, int2 size) { walk_down(now, next, size); }
__global__ void nine_lanes(const int *now, int *next, int2 size) { walk_down(now, next, size); }

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  int *now = device_array<int>((SIDE + 4) * SIDE), *next = device_array<int>((SIDE + 4) * SIDE);
  int2 size{SIDE, SIDE};
  if (wanted("two_rows")) two_rows<<<dim3(125, 125), dim3(32, 2)>>>(now, next, size);
  if (wanted("squares")) squares<<<dim3(125, 125), dim3(32, 32)>>>(now, next, size);
  if (wanted("columns")) columns<<<dim3(9, 9), dim3(1, 16)>>>(now, next, size);
  if (wanted("nine_lanes")) nine_lanes<<<dim3(1, 64), dim3(3, 3)>>>(now, next, size);
  return cudaDeviceSynchronize();
}
