// Exclusive prefix sums: a tree within each block, a scan of the blocks' totals, and a pass that adds those.
#include "check.h"

constexpr int BLOCK = 128, N = BLOCK * BLOCK;

__global__ void scan_blocks(const int *in, int *out, int *totals) {
    __shared__ int tree[BLOCK];
    int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
    tree[t] = in[i];
    for (int stride = 1; stride < BLOCK; stride *= 2) {
        __syncthreads();
        int right = (t + 1) * 2 * stride - 1;
        if (right < BLOCK) tree[right] += tree[right - stride];
    }
    if (t == 0) {
        if (totals) totals[blockIdx.x] = tree[BLOCK - 1];
        tree[BLOCK - 1] = 0;
    }
    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        __syncthreads();
        int right = (t + 1) * 2 * stride - 1;
        if (right < BLOCK) {
            int left = tree[right - stride];
            tree[right - stride] = tree[right];
            tree[right] += left;
        }
    }
    __syncthreads();
    out[i] = tree[t];
}

__global__ void add_offsets(int *sums, const int *offsets) {
    sums[blockIdx.x * BLOCK + threadIdx.x] += offsets[blockIdx.x];
}

int main() {
    int *in = managed<int>(N), *sums = managed<int>(N), *totals = managed<int>(BLOCK);
    for (int i = 0; i < N; i++) in[i] = rand() % 100;
    scan_blocks<<<BLOCK, BLOCK>>>(in, sums, totals);
    scan_blocks<<<1, BLOCK>>>(totals, totals, nullptr);
    add_offsets<<<BLOCK, BLOCK>>>(sums, totals);
    cudaDeviceSynchronize();
    for (int i = 0, sum = 0; i < N; sum += in[i++]) expect(sums[i], sum);
    return verdict();
}
