// Layer normalization in half and in bfloat16: sums in single precision, and the scaling on pairs.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "check.h"

constexpr int ROWS = 64, WIDTH = 256;

template <class Pair> __global__ void normalize(const Pair *in, const Pair *gain, const Pair *bias, Pair *out) {
    in += blockIdx.x * WIDTH / 2, out += blockIdx.x * WIDTH / 2;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < WIDTH / 2; i += 32) {
        float x = in[i].x, y = in[i].y;
        sum += x + y, squares += x * x + y * y;
    }
    for (int lane = 16; lane; lane /= 2) {
        sum += __shfl_xor_sync(~0u, sum, lane);
        squares += __shfl_xor_sync(~0u, squares, lane);
    }
    float mean = sum / WIDTH, scale = rsqrtf(squares / WIDTH - mean * mean);
    for (int i = threadIdx.x; i < WIDTH / 2; i += 32)
        out[i] = __hfma2(__hmul2(__hsub2(in[i], Pair(mean, mean)), Pair(scale, scale)), gain[i], bias[i]);
}

template <class T, class Pair> void check(double tolerance) {
    T *in = noise<T>(ROWS * WIDTH), *gain = noise<T>(WIDTH), *bias = noise<T>(WIDTH), *out = managed<T>(ROWS * WIDTH);
    normalize<<<ROWS, 32>>>((Pair *)in, (Pair *)gain, (Pair *)bias, (Pair *)out);
    cudaDeviceSynchronize();
    for (int row = 0; row < ROWS; row++, in += WIDTH, out += WIDTH) {
        double mean = 0, variance = 0;
        for (int i = 0; i < WIDTH; i++) mean += float(in[i]) / WIDTH;
        for (int i = 0; i < WIDTH; i++) variance += pow(float(in[i]) - mean, 2) / WIDTH;
        for (int i = 0; i < WIDTH; i++) {
            double wanted = (float(in[i]) - mean) / sqrt(variance) * float(gain[i]) + float(bias[i]);
            expect(float(out[i]), wanted, tolerance);
        }
    }
}

int main() {
    check<half, half2>(4e-3);
    check<nv_bfloat16, nv_bfloat162>(3e-2);
    return verdict();
}
