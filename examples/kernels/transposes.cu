// Three transposes: with scattered stores, through a tile with bank conflicts, and through a padded tile.
#include "check.h"

constexpr int N = 256, TILE = 32, ROWS = 8;

__global__ void direct(const float *in, float *out) {
    int x = blockIdx.x * TILE + threadIdx.x, top = blockIdx.y * TILE;
    for (int y = top + threadIdx.y; y < top + TILE; y += ROWS) out[x * N + y] = in[y * N + x];
}

template <int PADDING> __global__ void tiled(const float *in, float *out) {
    __shared__ float tile[TILE][TILE + PADDING];
    int x = threadIdx.x, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int y = threadIdx.y; y < TILE; y += ROWS) tile[y][x] = in[(top + y) * N + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += ROWS) out[(left + y) * N + top + x] = tile[x][y];
}

int main() {
    float *in = noise(N * N);
    void (*kernels[])(const float *, float *) = {direct, tiled<0>, tiled<1>};
    for (auto transpose : kernels) {
        float *out = managed<float>(N * N);
        transpose<<<dim3(N / TILE, N / TILE), dim3(TILE, ROWS)>>>(in, out);
        cudaDeviceSynchronize();
        for (int i = 0; i < N * N; i++) expect(out[i], in[i % N * N + i / N]);
    }
    return verdict();
}
