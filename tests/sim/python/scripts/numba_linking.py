"""Kernels that Numba links with other code: its own for halves and grids, and the user's."""

import numpy as np
from numba import cuda

PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .func (.param .b32 status) seven(.param .b64 result) {
    .reg .b64 %address;
    ld.param.b64 %address, [result];
    st.f32 [%address], 0f40E00000;
    st.param.b32 [status], 0;
    ret;
}
"""
CUDA = 'extern "C" __device__ int nine(float* result) { *result = 9; return 0; }'
seven = cuda.declare_device("seven", "float32()", link=cuda.PTXSource(PTX))
nine = cuda.declare_device("nine", "float32()", link=cuda.CUSource(CUDA))


@cuda.jit(device=True)
def fetch(x):
    return x[cuda.blockIdx.x]  # load


def halves(x):
    x[cuda.blockIdx.x] = np.float16(fetch(x)) + np.float16(2)  # half


def foreign(x):
    x[cuda.blockIdx.x] = seven() + nine()


def exchange(x):
    other = x[1 - cuda.blockIdx.x]
    cuda.cg.this_grid().sync()
    x[cuda.blockIdx.x] = other  # exchanged


for options in ({}, {"lto": False}, {"debug": True, "opt": False}):
    for function, expected in ((halves, [2, 3]), (foreign, [16, 16]), (exchange, [1, 0])):
        x = cuda.to_device(np.arange(2, dtype=np.float32))
        cuda.jit(**options)(function)[2, 1](x)
        assert x.copy_to_host().tolist() == expected, (function, options)
