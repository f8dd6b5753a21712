// Heat spreading over a plate: a five-point stencil, from a tile with a halo in shared memory.
#include <utility>
#include <vector>
#include "check.h"

constexpr int N = 128, TILE = 16, STEPS = 4;

__global__ void diffuse(const float *in, float *out) {
    __shared__ float tile[TILE + 2][TILE + 2];
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int row = threadIdx.y; row < TILE + 2; row += TILE)
        for (int column = threadIdx.x; column < TILE + 2; column += TILE) {
            int x = left + column - 1, y = top + row - 1;
            tile[row][column] = x >= 0 && x < N && y >= 0 && y < N ? in[y * N + x] : 0;
        }
    __syncthreads();
    int x = threadIdx.x + 1, y = threadIdx.y + 1;
    float around = tile[y][x - 1] + tile[y][x + 1] + tile[y - 1][x] + tile[y + 1][x];
    out[(top + y - 1) * N + left + x - 1] = 0.2f * (tile[y][x] + around);
}

int main() {
    float *plate = noise(N * N), *spare = managed<float>(N * N);
    std::vector<float> wanted(plate, plate + N * N);
    for (int step = 0; step < STEPS; step++) {
        diffuse<<<dim3(N / TILE, N / TILE), dim3(TILE, TILE)>>>(plate, spare);
        std::swap(plate, spare);
        std::vector<float> old = wanted;
        auto at = [&](int x, int y) { return x >= 0 && x < N && y >= 0 && y < N ? old[y * N + x] : 0; };
        for (int y = 0; y < N; y++)
            for (int x = 0; x < N; x++)
                wanted[y * N + x] = 0.2f * (at(x, y) + at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1));
    }
    cudaDeviceSynchronize();
    for (int i = 0; i < N * N; i++) expect(plate[i], wanted[i], 1e-5);
    return verdict();
}
