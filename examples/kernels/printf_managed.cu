// A kernel that prints, and that walks a list which the host has built in managed memory.
#include "check.h"

struct Node {
    const Node *next;
    double weight;
};
__managed__ int visited = 100;
__managed__ double total;

__global__ void walk(const Node *node, const char *label) {
    for (; node; node = node->next) {
        printf("%s %d weighs %.2f\n", label, visited++, node->weight);
        total += node->weight;
    }
}

int main() {
    Node *nodes = managed<Node>(3);
    char *label = managed<char>(8);
    snprintf(label, 8, "node");
    for (int i = 0; i < 3; i++) nodes[i] = {i ? &nodes[i - 1] : nullptr, 1.25 * i};
    total = 0.5;
    puts("before");
    walk<<<1, 1>>>(&nodes[2], label);
    cudaDeviceSynchronize();
    puts("after");
    expect(visited, 103);
    expect(total, 0.5 + 1.25 + 2.5);
    return verdict();
}
