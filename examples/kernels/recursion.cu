// Real calls: a recursive fold over an array in local memory, with an operation from a table of pointers.
#include "check.h"

constexpr int N = 1024, LONGEST = 12;
using Operation = int (*)(int, int);

__host__ __device__ int add(int a, int b) { return a + b; }
__host__ __device__ int subtract(int a, int b) { return a - b; }
__host__ __device__ int larger(int a, int b) { return a > b ? a : b; }
__device__ Operation operations[] = {add, subtract, larger};

__host__ __device__ __noinline__ int fold(const int *values, int count, Operation operation) {
    if (count == 1) return values[0];
    int half = count / 2;
    return operation(fold(values, half, operation), fold(values + half, count - half, operation));
}

__host__ __device__ int answer(int seed, Operation operation) {
    int values[LONGEST], count = 1 + seed % LONGEST;
    for (int i = 0; i < count; i++) values[i] = (seed * 31 + i * i * 17) % 101;
    return fold(values, count, operation);
}

__global__ void fold_all(int *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = answer(i, operations[i / 5 % 3]);
}

int main() {
    int *out = managed<int>(N);
    Operation on_host[] = {add, subtract, larger};
    fold_all<<<N / 128, 128>>>(out);
    cudaDeviceSynchronize();
    for (int i = 0; i < N; i++) expect(out[i], answer(i, on_host[i / 5 % 3]));
    return verdict();
}
