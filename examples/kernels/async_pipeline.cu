// cp.async fetches the next tile into shared memory while the block works on this one.
#include <cuda_pipeline.h>
#include "check.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "before sm_80 these copies are ordinary loads and stores"
#endif

constexpr int BLOCKS = 16, BLOCK = 128, TILES = 8, TILE = 4 * BLOCK;

__global__ void sum_columns(const float *in, float *out) {
    __shared__ __align__(16) float stages[2][TILE];
    in += blockIdx.x * TILES * TILE;
    auto fetch = [&](int tile) {
        int own = 4 * threadIdx.x;
        if (tile < TILES) __pipeline_memcpy_async(&stages[tile % 2][own], &in[tile * TILE + own], 16);
        __pipeline_commit();
    };
    float sum = 0;
    fetch(0);
    for (int tile = 0; tile < TILES; tile++) {
        fetch(tile + 1);
        __pipeline_wait_prior(1);
        __syncthreads();
        for (int i = threadIdx.x; i < TILE; i += BLOCK) sum += stages[tile % 2][i];
        __syncthreads();
    }
    out[blockIdx.x * BLOCK + threadIdx.x] = sum;
}

int main() {
    float *in = noise(BLOCKS * TILES * TILE), *out = managed<float>(BLOCKS * BLOCK);
    sum_columns<<<BLOCKS, BLOCK>>>(in, out);
    cudaDeviceSynchronize();
    for (int i = 0; i < BLOCKS * BLOCK; i++) {
        double sum = 0;
        for (int at = i % BLOCK; at < TILES * TILE; at += BLOCK) sum += in[i / BLOCK * TILES * TILE + at];
        expect(out[i], sum, 1e-5);
    }
    return verdict();
}
