// Softmax of each row, by one warp.
#include "check.h"

constexpr int ROWS = 128, WIDTH = 300;

__global__ void softmax(const float *in, float *out) {
    int row = blockIdx.x * blockDim.y + threadIdx.y;
    in += row * WIDTH, out += row * WIDTH;
    float peak = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < WIDTH; i += 32) peak = fmaxf(peak, in[i]);
    for (int lane = 16; lane; lane /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, lane));
    for (int i = threadIdx.x; i < WIDTH; i += 32) sum += expf(in[i] - peak);
    for (int lane = 16; lane; lane /= 2) sum += __shfl_xor_sync(~0u, sum, lane);
    for (int i = threadIdx.x; i < WIDTH; i += 32) out[i] = expf(in[i] - peak) / sum;
}

int main() {
    float *in = noise(ROWS * WIDTH), *out = managed<float>(ROWS * WIDTH);
    softmax<<<ROWS / 4, dim3(32, 4)>>>(in, out);
    cudaDeviceSynchronize();
    for (int start = 0; start < ROWS * WIDTH; start += WIDTH) {
        double sum = 0;
        for (int i = start; i < start + WIDTH; i++) sum += exp(in[i]);
        for (int i = start; i < start + WIDTH; i++) expect(out[i], exp(in[i]) / sum, 1e-7);
    }
    return verdict();
}
