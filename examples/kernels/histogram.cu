// Counts bytes in shared memory, and adds each block's counts to the whole.
#include "check.h"

constexpr int N = 1 << 17, BINS = 256;

__global__ void count(const unsigned char *bytes, unsigned *bins) {
    __shared__ unsigned own[BINS];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BINS + threadIdx.x; i < N; i += gridDim.x * BINS) atomicAdd(&own[bytes[i]], 1);
    __syncthreads();
    if (own[threadIdx.x]) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

int main() {
    unsigned char *bytes = managed<unsigned char>(N);
    unsigned *bins = managed<unsigned>(BINS), wanted[BINS] = {};
    for (int i = 0; i < N; i++) wanted[bytes[i] = rand() & rand()]++;
    count<<<32, BINS>>>(bytes, bins);
    cudaDeviceSynchronize();
    for (int bin = 0; bin < BINS; bin++) expect(bins[bin], wanted[bin]);
    return verdict();
}
