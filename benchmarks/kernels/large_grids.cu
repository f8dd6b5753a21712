// The kernels that sim.py times. As a program it takes the name of a product and a size.
#include <cstdlib>
#include <string>

constexpr int TILE = 16, BLOCK = 256;

extern "C" __global__ void transpose(const float *in, const float *, float *out, int n) {
    __shared__ float tile[TILE][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    tile[y][x] = in[(top + y) * n + left + x];
    __syncthreads();
    out[(left + y) * n + top + x] = tile[x][y];
}

extern "C" __global__ void reduction(const float *in, const float *, float *out, int n) {
    __shared__ float sums[BLOCK];
    int own = threadIdx.x;
    sums[own] = in[blockIdx.x * BLOCK + own];
    __syncthreads();
    for (int half = blockDim.x / 2; half; half /= 2) {
        if (own < half) sums[own] += sums[own + half];
        __syncthreads();
    }
    if (own == 0) out[blockIdx.x] = sums[0];
}

extern "C" __global__ void naive_product(const float *a, const float *b, float *c, int n) {
    int column = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

extern "C" __global__ void tiled_product(const float *a, const float *b, float *c, int n) {
    __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int first = 0; first < n; first += TILE) {
        from_a[y][x] = a[row * n + first + x];
        from_b[y][x] = b[(first + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += from_a[y][k] * from_b[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// Any grid works on the same n * n numbers.
extern "C" __global__ void wrapped_sum(const float *a, const float *b, float *c, int n) {
    unsigned at = (blockIdx.x * BLOCK + threadIdx.x) % (n * n);
    c[at] = a[at] + b[at];
}

int main(int, char **words) {
    int n = atoi(words[2]);
    float *a, *b, *c;
    for (float **each : {&a, &b, &c}) cudaMalloc(each, sizeof(float) * n * n);
    auto product = std::string(words[1]) == "naive_product" ? naive_product : tiled_product;
    product<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(a, b, c, n);
    return cudaDeviceSynchronize();
}
