// A product of half-precision matrices on tensor cores. Each warp makes 16 by 16 results.
#include <mma.h>
#include "check.h"

using namespace nvcuda::wmma;
constexpr int N = 128;

__global__ void multiply(const half *a, const half *b, float *c) {
    int row = (blockIdx.y * blockDim.y + threadIdx.y) * 16, column = blockIdx.x * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> from_a;
    fragment<matrix_b, 16, 16, 16, half, row_major> from_b;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    for (int k = 0; k < N; k += 16) {
        load_matrix_sync(from_a, a + row * N + k, N);
        load_matrix_sync(from_b, b + k * N + column, N);
        mma_sync(sums, from_a, from_b, sums);
    }
    for (float &sum : sums.x) sum = fmaxf(sum, 0);
    store_matrix_sync(c + row * N + column, sums, N, mem_row_major);
}

int main() {
    half *a = noise<half>(N * N), *b = noise<half>(N * N);
    float *c = managed<float>(N * N);
    multiply<<<dim3(N / 16, N / 64), dim3(32, 4)>>>(a, b, c);
    cudaDeviceSynchronize();
    for (int i = 0; i < N * N; i++) {
        double sum = 0;
        for (int k = 0; k < N; k++) sum += float(a[i / N * N + k]) * float(b[k * N + i % N]);
        expect(c[i], fmax(sum, 0), 1e-3);
    }
    return verdict();
}
