// A matrix product through tiles in shared memory, for a size that the tiles do not divide.
#include "check.h"

constexpr int N = 100, TILE = 16;

__global__ void multiply(const float *a, const float *b, float *c, int n) {
    __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int first = 0; first < n; first += TILE) {
        from_a[y][x] = row < n && first + x < n ? a[row * n + first + x] : 0;
        from_b[y][x] = first + y < n && column < n ? b[(first + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += from_a[y][k] * from_b[k][x];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}

int main() {
    float *a = noise(N * N), *b = noise(N * N), *c = managed<float>(N * N);
    int tiles = (N + TILE - 1) / TILE;
    multiply<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(a, b, c, N);
    cudaDeviceSynchronize();
    for (int i = 0; i < N * N; i++) {
        double sum = 0;
        for (int k = 0; k < N; k++) sum += a[i / N * N + k] * b[k * N + i % N];
        expect(c[i], sum, 1e-4);
    }
    return verdict();
}
