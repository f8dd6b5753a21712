// Keeps the positive numbers, with one atomic for each warp, and counts their last digits by matching lanes.
#include <algorithm>
#include <vector>
#include "check.h"

constexpr int N = 16384;

__global__ void keep_positive(const int *in, int *out, int *count, int *digits) {
    int value = in[blockIdx.x * blockDim.x + threadIdx.x], lane = threadIdx.x % 32;
    unsigned keepers = __ballot_sync(~0u, value > 0);
    if (value <= 0) return;
    int leader = __ffs(keepers) - 1, first = 0;
    if (lane == leader) first = atomicAdd(count, __popc(keepers));
    out[__shfl_sync(keepers, first, leader) + __popc(keepers & ((1u << lane) - 1))] = value;
    unsigned alike = __match_any_sync(keepers, value % 10);
    if (lane == __ffs(alike) - 1) atomicAdd(&digits[value % 10], __popc(alike));
}

int main() {
    int *in = managed<int>(N), *out = managed<int>(N), *count = managed<int>(1), *digits = managed<int>(10);
    std::vector<int> wanted, wanted_digits(10);
    for (int i = 0; i < N; i++)
        if ((in[i] = mrand48()) > 0) wanted.push_back(in[i]), wanted_digits[in[i] % 10]++;
    keep_positive<<<N / 256, 256>>>(in, out, count, digits);
    cudaDeviceSynchronize();
    std::sort(out, out + *count);
    std::sort(wanted.begin(), wanted.end());
    expect(*count, wanted.size());
    for (size_t i = 0; i < wanted.size(); i++) expect(out[i], wanted[i]);
    for (int digit = 0; digit < 10; digit++) expect(digits[digit], wanted_digits[digit]);
    return verdict();
}
