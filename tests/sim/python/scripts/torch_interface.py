"""Arguments and errors of `torch.cuda`, as PyTorch's sources and documents have them for a GPU."""

import pytest
import torch
from torch._inductor.runtime.benchmarking import benchmarker
from torch.nn import functional

cuda = torch.cuda
x, indices = torch.ones(2, 2, device="cuda"), torch.tensor([0, 1])

assert cuda.Stream.priority_range() == (0, -3)
assert [cuda.Stream(0, priority).priority for priority in (1, -1, -9)] == [0, -1, -3]
with cuda.stream(stream := cuda.Stream(priority=-2)):
    assert cuda.current_stream().priority == -2
assert stream._as_parameter_.value == stream.cuda_stream
stream.wait_event(event=(untimed := stream.record_event()))
stream.wait_stream(stream=cuda.current_stream())
assert untimed._as_parameter_.value == untimed.cuda_event
with pytest.raises(RuntimeError, match="invalid device"):
    cuda.Stream(device=1)
with pytest.raises(ValueError, match="enable_timing"):
    untimed.elapsed_time(untimed)
with pytest.raises(ValueError, match="recorded"):
    cuda.Event(enable_timing=True).elapsed_time(cuda.Event(enable_timing=True))

for mixed in (
    lambda: torch.cat([x, x.cpu()]),
    lambda: functional.embedding(indices, x),
    lambda: functional.cross_entropy(x, indices),
    lambda: x @ torch.ones(2),
    lambda: x.cpu()[indices.cuda()],
):
    with pytest.raises(RuntimeError, match="same device"):
        mixed()
assert x[indices].is_cuda

offloaded = torch.arange(4.0, device="cuda")
before, storage = cuda.memory_allocated(), offloaded.untyped_storage()
assert storage.resize_(1024).nbytes() == 1024
assert offloaded.tolist() == [0, 1, 2, 3]
storage.resize_(0)
assert cuda.memory_allocated() == before - 512

assert torch.mm(x.half(), x.half(), out_dtype=torch.float32, out=x).tolist() == [[2, 2], [2, 2]]
assert cuda.FloatTensor(size=(2, 3)).shape == (2, 3)
with cuda.graph(graph := cuda.CUDAGraph(), pool=(pool := cuda.graph_pool_handle())):
    x.neg()
assert graph.pool() == pool
cuda.check_error(cuda.cudart().cudaHostRegister(indices.data_ptr(), indices.nbytes, 0))
cuda.check_error(cuda.cudart().cudaHostUnregister(indices.data_ptr()))
with pytest.raises(cuda.CudaError, match="invalid argument"):
    cuda.check_error(1)
cuda.reset_peak_host_memory_stats()
cuda.set_sync_debug_mode("warn")
assert cuda.get_sync_debug_mode() == 1
cuda.set_sync_debug_mode(0)

assert torch.compile(lambda x: x + 1, backend="cudagraphs")(x).tolist() == [[3, 3], [3, 3]]
squared = torch.compile(lambda x: x * x)
(milliseconds,) = benchmarker.benchmark_gpu(_callable=lambda: squared(x), return_mode="all")
print("milliseconds:", milliseconds)
