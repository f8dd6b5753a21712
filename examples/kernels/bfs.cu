// Breadth-first search, with a launch for each level. A compare-and-swap decides who queues a node.
#include <utility>
#include <vector>
#include "check.h"

constexpr int NODES = 8192, DEGREE = 4;
__device__ int queued;

__global__ void visit(const int *edges, const int *frontier, int size, int *levels, int *next) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    int node = frontier[i];
    for (int edge = 0; edge < DEGREE; edge++) {
        int neighbour = edges[node * DEGREE + edge];
        if (atomicCAS(&levels[neighbour], 0, levels[node] + 1) == 0) next[atomicAdd(&queued, 1)] = neighbour;
    }
}

int main() {
    int *edges = managed<int>(NODES * DEGREE), *levels = managed<int>(NODES);
    int *frontier = managed<int>(NODES), *next = managed<int>(NODES);
    for (int i = 0; i < NODES * DEGREE; i++) edges[i] = rand() % NODES;
    levels[0] = 1;
    for (int size = 1, none = 0; size; std::swap(frontier, next)) {
        cudaMemcpyToSymbol(queued, &none, sizeof none);
        visit<<<(size + 127) / 128, 128>>>(edges, frontier, size, levels, next);
        cudaMemcpyFromSymbol(&size, queued, sizeof size);
    }
    std::vector<int> wanted(NODES), queue = {0};
    wanted[0] = 1;
    for (size_t at = 0; at < queue.size(); at++)
        for (int edge = 0; edge < DEGREE; edge++) {
            int neighbour = edges[queue[at] * DEGREE + edge];
            if (!wanted[neighbour]) wanted[neighbour] = wanted[queue[at]] + 1, queue.push_back(neighbour);
        }
    for (int node = 0; node < NODES; node++) expect(levels[node], wanted[node]);
    return verdict();
}
