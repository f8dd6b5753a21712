// Checks cuBLAS against plain loops, and cuRAND's host API against its device functions.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>
#include <curand_kernel.h>

#include <cmath>

#include "checks.h"

const int M = 3, N = 4, K = 5, LEADING = 7, SIZE = 64;
cublasHandle_t blas;

template <class T> T *numbers(int seed) {
    T *values;
    OK(cudaMallocManaged(&values, 2 * SIZE * sizeof(T)));
    for (int i = 0; i < 2 * SIZE; i++) values[i] = float((i * seed + 3) % 11 - 5);
    return values;
}

// The element of the product of a, transposed if asked, and b.
template <class T> float product(const T *a, const T *b, int row, int column, bool is_transposed) {
    float sum = 0;
    for (int k = 0; k < K; k++)
        sum += float(is_transposed ? a[row * LEADING + k] : a[k * LEADING + row]) * float(b[column * LEADING + k]);
    return sum;
}

#define EACH_ELEMENT for (int row = 0; row < M; row++) for (int column = 0; column < N; column++)
#define AT (column * LEADING + row)

void products() {
    float *a = numbers<float>(2), *b = numbers<float>(3), *c = numbers<float>(4), *old = numbers<float>(4);
    float two = 2, three = 3, zero = 0;
    OK(cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &two, a, LEADING, b, LEADING, &three, c, LEADING));
    EACH_ELEMENT HOLDS(c[AT] == 2 * product(a, b, row, column, true) + 3 * old[AT]);
    HOLDS(c[M] == old[M]);
    HOLDS(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, M, N, K, &two, a, 2, b, K, &two, c, M) == CUBLAS_STATUS_INVALID_VALUE);

    c[SIZE] = NAN;
    OK(cublasSgemmStridedBatched(
        blas, CUBLAS_OP_N, CUBLAS_OP_N, M, N, K, &two, a, LEADING, SIZE, b, LEADING, 0, &zero, c, LEADING, SIZE, 2));
    EACH_ELEMENT HOLDS(c[SIZE + AT] == 2 * product(a + SIZE, b, row, column, false));

    auto *low_a = numbers<__nv_bfloat16>(5), *low_b = numbers<__nv_bfloat16>(6);
    void **pointers;
    OK(cudaMallocManaged(&pointers, 3 * sizeof *pointers));
    pointers[0] = low_a + 1, pointers[1] = low_b, pointers[2] = c;
    OK(cublasGemmBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, M, N, K, &three, pointers, CUDA_R_16BF, LEADING,
        pointers + 1, CUDA_R_16BF, LEADING, &zero, pointers + 2, CUDA_R_32F, LEADING, 1, CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_ALGO7));
    EACH_ELEMENT HOLDS(c[AT] == 3 * product(low_a + 1, low_b, row, column, false));

    auto *half_a = numbers<__half>(5), *half_c = numbers<__half>(1);
    __half one = 1.f, none = 0.f;
    OK(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &one, half_a, CUDA_R_16F, LEADING, half_a, CUDA_R_16F,
        LEADING, &none, half_c, CUDA_R_16F, LEADING, CUDA_R_16F, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
    EACH_ELEMENT HOLDS(float(half_c[AT]) == product(half_a, half_a, row, column, true));

    OK(cublasSgemv(blas, CUBLAS_OP_T, K, M, &two, a, LEADING, b, 1, &zero, c, -2));
    for (int row = 0; row < M; row++) HOLDS(c[2 * (M - 1 - row)] == 2 * product(a, b, row, 0, true));
    OK(cublasSgeam(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, &two, a, LEADING, &three, b, LEADING, c, LEADING));
    EACH_ELEMENT HOLDS(c[AT] == 2 * a[row * LEADING + column] + 3 * b[AT]);
}

void triangles() {
    // By columns. The lower triangle is {2; 1 4}, and 9 must never be read.
    float *a = numbers<float>(1), *b = numbers<float>(1), *c = numbers<float>(1), one = 1, zero = 0;
    auto set = [](float *to, float w, float x, float y, float z) { to[0] = w, to[1] = x, to[2] = y, to[3] = z; };
    auto has = [](float *at, float w, float x, float y, float z) { return at[0] == w && at[1] == x && at[2] == y && at[3] == z; };
    auto lower = CUBLAS_FILL_MODE_LOWER;
    set(a, 2, 1, 9, 4), set(b, 1, 2, 3, 4);
    HOLDS(!cublasSsymm(blas, CUBLAS_SIDE_LEFT, lower, 2, 2, &one, a, 2, b, 2, &zero, c, 2) && has(c, 4, 9, 10, 19));
    HOLDS(!cublasSsyrk(blas, lower, CUBLAS_OP_T, 2, 2, &one, b, 2, &zero, c, 2) && has(c, 5, 11, 10, 25));
    OK(cublasStrmm(blas, CUBLAS_SIDE_RIGHT, lower, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, 2, 2, &one, a, 2, b, 2, c, 2));
    HOLDS(has(c, 2, 4, 13, 18));
    OK(cublasStrsm(blas, CUBLAS_SIDE_RIGHT, lower, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, 2, 2, &one, a, 2, c, 2));
    HOLDS(has(c, 1, 2, 3, 4));
    OK(cublasStrsm(blas, CUBLAS_SIDE_LEFT, lower, CUBLAS_OP_N, CUBLAS_DIAG_UNIT, 2, 2, &one, a, 2, c, 2));
    HOLDS(has(c, 1, 1, 3, 1));
    float x = 4, y = 3, cosine, sine, modified[] = {0, 7, 2, 3, 7};
    HOLDS(!cublasSrotg(blas, &x, &y, &cosine, &sine) && x == 5 && cosine == .8f && sine == .6f && y == sine);
    HOLDS(!cublasSrotm(blas, 2, b, 1, b + 2, 1, modified) && has(b, 10, 14, 5, 8));
}

void vectors() {
    double given[] = {3, 0, -4, 0, 1}, *x = numbers<double>(1), *y = numbers<double>(1), result, two = 2;
    int index;
    OK(cublasSetVector(3, sizeof *x, given, 2, x, 1));
    HOLDS(!cublasDnrm2(blas, 2, x, 1, &result) && result == 5);
    HOLDS(!cublasDasum(blas, 3, x, 1, &result) && result == 8);
    HOLDS(!cublasIdamax(blas, 3, x, 1, &index) && index == 2);
    HOLDS(!cublasDcopy(blas, 3, x, 1, y, -1) && y[0] == 1 && y[2] == 3);
    HOLDS(!cublasDdot(blas, 3, x, 1, y, 1, &result) && result == 22);
    HOLDS(!cublasDaxpy(blas, 3, &two, x, 1, y, 1) && y[0] == 7 && y[1] == -12);
    HOLDS(!cublasDswap(blas, 2, x, 1, y, 1) && x[0] == 7 && y[0] == 3);
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    HOLDS(!cublasDscal(blas, 2, y, x, 1) && !cudaDeviceSynchronize() && x[1] == -36);
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST));
    cuDoubleComplex *z = (cuDoubleComplex *)y, square;
    HOLDS(!cublasZdotc(blas, 1, z, 1, z, 1, &square) && square.x == 25 && square.y == 0);
}

void epilogue() {
    float *a = numbers<float>(2), *b = numbers<float>(3), *d = numbers<float>(4), *bias = numbers<float>(7);
    float alpha = 1 / 16.f, zero = 0;
    cublasLtHandle_t light;
    cublasLtMatmulDesc_t how;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
    cublasOperation_t transposed = CUBLAS_OP_T;
    cublasLtEpilogue_t last = CUBLASLT_EPILOGUE_GELU_BIAS;
    int found;
    OK(cublasLtCreate(&light));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_EPILOGUE, &last, sizeof last));
    OK(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
    OK(cublasLtMatrixLayoutCreate(layouts, CUDA_R_32F, K, M, LEADING));
    OK(cublasLtMatrixLayoutCreate(layouts + 1, CUDA_R_32F, K, N, LEADING));
    OK(cublasLtMatrixLayoutCreate(layouts + 2, CUDA_R_32F, M, N, LEADING));
    OK(cublasLtMatmulAlgoGetHeuristic(light, how, layouts[0], layouts[1], layouts[2], layouts[2], preference, 1, &best, &found));
    HOLDS(found == 1 && best.state == CUBLAS_STATUS_SUCCESS);
    OK(cublasLtMatmul(light, how, &alpha, a, layouts[0], b, layouts[1], &zero, d, layouts[2], d, layouts[2], &best.algo, 0, 0, 0));
    EACH_ELEMENT {
        float x = alpha * product(a, b, row, column, true) + bias[row];
        HOLDS(fabsf(d[AT] - x * (1 + erff(x / sqrtf(2))) / 2) < 1e-3);
    }
}

// In the legacy order, the number at n is the first of the subsequence n.
__global__ void draw(float *values) {
    curandState state;
    curand_init(1234, threadIdx.x, 0, &state);
    values[threadIdx.x] = curand_uniform(&state);
}

void generators() {
    float *from_host = numbers<float>(1), *from_kernel = numbers<float>(2), sum = 0;
    curandGenerator_t generator;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_XORWOW));
    OK(curandSetPseudoRandomGeneratorSeed(generator, 1234));
    OK(curandSetGeneratorOrdering(generator, CURAND_ORDERING_PSEUDO_LEGACY));
    OK(curandGenerateUniform(generator, from_host, 4));
    draw<<<1, 4>>>(from_kernel);
    HOLDS(!cudaDeviceSynchronize() && !memcmp(from_host, from_kernel, 16));
    OK(curandGenerateNormal(generator, from_host, 100, 50, 0.5));
    for (int i = 0; i < 100; i++) sum += from_host[i];
    HOLDS(fabsf(sum / 100 - 50) < 0.3 && from_host[0] != from_host[1]);
    HOLDS(curandGenerateNormal(generator, from_host, 3, 0, 1) == CURAND_STATUS_LENGTH_NOT_MULTIPLE);
    OK(curandDestroyGenerator(generator));
}

int main() {
    cudaEvent_t start, end;
    float milliseconds;
    OK(cudaEventCreate(&start) || cudaEventCreate(&end) || cublasCreate(&blas) || cudaEventRecord(start));
    products();
    epilogue();
    HOLDS(!cudaEventRecord(end) && !cudaEventElapsedTime(&milliseconds, start, end) && milliseconds == 0);
    triangles();
    vectors();
    generators();
    return verdict();
}
