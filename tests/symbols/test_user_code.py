import pytest

from whystall.symbols.user_code import Origin, is_user_code, origin_of

SITE = "/env/lib/python3.11/site-packages"
PATHS = {
    Origin.USER: [
        "/home/u/cuda/kernel.cu",
        "/home/u/project/include/tile.cuh",
        "/home/u/triton/softmax.py",
        "/home/u/warp/reduce.cu",
        "/tmp/torchinductor_u/ab/cabc.py",
        r"C:\work\kernel.cu",
    ],
    Origin.PACKAGE: [
        f"{SITE}/my_ops/norm.py",
        f"{SITE}/triton_kernels/topk.py",
        "/usr/lib/dist-packages/k.py",
    ],
    Origin.LIBRARY: [
        f"{SITE}/torch/_inductor/runtime/triton_helpers.py",
        f"{SITE}/torch/include/c10/util/Half-inl.h",
        "/home/u/third_party/cutlass/include/cute/arch/copy_sm80.hpp",
        "/usr/local/include/cutlass/array.h",
        "/home/u/triton/python/triton/backends/nvidia/driver.py",
    ],
    Origin.TOOLKIT: [
        "",
        "/usr/include/c++/11/cmath",
        "/usr/local/cuda-12.4/bin/../targets/x86_64-linux/include/crt/mma.hpp",
        r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.1\include\cuda_fp16.hpp",
        "/home/u/build/_deps/cccl-src/cub/cub/block/block_reduce.cuh",
        f"{SITE}/triton/language/standard.py",
        "/home/u/triton/python/triton/language/standard.py",
        f"{SITE}/warp/native/vec.h",
        f"{SITE}/numba_cuda/numba/cuda/mathimpl.py",
        f"{SITE}/cupy/_core/include/cupy/carray.cuh",
        "cupy/carray.cuh",
    ],
}


@pytest.mark.parametrize(("origin", "path"), [(origin, path) for origin in PATHS for path in PATHS[origin]])
def test_a_path_tells_where_code_is_from(origin, path):
    assert origin_of(path) is origin
    assert is_user_code(path) is (origin in (Origin.USER, Origin.PACKAGE))
