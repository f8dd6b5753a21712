// Packs and unpacks the two columns at each side of four 9192 x 4096 fields, whose rows lie 72 KiB apart.
// The indices are of 64 bits and are taken apart by division, as in a collapsed OpenACC loop.
#include "launch.cuh"

struct Fields {
  long width, height, count;

  __host__ __device__ long pitch() const { return width + 4; }
  __host__ __device__ long plane() const { return pitch() * (height + 4); }
};

template <typename Move> __device__ void each_edge_cell(Fields fields, Move move) {
#pragma unroll 1
  for (long i = global_x(); i < 2 * fields.height * fields.count; i += long(gridDim.x) * blockDim.x) {
    long side = i % 2, row = i / 2 % fields.height, field = i / 2 / fields.height;
    move(field * fields.plane() + (row + 2) * fields.pitch() + side, (field * fields.height + row) * 2 + side);
  }
}

__global__ void pack(const double *cells, double *west, double *east, Fields fields) {
  each_edge_cell(fields, [&](long cell, long slot) {
    double first = __ldg(cells + cell + 2), last = __ldg(cells + cell + fields.width);
    west[slot] = first, east[slot] = last;
  });
}

__global__ void unpack(double *cells, const double *west, const double *east, Fields fields) {
  each_edge_cell(fields, [&](long cell, long slot) {
    double first = __ldg(west + slot), last = __ldg(east + slot);
    cells[cell] = first, cells[cell + fields.width + 2] = last;
  });
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  Fields fields{9192, 4096, 4};
  long slots = 2 * fields.height * fields.count;
  double *cells = device_array<double>(fields.plane() * fields.count);
  double *west = device_array<double>(slots), *east = device_array<double>(slots);
  if (wanted("pack")) pack<<<256, 128>>>(cells, west, east, fields);
  if (wanted("unpack")) unpack<<<256, 128>>>(cells, west, east, fields);
  return cudaDeviceSynchronize();
}
