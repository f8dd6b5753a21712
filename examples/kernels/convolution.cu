// A filter in constant memory, over a signal whose halves go through two streams from pinned memory.
#include "check.h"

constexpr int HALF = 16384, TAPS = 9;
__constant__ float filter[TAPS];
__constant__ float gain = 0.5f;

__global__ void convolve(const float *__restrict__ in, float *__restrict__ out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int tap = 0; tap < TAPS; tap++) sum += filter[tap] * in[i + tap];
    out[i] = gain * sum;
}

int main() {
    float *taps = noise(TAPS), *signal, *result;
    cudaMemcpyToSymbol(filter, taps, sizeof filter, 0, cudaMemcpyDefault);
    cudaMallocHost(&signal, (2 * HALF + TAPS) * sizeof(float));
    cudaMallocHost(&result, 2 * HALF * sizeof(float));
    for (int i = 0; i < 2 * HALF + TAPS; i++) signal[i] = drand48();
    for (int first = 0; first < 2 * HALF; first += HALF) {
        cudaStream_t stream;
        float *in, *out;
        cudaStreamCreate(&stream);
        cudaMallocAsync(&in, (HALF + TAPS) * sizeof(float), stream);
        cudaMallocAsync(&out, HALF * sizeof(float), stream);
        cudaMemcpyAsync(in, signal + first, (HALF + TAPS) * sizeof(float), cudaMemcpyHostToDevice, stream);
        convolve<<<HALF / 256, 256, 0, stream>>>(in, out);
        cudaMemcpyAsync(result + first, out, HALF * sizeof(float), cudaMemcpyDeviceToHost, stream);
        cudaFreeAsync(in, stream);
        cudaFreeAsync(out, stream);
        cudaStreamDestroy(stream);
    }
    cudaDeviceSynchronize();
    for (int i = 0; i < 2 * HALF; i++) {
        double sum = 0;
        for (int tap = 0; tap < TAPS; tap++) sum += taps[tap] * signal[i + tap];
        expect(result[i], 0.5 * sum, 1e-5);
    }
    return verdict();
}
