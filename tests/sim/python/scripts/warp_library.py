"""Warp's timer, a fill in a graph, sparse matrices, and what is refused."""

import numpy as np
import pytest
import warp as wp
import warp.sparse


@wp.kernel(enable_backward=False)
def double(x: wp.array(dtype=wp.vec3)):
    x[wp.tid()] = 2.0 * x[wp.tid()]


x = wp.zeros(64, dtype=wp.vec3)
with wp.ScopedCapture() as capture:
    x.fill_(wp.vec3(1.5, 2.5, 3.5))
    wp.launch(double, 64, [x])
assert not x.numpy().any()
with wp.ScopedTimer("both", cuda_filter=wp.TIMING_ALL, print=False) as timer:
    wp.capture_launch(capture.graph)
    wp.launch(double, 64, [x])
assert (x.numpy() == [6, 10, 14]).all()
graph, kernel = timer.timing_results
assert (graph.name, kernel.name[:21], kernel.device) == ("graph", "forward kernel double", x.device)
print("milliseconds:", graph.elapsed + kernel.elapsed)

matrix = warp.sparse.bsr_zeros(2, 3, float)
rows, columns = wp.array([1, 0], dtype=int), wp.array([0, 2], dtype=int)
warp.sparse.bsr_set_from_triplets(matrix, rows, columns, wp.array([5, 7], dtype=float))
product = warp.sparse.bsr_mv(warp.sparse.bsr_transposed(matrix), wp.array([1, 10], dtype=float))
np.testing.assert_equal(product.numpy(), [50, 0, 7])

with pytest.raises(NotImplementedError, match="does not simulate"):
    wp.Volume.allocate([0, 0, 0], [4, 4, 4], 1.0)
