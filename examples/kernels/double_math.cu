// The device's double-precision library against the host's. A huge angle takes the slow path of sin.
#include "check.h"

constexpr int N = 1024, FUNCTIONS = 16;

__host__ __device__ void evaluate(double x, double *out) {
    double size = fabs(x);
    double results[FUNCTIONS] = {
        sin(10 * x), cos(10 * x), tan(x), sin(1e15 * x), asin(x), atan2(x, 0.3), tanh(3 * x), erf(2 * x),
        exp(20 * x), log(size), pow(size, 2.5), sqrt(size), cbrt(x), hypot(x, 1e-3), 1 / x, fmod(100 * x, 0.7),
    };
    for (int i = 0; i < FUNCTIONS; i++) out[i] = results[i];
}

__global__ void evaluate_all(const double *in, double *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    evaluate(in[i], out + i * FUNCTIONS);
}

int main() {
    double *in = noise<double>(N), *out = managed<double>(N * FUNCTIONS), wanted[FUNCTIONS];
    evaluate_all<<<N / 128, 128>>>(in, out);
    cudaDeviceSynchronize();
    for (int i = 0; i < N; i++) {
        evaluate(in[i], wanted);
        for (int function = 0; function < FUNCTIONS; function++)
            expect(out[i * FUNCTIONS + function], wanted[function], 1e-14);
    }
    return verdict();
}
