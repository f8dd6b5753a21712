// A sum: four numbers to a load, shuffles within a warp, shared memory between warps, and an atomic between blocks.
#include "check.h"

constexpr int N = 1 << 18, BLOCK = 256;

__device__ long long warp_sum(long long value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    return value;
}

__global__ void sum(const int4 *in, unsigned long long *total) {
    __shared__ long long of_warps[BLOCK / 32];
    long long own = 0;
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < N / 4; i += gridDim.x * BLOCK) {
        int4 four = in[i];
        own += (long long)four.x + four.y + four.z + four.w;
    }
    own = warp_sum(own);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    own = warp_sum(threadIdx.x < BLOCK / 32 ? of_warps[threadIdx.x] : 0);
    if (threadIdx.x == 0) atomicAdd(total, own);
}

int main() {
    int *in = managed<int>(N);
    long long *total = managed<long long>(1), wanted = 0;
    for (int i = 0; i < N; i++) wanted += in[i] = mrand48();
    sum<<<64, BLOCK>>>((int4 *)in, (unsigned long long *)total);
    cudaDeviceSynchronize();
    expect(*total, wanted);
    return verdict();
}
