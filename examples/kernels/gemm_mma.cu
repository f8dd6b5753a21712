// A matrix product with ldmatrix and mma, written as PTX. Each warp makes 16 by 8 results.
#include <cuda_fp16.h>
#include "check.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "mma with k = 16 needs sm_80"
#endif

constexpr int N = 64;

__global__ void multiply(const half *a, const half *b, float *c) {
    __shared__ __align__(16) half from_a[16][16], from_b[16][8];
    int lane = threadIdx.x, row = blockIdx.y * 16, column = blockIdx.x * 8;
    float sums[4] = {};
    for (int k = 0; k < N; k += 16) {
        half *own_a = &from_a[lane % 16][lane / 16 * 8], *own_b = from_b[lane % 16];
        *(uint4 *)own_a = *(const uint4 *)&a[(row + lane % 16) * N + k + lane / 16 * 8];
        if (lane < 16) *(uint4 *)own_b = *(const uint4 *)&b[(k + lane) * N + column];
        __syncwarp();
        unsigned x[4], y[2];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                     : "r"(unsigned(__cvta_generic_to_shared(own_a))) : "memory");
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(y[0]), "=r"(y[1])
                     : "r"(unsigned(__cvta_generic_to_shared(own_b))) : "memory");
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
        __syncwarp();
    }
    for (int i = 0; i < 4; i++) c[(row + lane / 4 + i / 2 * 8) * N + column + lane % 4 * 2 + i % 2] = sums[i];
}

int main() {
    half *a = noise<half>(N * N), *b = noise<half>(N * N);
    float *c = managed<float>(N * N);
    multiply<<<dim3(N / 8, N / 16), 32>>>(a, b, c);
    cudaDeviceSynchronize();
    for (int i = 0; i < N * N; i++) {
        double sum = 0;
        for (int k = 0; k < N; k++) sum += float(a[i / N * N + k]) * float(b[k * N + i % N]);
        expect(c[i], sum, 1e-3);
    }
    return verdict();
}
