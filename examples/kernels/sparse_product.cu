// A sparse matrix in compressed rows times a vector. Rows differ in length, so warps diverge.
#include "check.h"

constexpr int N = 4096, LONGEST = 24;

__global__ void multiply(const int *starts, const int *columns, const float *values, const float *x, float *y) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * __ldg(&x[columns[at]]);
    y[row] = sum;
}

int main() {
    int *starts = managed<int>(N + 1), *columns = managed<int>(N * LONGEST);
    float *values = noise(N * LONGEST), *x = noise(N), *y = managed<float>(N);
    for (int row = 0; row < N; row++) starts[row + 1] = starts[row] + rand() % LONGEST;
    for (int at = 0; at < starts[N]; at++) columns[at] = rand() % N;
    multiply<<<N / 128, 128>>>(starts, columns, values, x, y);
    cudaDeviceSynchronize();
    for (int row = 0; row < N; row++) {
        double sum = 0;
        for (int at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
        expect(y[row], sum, 1e-5);
    }
    return verdict();
}
