"""Tells the user's source files from library code, by their paths.

A cost belongs on the innermost line that the user can change. Take this stack of inlined calls:

    site-packages/my_ops/norm.py:31                  an installed package, perhaps the user's own
    site-packages/torch/_inductor/runtime/x.py:90    a well-known library of kernels
    site-packages/triton/language/standard.py:293    a part of the language

No file is in a working folder, so "the user's or not" cannot choose. `origin_of` ranks them instead, and the
cost goes to the innermost frame of the highest rank, which is norm.py:31.
"""

import re
from enum import IntEnum


class Origin(IntEnum):
    """Where a source file comes from. The higher it is, the likelier the user can edit the file."""

    TOOLKIT = 0
    """This is the system, a compiler, or a language's own library. An unknown file ranks here too."""
    LIBRARY = 1
    """This is a well-known library whose kernels are built on a toolkit, such as CUTLASS or PyTorch."""
    PACKAGE = 2
    """Any other installed Python package."""
    USER = 3


_TOOLKIT = re.compile(
    r"""
      ^/usr/(local/)?include/(?!cutlass/|cute/) | ^/usr/lib/(gcc|cuda|llvm) | /include/c\+\+/
    # The CUDA toolkit. nvcc reaches its own headers through bin/..
    | ^/(usr/local|opt)/cuda[^/]*/ | /bin/+\.\./+(include|targets)/ | /targets/[^/]+-linux/include/
    | /cuda[-/]\d[\d.]*/include/ | /include/(crt|cccl|cub|thrust|cuda/std|cooperative_groups)/
    | /hpc_sdk/ | /NVIDIA\ GPU\ Computing\ Toolkit/ | /Microsoft\ Visual\ Studio/
    # Its headers, where a package manager or a checkout of CCCL put them somewhere else
    | /(cuda_(fp\d+|bf16|pipeline\w*)|sm_\d+_\w+|device_(atomic_|double_)?functions|curand_\w+)\.h(pp)?$
    | /cub/cub/ | /thrust/thrust/ | /libcudacxx/include/ | /include/cuda/__
    # ROCm, and the headers of its compiler
    | (^/opt/rocm[^/]*|/_rocm_sdk_\w+)/(include|lib|llvm)/ | /include/hip/ | /lib/clang/\d[\d.]*/include/
    # Languages that compile kernels at run time. NVRTC names CuPy's headers without their folder.
    | -packages/(nvidia|numba|numba_cuda)/ | /numba_cuda/numba/ | /warp/native/
    | /triton/(experimental/gluon/)?language/ | /cupy/_core/include/ | ^cupy/[\w/]+\.(cuh|h)$
    | /\.julia/packages/ | /share/julia/
    | ^/rustc/[0-9a-f]+/ | ^/rust/deps/ | /\.cargo/registry/ | (/rustlib/src/rust|/rustc-[\d.]+)/library/
    """,
    re.VERBOSE,
)
_LIBRARY = re.compile(
    r"""
      -packages/(triton|warp|cupy|cupyx|torch|cutlass|cutlass_library|nvidia_cutlass_dsl)/
    | /include/(cutlass|cute|ATen|c10)/ | /torch/_inductor/runtime/ | /triton/(runtime|compiler|backends)/
    """,
    re.VERBOSE,
)
_PACKAGE = re.compile(r"(^|/)(site|dist)-packages/")


def origin_of(path: str) -> Origin:
    """The path may be from another machine, and from Windows."""
    path = path.replace("\\", "/")
    if not path or _TOOLKIT.search(path):
        return Origin.TOOLKIT
    if _LIBRARY.search(path):
        return Origin.LIBRARY
    return Origin.PACKAGE if _PACKAGE.search(path) else Origin.USER


def is_user_code(path: str) -> bool:
    """Tell whether the file may be the user's. To choose among several files, compare their origins."""
    return origin_of(path) >= Origin.PACKAGE
