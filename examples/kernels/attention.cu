// Causal attention with a running softmax, so that no row of scores is ever stored. A thread has one query.
#include "check.h"

constexpr int HEADS = 4, LENGTH = 128, DEPTH = 16, TILE = 32;

__global__ void attend(const float *q, const float *k, const float *v, float *out) {
    __shared__ float keys[TILE * DEPTH], values[TILE * DEPTH];
    int head = blockIdx.x * LENGTH * DEPTH, row = threadIdx.x;
    float query[DEPTH], mixed[DEPTH] = {}, peak = -INFINITY, total = 0;
    for (int d = 0; d < DEPTH; d++) query[d] = q[head + row * DEPTH + d] * rsqrtf(DEPTH);
    for (int first = 0; first < LENGTH; first += TILE) {
        for (int i = row; i < TILE * DEPTH; i += LENGTH) {
            keys[i] = k[head + first * DEPTH + i];
            values[i] = v[head + first * DEPTH + i];
        }
        __syncthreads();
        for (int j = 0; j < TILE && first + j <= row; j++) {
            float score = 0;
            for (int d = 0; d < DEPTH; d++) score += query[d] * keys[j * DEPTH + d];
            float higher = fmaxf(peak, score), kept = __expf(peak - higher), weight = __expf(score - higher);
            for (int d = 0; d < DEPTH; d++) mixed[d] = mixed[d] * kept + weight * values[j * DEPTH + d];
            total = total * kept + weight, peak = higher;
        }
        __syncthreads();
    }
    for (int d = 0; d < DEPTH; d++) out[head + row * DEPTH + d] = mixed[d] / total;
}

int main() {
    const int size = HEADS * LENGTH * DEPTH;
    float *q = noise(size), *k = noise(size), *v = noise(size), *out = managed<float>(size);
    attend<<<HEADS, LENGTH>>>(q, k, v, out);
    cudaDeviceSynchronize();
    for (int row = 0; row < HEADS * LENGTH; row++) {
        double mixed[DEPTH] = {}, total = 0;
        for (int j = row - row % LENGTH; j <= row; j++) {
            double score = 0;
            for (int d = 0; d < DEPTH; d++) score += q[row * DEPTH + d] * k[j * DEPTH + d] / sqrt(DEPTH);
            for (int d = 0; d < DEPTH; d++) mixed[d] += exp(score) * v[j * DEPTH + d];
            total += exp(score);
        }
        for (int d = 0; d < DEPTH; d++) expect(out[row * DEPTH + d], mixed[d] / total, 1e-4);
    }
    return verdict();
}
