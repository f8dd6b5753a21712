// Each block sorts its own keys with a bitonic network, in shared memory whose size the launch gives.
#include <algorithm>
#include <vector>
#include "check.h"

constexpr int LISTS = 16, LENGTH = 512;

__global__ void sort(float *keys) {
    extern __shared__ float list[];
    unsigned own = threadIdx.x;
    list[own] = keys[blockIdx.x * blockDim.x + own];
    for (unsigned run = 2; run <= blockDim.x; run *= 2)
        for (unsigned distance = run / 2; distance; distance /= 2) {
            __syncthreads();
            unsigned other = own ^ distance;
            if (other > own && (list[own] > list[other]) == !(own & run)) {
                float moved = list[own];
                list[own] = list[other];
                list[other] = moved;
            }
        }
    __syncthreads();
    keys[blockIdx.x * blockDim.x + own] = list[own];
}

int main() {
    float *keys = noise(LISTS * LENGTH);
    std::vector<float> wanted(keys, keys + LISTS * LENGTH);
    for (auto list = wanted.begin(); list < wanted.end(); list += LENGTH) std::sort(list, list + LENGTH);
    sort<<<LISTS, LENGTH, LENGTH * sizeof(float)>>>(keys);
    cudaDeviceSynchronize();
    for (int i = 0; i < LISTS * LENGTH; i++) expect(keys[i], wanted[i]);
    return verdict();
}
