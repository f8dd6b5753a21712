"""A raw kernel, an expression, and what CuPy brings as machine code."""

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void gather(float* out, const float* x) {
    out[threadIdx.x] = x[8 * threadIdx.x];  // gather
}
"""
double = cp.ElementwiseKernel("float32 a", "float32 b", "b = a + a", "doubled")  # expression

x, out = cp.random.default_rng(0).random(2048, cp.float32), cp.empty(256, cp.float32)
cp.RawKernel(SOURCE, "gather")((1,), (256,), (out, x))  # launch
result = double(out)
assert (result.get() == 2 * x.get()[::8]).all()
assert (cp.argsort(result).get() == np.argsort(result.get(), kind="stable")).all()
result.sort()
assert (result.get() == np.sort(2 * x.get()[::8])).all()
square = result.reshape(16, 16)
np.testing.assert_allclose(square.dot(square).get(), square.get() @ square.get(), rtol=1e-5)

generator = cp.random.Generator(bit_generator=cp.random.Philox4x3210(1, size=8))
assert cp.random.default_rng(generator) is generator
assert isinstance(generator.bit_generator, cp.random.BitGenerator)
assert generator.bit_generator.random_raw(3).shape == (3,)
assert generator.uniform(size=2, dtype=cp.float32).dtype == generator.beta(1, 1, 2, cp.float32).dtype == "f"
assert generator.binomial(cp.asarray([3, 5]), 1.0).tolist() == [3, 5]
assert generator.random(256, cp.float32, result) is result
assert result.get().max() < 1
assert not hasattr(generator, "gaussian")
