"""Tells the user's source files from those of toolkits and the system."""

import re

_NOT_THE_USERS = re.compile(
    r"""
      ^/usr/(local/)?include/ | ^/usr/lib/(gcc|cuda|llvm) | /include/c\+\+/
    # The CUDA toolkit. nvcc reaches its own headers through bin/..
    | ^/(usr/local|opt)/cuda[^/]*/ | /bin/+\.\./+(include|targets)/ | /targets/[^/]+-linux/include/
    | /cuda[-/]\d[\d.]*/include/ | /include/(crt|cccl|cub|thrust|cuda/std|cooperative_groups)/
    | /hpc_sdk/ | /NVIDIA\ GPU\ Computing\ Toolkit/ | /Microsoft\ Visual\ Studio/
    # Its headers, where a package manager put them somewhere else
    | /(cuda_(fp\d+|bf16|pipeline\w*)|sm_\d+_\w+|device_(atomic_|double_)?functions|curand_\w+)\.h(pp)?$
    # ROCm, and the headers of its compiler
    | (^/opt/rocm[^/]*|/_rocm_sdk_\w+)/(include|lib|llvm)/ | /include/hip/ | /lib/clang/\d[\d.]*/include/
    # Languages that compile kernels at run time
    | -packages/(nvidia|triton/language|numba|numba_cuda|cupy/_core/include)/
    | /\.julia/packages/ | /share/julia/
    | ^/rustc/[0-9a-f]+/ | /\.cargo/registry/
    """,
    re.VERBOSE,
)


def is_user_code(path: str) -> bool:
    return bool(path) and not _NOT_THE_USERS.search(path.replace("\\", "/"))
