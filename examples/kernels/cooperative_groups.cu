// Takes the mean from each number in one launch: tiles of a warp add up, and then the whole grid meets.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <vector>
#include "check.h"

namespace cg = cooperative_groups;
constexpr int BLOCKS = 8, BLOCK = 128, N = BLOCKS * BLOCK;

__global__ void centre(int *values, int *total, int *odd) {
    cg::grid_group grid = cg::this_grid();
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    int own = values[grid.thread_rank()], sum = cg::reduce(tile, own, cg::plus<int>());
    if (tile.thread_rank() == 0) atomicAdd(total, sum);
    if (own % 2) {
        cg::coalesced_group here = cg::coalesced_threads();
        if (here.thread_rank() == 0) atomicAdd(odd, here.size());
    }
    grid.sync();
    values[grid.thread_rank()] = own - *total / N;
}

int main() {
    int *values = managed<int>(N), *total = managed<int>(1), *odd = managed<int>(1), sum = 0, odd_ones = 0;
    for (int i = 0; i < N; i++) sum += values[i] = rand() % 1000, odd_ones += values[i] % 2;
    std::vector<int> before(values, values + N);
    void *arguments[] = {&values, &total, &odd};
    cudaLaunchCooperativeKernel((void *)centre, BLOCKS, BLOCK, arguments);
    cudaDeviceSynchronize();
    expect(*odd, odd_ones);
    for (int i = 0; i < N; i++) expect(values[i], before[i] - sum / N);
    return verdict();
}
