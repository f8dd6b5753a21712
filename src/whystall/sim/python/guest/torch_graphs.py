"""`torch.cuda.CUDAGraph`, over the driver's capture. torch_backend/graphs.cpp adds the operators."""

import ctypes
import itertools
import sys
from contextlib import ExitStack
from typing import Any

from . import simulator
from .hooks import replace
from .torch_hooks import backend

torch: Any = sys.modules["torch"]

_RELAXED_MODE = 2
_pool_numbers = itertools.count(1)


def provide_graphs() -> None:
    backend().whystall_begin_capture.restype = ctypes.c_void_p
    backend().whystall_is_capturing.restype = ctypes.c_bool
    backend().whystall_take_replay_error.restype = ctypes.c_char_p
    for module in (torch.cuda, torch.cuda.graphs):
        replace(module, CUDAGraph=CUDAGraph)
    replace(
        torch.cuda.graphs,
        _cuda_isCurrentStreamCapturing=lambda: backend().whystall_is_capturing(),
        _graph_pool_handle=_new_pool,
    )
    torch._C._host_emptyCache = lambda: None
    # `cudagraph_mark_step_begin` imports Inductor's graphs, which import these and here never use them.
    for name in ("_cuda_CUDAAllocator_AllocatorState", "_set_cached_tensors_enabled"):
        vars(torch._C).setdefault(name, lambda *_: None)


def _new_pool() -> tuple[int, int]:
    """Graphs share a pool only to save memory. Here each has its own, and the handle means nothing."""
    return 0, next(_pool_numbers)


def _current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._graph, self._executable = ctypes.c_void_p(), ctypes.c_void_p()
        self._pool = _new_pool()
        self._resources = ExitStack()

    def __del__(self) -> None:
        self._resources.close()

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **_checks: bool) -> None:
        if self._executable:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if not _current_stream():
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        simulator.check(simulator.driver().cuStreamBeginCapture_v2(_current_stream(), _RELAXED_MODE))
        self._pool = pool or self._pool
        captured = ctypes.c_void_p(backend().whystall_begin_capture())
        self._resources.callback(backend().whystall_free_capture, captured)

    def capture_end(self) -> None:
        driver, flags = simulator.driver(), ctypes.c_uint64(0)
        backend().whystall_end_capture()
        simulator.check(driver.cuStreamEndCapture(_current_stream(), ctypes.byref(self._graph)))
        self._resources.callback(driver.cuGraphDestroy, self._graph)
        simulator.check(
            driver.cuGraphInstantiateWithFlags(ctypes.byref(self._executable), self._graph, flags)
        )
        self._resources.callback(driver.cuGraphExecDestroy, self._executable)

    def replay(self) -> None:
        if not self._executable:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        status = simulator.driver().cuGraphLaunch(self._executable, _current_stream())
        error = backend().whystall_take_replay_error()
        simulator.check(status)
        if error:
            raise RuntimeError(error.decode(errors="replace"))

    def reset(self) -> None:
        self._resources.close()
        self._graph, self._executable = ctypes.c_void_p(), ctypes.c_void_p()

    def pool(self) -> tuple[int, int]:
        return self._pool

    def raw_cuda_graph(self) -> int | None:
        return self._graph.value

    def raw_cuda_graph_exec(self) -> int | None:
        return self._executable.value

    def debug_dump(self, debug_path: str) -> None:
        simulator.check(simulator.driver().cuGraphDebugDotPrint(self._graph, str(debug_path).encode(), 0))

    def instantiate(self) -> None:
        """The end of the capture has done this."""

    def enable_debug_mode(self) -> None:
        """The graph is always kept."""

    def register_generator_state(self, generator: Any) -> None:
        """Every generator goes on from where it is at each replay."""
