// Three 3 x 3 filters over a 224 x 224 image of three planes, with sizes known only at run time.
// `to_columns` is the first half of one more way: it spreads the image into a matrix.
#include "launch.cuh"

constexpr int SIDE = 224, PLANES = 3, FILTERS = 3, TAPS = 3, OUT = SIDE - TAPS + 1;
constexpr int PATCH_ROOM = 4 * 35 * 35, FILTER_ROOM = 4 * 7 * 7;

__constant__ float fixed_weights[16 * FILTER_ROOM];

struct Layer {
  int filters, planes, height, width, taps, stride;

  __device__ int2 out_size() const { return {(width - taps) / stride + 1, (height - taps) / stride + 1}; }
  __device__ int pixel(int plane, int y, int x) const {
    return ((blockIdx.z * planes + plane) * height + y) * width + x;
  }
  // Where this block's tile of the output begins. The tiles in a row are counted in double precision.
  __device__ int2 corner(int tile) const {
    int across = ceil(out_size().x / double(tile));
    return {int(blockIdx.y % across) * tile, int(blockIdx.y / across) * tile};
  }
};

// Splits a flat place in a stack of squares.
__device__ int3 split(int place, int side) {
  int rest = place % (side * side);
  return {rest % side, rest / side, place / (side * side)};
}

// Older compilers unroll a loop by four and do the odd rounds first, each with its whole address arithmetic.
// This makes newer ones do the same.
template <typename Body> __device__ void each_tap(int taps, Body body) {
  int tap = 0, odd = taps & 3;
  auto next = [&] {
    asm volatile("" : "+r"(tap));
    body(tap++);
  };
  if (odd > 2) next();
  if (odd > 1) next();
  if (odd > 0) next();
#pragma unroll 1
  while (tap < taps) next(), next(), next(), next();
}

__device__ int flat_thread() { return threadIdx.y * 8 + threadIdx.x; }

// Copies the pixels under an 8 x 8 tile, and returns the side of that patch.
__device__ int load_patch(float *patch, const float *image, Layer layer, int2 corner) {
  int side = 7 * layer.stride + layer.taps;
  for (int i = flat_thread(); i < layer.planes * side * side; i += 64) {
    int3 at = split(i, side);
    int x = corner.x * layer.stride + at.x, y = corner.y * layer.stride + at.y;
    patch[(at.z * side + at.y) * side + at.x] =
        x < layer.width && y < layer.height ? image[layer.pixel(at.z, y, x)] : 0;
  }
  __syncthreads();
  return side;
}

__device__ void apply(const float *weights, const float *patch, int side, Layer layer, int2 corner,
                      float *out) {
  int2 size = layer.out_size();
  int x = corner.x + threadIdx.x, y = corner.y + threadIdx.y, taps = layer.taps;
  if (x >= size.x || y >= size.y) return;
  float sum = 0;
  for (int plane = 0; plane < layer.planes; ++plane)
    for (int down = 0; down < taps; ++down)
      each_tap(taps, [&](int across) {
        unsigned row = threadIdx.y * layer.stride + down, column = threadIdx.x * layer.stride + across;
        if (row < side && column < side)
          sum += patch[(plane * side + row) * side + column] * weights[(plane * taps + down) * taps + across];
      });
  out[((blockIdx.z * layer.filters + blockIdx.x) * size.y + y) * size.x + x] = sum;
}

__global__ void shared_filter(const float *image, const float *weights, float *out, Layer layer) {
  __shared__ float patch[PATCH_ROOM], filter[FILTER_ROOM];
  int2 corner = layer.corner(8);
  int side = load_patch(patch, image, layer, corner), taps = layer.taps, count = layer.planes * taps * taps;
  for (int i = flat_thread(); i < count; i += 64) {
    int3 at = split(i, taps);
    int place = (at.z * taps + at.y) * taps + at.x;
    filter[place] = weights[blockIdx.x * count + place];
  }
  __syncthreads();
  apply(filter, patch, side, layer, corner, out);
}

__global__ void constant_filter(const float *image, float *out, Layer layer) {
  __shared__ float patch[PATCH_ROOM];
  int2 corner = layer.corner(8);
  int side = load_patch(patch, image, layer, corner), count = layer.planes * layer.taps * layer.taps;
  apply(fixed_weights + blockIdx.x * count, patch, side, layer, corner, out);
}

// A tiled product of the filters with a matrix whose entries are found in the image as they are needed.
__global__ __maxnreg__(32) void as_product(const float *image, float *out, Layer layer) {
  __shared__ alignas(16) float pixels[16][16], weights[16][16];
  int2 size = layer.out_size();
  int across = threadIdx.x, down = threadIdx.y;
  int spot = blockIdx.x * 16 + across, filter = blockIdx.y * 16 + down;
  int depth = layer.planes * layer.taps * layer.taps, spots = size.x * size.y;
  bool has_result = spot < spots && filter < layer.filters;
  float sum = 0;
#pragma unroll 1
  for (int start = 0; start < depth; start += 16) {
    bool has_weight = filter < layer.filters && start + across < depth;
    weights[down][across] = has_weight ? fixed_weights[filter * depth + start + across] : 0;
    float pixel = 0;
    if (spot < spots && start + down < depth) {
      int3 tap = split(start + down, layer.taps);
      int x = spot % size.x * layer.stride + tap.x, y = spot / size.x * layer.stride + tap.y;
      if (x < layer.width && y < layer.height) pixel = image[layer.pixel(tap.z, y, x)];
    }
    pixels[down][across] = pixel;
    __syncthreads();
    if (has_result)
      for (int k = 0; k < 16; ++k) sum += weights[down][k] * pixels[k][across];
    __syncthreads();
  }
  if (has_result) out[(blockIdx.z * layer.filters + filter) * spots + spot] = sum;
}

// The grid is three blocks wide, and all three write the same entries.
__global__ __maxnreg__(32) void to_columns(const float *image, float *matrix, Layer layer) {
  int2 size = layer.out_size(), corner = layer.corner(16);
  int x = corner.x + threadIdx.x, y = corner.y + threadIdx.y, taps = layer.taps;
  if (x >= size.x || y >= size.y) return;
  for (int plane = 0; plane < layer.planes; ++plane)
    for (int down = 0; down < taps; ++down)
      each_tap(taps, [&](int across) {
        int row = ((blockIdx.z * layer.planes + plane) * taps + down) * taps + across;
        int from = layer.pixel(plane, y * layer.stride + down, x * layer.stride + across);
        matrix[(row * size.y + y) * size.x + x] = image[from];
      });
}

int main(int argc, char **argv) {
  Choice wanted{argc, argv};
  constexpr int DEPTH = PLANES * TAPS * TAPS;
  float *image = device_array<float>(PLANES * SIDE * SIDE), *weights = device_array<float>(FILTERS * DEPTH);
  float *out = device_array<float>(DEPTH * OUT * OUT);
  Layer layer{FILTERS, PLANES, SIDE, SIDE, TAPS, 1};
  dim3 tiles(FILTERS, 28 * 28), small(8, 8), large(16, 16);
  if (wanted("shared_filter")) shared_filter<<<tiles, small>>>(image, weights, out, layer);
  if (wanted("constant_filter")) constant_filter<<<tiles, small>>>(image, out, layer);
  if (wanted("as_product")) as_product<<<(OUT * OUT + 15) / 16, large>>>(image, out, layer);
  if (wanted("to_columns")) to_columns<<<dim3(FILTERS, 14 * 14), large>>>(image, out, layer);
  return cudaDeviceSynchronize();
}
