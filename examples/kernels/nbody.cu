// The pull of every body on every other, a tile of bodies at a time.
#include "check.h"

constexpr int N = 512, BLOCK = 128;
constexpr float SOFTENING = 0.01f;

__global__ void attract(const float4 *bodies, float3 *pulls) {
    __shared__ float4 tile[BLOCK];
    int i = blockIdx.x * BLOCK + threadIdx.x;
    float4 own = bodies[i];
    float3 pull = {};
    for (int first = 0; first < N; first += BLOCK) {
        tile[threadIdx.x] = bodies[first + threadIdx.x];
        __syncthreads();
        for (float4 other : tile) {
            float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z;
            float nearness = rsqrtf(x * x + y * y + z * z + SOFTENING);
            float strength = fabsf(other.w) * nearness * nearness * nearness;
            pull.x += x * strength, pull.y += y * strength, pull.z += z * strength;
        }
        __syncthreads();
    }
    pulls[i] = pull;
}

int main() {
    float *bodies = noise(4 * N), *pulls = managed<float>(3 * N);
    attract<<<N / BLOCK, BLOCK>>>((float4 *)bodies, (float3 *)pulls);
    cudaDeviceSynchronize();
    for (int i = 0; i < N; i++) {
        double pull[3] = {};
        for (int j = 0; j < N; j++) {
            double apart[3], square = SOFTENING;
            for (int k = 0; k < 3; k++) square += pow(apart[k] = bodies[4 * j + k] - bodies[4 * i + k], 2);
            for (int k = 0; k < 3; k++) pull[k] += apart[k] * fabs(bodies[4 * j + 3]) * pow(square, -1.5);
        }
        for (int k = 0; k < 3; k++) expect(pulls[3 * i + k], pull[k], 1e-3);
    }
    return verdict();
}
