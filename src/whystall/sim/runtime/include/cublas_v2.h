/* Declares the part of cuBLAS that is simulated. It is used only where NVIDIA's own header is not installed. */
#ifndef CUBLAS_V2_H_
#define CUBLAS_V2_H_
#define CUBLAS_API_H_

#include <cuComplex.h>
#include <driver_types.h>
#include <library_types.h>
#include <stdint.h>
#ifdef __cplusplus
#include <cuda_bf16.h>
#include <cuda_fp16.h>
extern "C" {
#endif

#define CUBLAS_VER_MAJOR 13
#define CUBLAS_VER_MINOR 0
#define CUBLAS_VER_PATCH 0
#define CUBLAS_VERSION 130000

typedef struct cublasContext *cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR
} cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER, CUBLAS_FILL_MODE_FULL } cublasFillMode_t;
typedef enum { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT } cublasDiagType_t;
typedef enum { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT } cublasSideMode_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_ATOMICS_NOT_ALLOWED, CUBLAS_ATOMICS_ALLOWED } cublasAtomicsMode_t;
typedef enum {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I, CUBLAS_COMPUTE_32I_PEDANTIC,
    CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;
#define WHYSTALL_ALGORITHMS(n) CUBLAS_GEMM_ALGO##n = n, CUBLAS_GEMM_ALGO##n##_TENSOR_OP = 100 + n
typedef enum {
    CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99, WHYSTALL_ALGORITHMS(0), WHYSTALL_ALGORITHMS(1), WHYSTALL_ALGORITHMS(2),
    WHYSTALL_ALGORITHMS(3), WHYSTALL_ALGORITHMS(4), WHYSTALL_ALGORITHMS(5), WHYSTALL_ALGORITHMS(6),
    WHYSTALL_ALGORITHMS(7), WHYSTALL_ALGORITHMS(8), WHYSTALL_ALGORITHMS(9), WHYSTALL_ALGORITHMS(10),
    WHYSTALL_ALGORITHMS(11), WHYSTALL_ALGORITHMS(12), WHYSTALL_ALGORITHMS(13), WHYSTALL_ALGORITHMS(14),
    WHYSTALL_ALGORITHMS(15), CUBLAS_GEMM_ALGO16 = 16, CUBLAS_GEMM_ALGO17, CUBLAS_GEMM_ALGO18, CUBLAS_GEMM_ALGO19,
    CUBLAS_GEMM_ALGO20, CUBLAS_GEMM_ALGO21, CUBLAS_GEMM_ALGO22, CUBLAS_GEMM_ALGO23
} cublasGemmAlgo_t;

/* These declare a function that takes a handle first. The library has the older ones with the suffix _v2. */
#define WHYSTALL_BLAS(name, ...) cublasStatus_t cublas##name(cublasHandle_t, ##__VA_ARGS__);
#define WHYSTALL_BLAS_V2(name, ...)                                  \
    cublasStatus_t cublas##name##_v2(cublasHandle_t, ##__VA_ARGS__); \
    cublasStatus_t cublas##name(cublasHandle_t, ##__VA_ARGS__) __asm__("cublas" #name "_v2");

cublasStatus_t cublasCreate_v2(cublasHandle_t *);
cublasStatus_t cublasCreate(cublasHandle_t *) __asm__("cublasCreate_v2");
WHYSTALL_BLAS_V2(Destroy)
WHYSTALL_BLAS_V2(GetVersion, int *)
WHYSTALL_BLAS_V2(SetStream, cudaStream_t)
WHYSTALL_BLAS_V2(GetStream, cudaStream_t *)
WHYSTALL_BLAS_V2(SetWorkspace, void *, size_t)
WHYSTALL_BLAS_V2(SetPointerMode, cublasPointerMode_t)
WHYSTALL_BLAS_V2(GetPointerMode, cublasPointerMode_t *)
WHYSTALL_BLAS(SetMathMode, cublasMath_t)
WHYSTALL_BLAS(GetMathMode, cublasMath_t *)
WHYSTALL_BLAS(SetAtomicsMode, cublasAtomicsMode_t)
WHYSTALL_BLAS(GetAtomicsMode, cublasAtomicsMode_t *)
WHYSTALL_BLAS(SetSmCountTarget, int)
WHYSTALL_BLAS(GetSmCountTarget, int *)
const char *cublasGetStatusName(cublasStatus_t);
const char *cublasGetStatusString(cublasStatus_t);

#define WHYSTALL_COPIES(verb)                                                                       \
    cublasStatus_t cublas##verb##Vector(int, int, const void *, int, void *, int);                  \
    cublasStatus_t cublas##verb##VectorAsync(int, int, const void *, int, void *, int, cudaStream_t); \
    cublasStatus_t cublas##verb##Matrix(int, int, int, const void *, int, void *, int);             \
    cublasStatus_t cublas##verb##MatrixAsync(int, int, int, const void *, int, void *, int, cudaStream_t);
WHYSTALL_COPIES(Set)
WHYSTALL_COPIES(Get)

/* L is the letter of the type T, and R is the type of its real part. */
#define WHYSTALL_SHAPE cublasOperation_t, cublasOperation_t, int, int, int
#define WHYSTALL_GEMM(L, T)                                                                                      \
    WHYSTALL_BLAS(L##gemmBatched, WHYSTALL_SHAPE, const T *, const T *const *, int, const T *const *, int,       \
                  const T *, T *const *, int, int)                                                               \
    WHYSTALL_BLAS(L##gemmStridedBatched, WHYSTALL_SHAPE, const T *, const T *, int, long long, const T *, int,   \
                  long long, const T *, T *, int, long long, int)
#define WHYSTALL_ROUTINES(L, l, T, R, norm_prefix)                                                               \
    WHYSTALL_BLAS_V2(L##axpy, int, const T *, const T *, int, T *, int)                                          \
    WHYSTALL_BLAS_V2(L##scal, int, const T *, T *, int)                                                          \
    WHYSTALL_BLAS_V2(L##copy, int, const T *, int, T *, int)                                                     \
    WHYSTALL_BLAS_V2(L##swap, int, T *, int, T *, int)                                                           \
    WHYSTALL_BLAS_V2(L##rot, int, T *, int, T *, int, const R *, const T *)                                      \
    WHYSTALL_BLAS_V2(norm_prefix##nrm2, int, const T *, int, R *)                                                \
    WHYSTALL_BLAS_V2(norm_prefix##asum, int, const T *, int, R *)                                                \
    WHYSTALL_BLAS_V2(I##l##amax, int, const T *, int, int *)                                                     \
    WHYSTALL_BLAS_V2(I##l##amin, int, const T *, int, int *)                                                     \
    WHYSTALL_BLAS_V2(L##gemv, cublasOperation_t, int, int, const T *, const T *, int, const T *, int, const T *, \
                     T *, int)                                                                                   \
    WHYSTALL_BLAS(L##gemvBatched, cublasOperation_t, int, int, const T *, const T *const *, int,                 \
                  const T *const *, int, const T *, T *const *, int, int)                                        \
    WHYSTALL_BLAS(L##gemvStridedBatched, cublasOperation_t, int, int, const T *, const T *, int, long long,      \
                  const T *, int, long long, const T *, T *, int, long long, int)                                \
    WHYSTALL_BLAS_V2(L##gemm, WHYSTALL_SHAPE, const T *, const T *, int, const T *, int, const T *, T *, int)    \
    WHYSTALL_GEMM(L, T)                                                                                          \
    WHYSTALL_TRIANGLES(L, T)                                                                                     \
    WHYSTALL_BLAS(L##geam, cublasOperation_t, cublasOperation_t, int, int, const T *, const T *, int, const T *, \
                  const T *, int, T *, int)
#define WHYSTALL_TRIANGLE cublasSideMode_t, cublasFillMode_t, cublasOperation_t, cublasDiagType_t, int, int
#define WHYSTALL_TRIANGLES(L, T)                                                                                 \
    WHYSTALL_BLAS_V2(L##symv, cublasFillMode_t, int, const T *, const T *, int, const T *, int, const T *, T *,  \
                     int)                                                                                        \
    WHYSTALL_BLAS_V2(L##symm, cublasSideMode_t, cublasFillMode_t, int, int, const T *, const T *, int,           \
                     const T *, int, const T *, T *, int)                                                        \
    WHYSTALL_BLAS_V2(L##syrk, cublasFillMode_t, cublasOperation_t, int, int, const T *, const T *, int,          \
                     const T *, T *, int)                                                                        \
    WHYSTALL_BLAS_V2(L##trmm, WHYSTALL_TRIANGLE, const T *, const T *, int, const T *, int, T *, int)            \
    WHYSTALL_BLAS_V2(L##trsm, WHYSTALL_TRIANGLE, const T *, const T *, int, T *, int)
#define WHYSTALL_REAL(L, T)                                     \
    WHYSTALL_INNER_AND_OUTER(L, , T)                            \
    WHYSTALL_BLAS_V2(L##rotm, int, T *, int, T *, int, const T *) \
    WHYSTALL_BLAS_V2(L##rotg, T *, T *, T *, T *)
#define WHYSTALL_INNER_AND_OUTER(L, suffix, T)                               \
    WHYSTALL_BLAS_V2(L##dot##suffix, int, const T *, int, const T *, int, T *) \
    WHYSTALL_BLAS_V2(L##ger##suffix, int, int, const T *, const T *, int, const T *, int, T *, int)
#define WHYSTALL_COMPLEX(L, r, T, R)                        \
    WHYSTALL_INNER_AND_OUTER(L, u, T)                       \
    WHYSTALL_INNER_AND_OUTER(L, c, T)                       \
    WHYSTALL_BLAS_V2(L##r##scal, int, const R *, T *, int)  \
    WHYSTALL_BLAS_V2(L##r##rot, int, T *, int, T *, int, const R *, const R *)
WHYSTALL_ROUTINES(S, s, float, float, S)
WHYSTALL_ROUTINES(D, d, double, double, D)
WHYSTALL_ROUTINES(C, c, cuComplex, float, Sc)
WHYSTALL_ROUTINES(Z, z, cuDoubleComplex, double, Dz)
WHYSTALL_REAL(S, float)
WHYSTALL_REAL(D, double)
WHYSTALL_COMPLEX(C, s, cuComplex, float)
WHYSTALL_COMPLEX(Z, d, cuDoubleComplex, double)

/* The routines that are told their types. An operand is a pointer, a type, and a step or leading dimension. */
#define WHYSTALL_IN const void *, cudaDataType, int
#define WHYSTALL_OUT void *, cudaDataType, int
WHYSTALL_BLAS(AxpyEx, int, const void *, cudaDataType, WHYSTALL_IN, WHYSTALL_OUT, cudaDataType)
WHYSTALL_BLAS(ScalEx, int, const void *, cudaDataType, WHYSTALL_OUT, cudaDataType)
WHYSTALL_BLAS(DotEx, int, WHYSTALL_IN, WHYSTALL_IN, void *, cudaDataType, cudaDataType)
WHYSTALL_BLAS(DotcEx, int, WHYSTALL_IN, WHYSTALL_IN, void *, cudaDataType, cudaDataType)
WHYSTALL_BLAS(Nrm2Ex, int, WHYSTALL_IN, void *, cudaDataType, cudaDataType)
WHYSTALL_BLAS(SgemmEx, WHYSTALL_SHAPE, const float *, WHYSTALL_IN, WHYSTALL_IN, const float *, WHYSTALL_OUT)

/* Older programs give a cudaDataType for the computation. C++ gets the same symbol under both types. */
#define WHYSTALL_TYPED_GEMM(Compute)                                                                             \
    cublasStatus_t cublasGemmEx(cublasHandle_t, WHYSTALL_SHAPE, const void *, WHYSTALL_IN, WHYSTALL_IN,          \
        const void *, WHYSTALL_OUT, Compute, cublasGemmAlgo_t) __asm__("cublasGemmEx");                          \
    cublasStatus_t cublasGemmBatchedEx(cublasHandle_t, WHYSTALL_SHAPE, const void *, const void *const *,        \
        cudaDataType, int, const void *const *, cudaDataType, int, const void *, void *const *, cudaDataType,    \
        int, int, Compute, cublasGemmAlgo_t) __asm__("cublasGemmBatchedEx");                                     \
    cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, WHYSTALL_SHAPE, const void *, WHYSTALL_IN,         \
        long long, WHYSTALL_IN, long long, const void *, WHYSTALL_OUT, long long, int, Compute,                  \
        cublasGemmAlgo_t) __asm__("cublasGemmStridedBatchedEx");
WHYSTALL_TYPED_GEMM(cublasComputeType_t)

#ifdef __cplusplus
WHYSTALL_BLAS(Hgemm, WHYSTALL_SHAPE, const __half *, const __half *, int, const __half *, int, const __half *,
              __half *, int)
WHYSTALL_GEMM(H, __half)
}
WHYSTALL_TYPED_GEMM(cudaDataType)
#endif
#endif
