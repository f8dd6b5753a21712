"""Gives PyTorch a CUDA device, whichever build it is.

torch_backend/ is the device as PyTorch's C++ sees it. Here `torch.cuda` gets the functions that a CUDA build
binds in C++, written over the bindings for any accelerator, which every build has.
"""

import ctypes
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import simulator
from .hooks import replace

TESTED = "torch", "2.13"

CUDA = 1
"""The number of the device type."""


@cache
def backend() -> ctypes.CDLL:
    torch = sys.modules["torch"]
    folder, version = str(Path(torch.__path__[0])), f"{torch.__version__} {torch.version.git_version}"
    library = ctypes.CDLL(simulator.request("BuildTorchBackend", folder=folder, version=version))
    library.whystall_operator_calls.restype = ctypes.c_uint64
    library.whystall_take_operator_names.restype = ctypes.c_char_p
    return library


def simulate_cuda(torch: Any) -> None:
    from . import torch_attention, torch_graphs, torch_operators, torch_types

    backend().whystall_attach_torch()
    generator = torch.Generator("cuda").manual_seed(torch.initial_seed())
    backend().whystall_set_default_generator(ctypes.c_void_p(generator._cdata))
    replace(torch.cuda, default_generators=(generator,))
    simulator.gatherers.append(_report_operators)

    _bind_device(torch)
    _bind_streams(torch)
    _bind_memory(torch)
    _avoid_gpu_libraries(torch)
    _profile_with_events(torch)
    torch_operators.register()
    torch_attention.register()
    torch_graphs.provide_graphs()
    torch_types.provide_tensor_types()
    # A backward pass then runs on its caller's thread, whose stack leads to the user's line.
    torch.autograd.set_multithreading_enabled(False)


def _report_operators() -> None:
    if names := backend().whystall_take_operator_names().decode().split():
        simulator.request(
            "HostWork", library="PyTorch", names=[name.removeprefix("aten::") for name in names]
        )


def _bind(torch: Any, **functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        setattr(torch._C, f"_cuda_{name}", function)


def _bind_device(torch: Any) -> None:
    properties = SimpleNamespace(**simulator.settings()["properties"], uuid=uuid.UUID(int=0))
    debug_modes = [0]

    def exchange_device(index: int) -> int:
        if index > 0:
            raise RuntimeError("CUDA error: invalid device ordinal. One GPU is simulated")
        return min(index, 0)

    _bind(
        torch,
        init=lambda: None,
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        setDevice=exchange_device,
        exchangeDevice=exchange_device,
        maybeExchangeDevice=exchange_device,
        getArchFlags=lambda: f"sm_{properties.major}{properties.minor}",
        synchronize=lambda: simulator.check(simulator.driver().cuCtxSynchronize()),
        hasPrimaryContext=lambda _index: True,
        canDeviceAccessPeer=lambda _index, _peer: False,
        set_sync_debug_mode=debug_modes.append,
        get_sync_debug_mode=lambda: debug_modes[-1],
        sleep=lambda _cycles: None,
        clearCublasWorkspaces=lambda: None,
        isCurrentStreamCapturing=lambda: backend().whystall_is_capturing(),
    )
    replace(torch._C, _has_cuda=True)
    replace(torch.version, cuda=torch.version.cuda or "13.0")
    replace(
        torch.cuda,
        _initialized=True,
        _cached_device_count=1,
        _exchange_device=exchange_device,
        # Dynamo tells these two apart by their identity.
        _maybe_exchange_device=lambda index: exchange_device(index),
    )
    torch.cuda._get_device_properties = lambda _index: properties
    # These only mark ranges for a profiler.
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    replace(torch.cuda.nvtx, _nvtx=SimpleNamespace(**dict.fromkeys(marks, lambda *_: 0)))
    replace(torch.cuda, _cudart=_Runtime())
    # `DataParallel` uses these even with one GPU.
    torch._C._scatter = lambda tensor, _devices, *_rest: [tensor.cuda()]
    torch._C._gather = lambda tensors, dim, index: torch.cat(tensors, dim).to(
        "cpu" if index == -1 else "cuda"
    )


class _Runtime:
    """What `torch.cuda.cudart()` gives. PyTorch binds these few of the runtime's functions."""

    class cudaError(int):  # noqa: N801
        success = 0

    def __init__(self) -> None:
        runtime, address = simulator.runtime(), ctypes.c_void_p
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        self.cudaGetErrorString = lambda status: runtime.cudaGetErrorString(status).decode(errors="replace")
        self.cudaHostRegister = lambda start, size, flags: runtime.cudaHostRegister(
            address(start), ctypes.c_size_t(size), flags
        )
        self.cudaHostUnregister = lambda start: runtime.cudaHostUnregister(address(start))
        self.cudaMemGetInfo = sys.modules["torch"]._C._accelerator_getMemoryInfo
        self.cudaProfilerStart = self.cudaProfilerStop = lambda: 0


def _bind_streams(torch: Any) -> None:
    from .torch_streams import Event, ExternalStream, Stream

    def current_stream(index: int) -> int:
        return int(torch._C._accelerator_getStream(index).stream_id)

    _bind(
        torch,
        getCurrentRawStream=current_stream,
        getCurrentStream=lambda index: (current_stream(index), 0, CUDA),
        getDefaultStream=lambda _index: (0, 0, CUDA),
        getStreamFromExternal=lambda handle, _index: (handle, 0, CUDA),
        setStream=lambda **identity: torch._C._accelerator_setStream(torch.Stream(**identity)),
    )
    for module in (torch.cuda, torch.cuda.streams):
        replace(module, Stream=Stream, ExternalStream=ExternalStream, Event=Event)


def _bind_memory(torch: Any) -> None:
    fractions = [1.0]
    raw_blocks: dict[int, Any] = {}

    def allocate_raw(size: int, _stream: int) -> int:
        block = torch.empty(size, dtype=torch.uint8, device="cuda")
        raw_blocks[block.data_ptr()] = block
        return int(block.data_ptr())

    _bind(
        torch,
        memoryStats=torch._C._accelerator_getDeviceStats,
        resetPeakMemoryStats=torch._C._accelerator_resetPeakStats,
        resetAccumulatedMemoryStats=torch._C._accelerator_resetAccumulatedStats,
        emptyCache=torch._C._accelerator_emptyCache,
        getAllocatorBackend=lambda: "native",
        setMemoryFraction=lambda fraction, _index: fractions.append(fraction),
        getMemoryFraction=lambda _index: fractions[-1],
        cudaCachingAllocator_raw_alloc=allocate_raw,
        cudaCachingAllocator_raw_delete=lambda address: raw_blocks.__delitem__(address),
        ipc_collect=lambda: None,
        # No history is kept, but a script that asks for one goes on.
        record_memory_history=lambda *_: None,
        record_memory_history_legacy=lambda *_: None,
        memorySnapshot=lambda _pool: {"segments": [], "device_traces": [[]]},
        isHistoryEnabled=lambda: False,
        hostMemoryStats=dict,
        resetPeakHostMemoryStats=lambda: None,
        resetAccumulatedHostMemoryStats=lambda: None,
        cudaCachingAllocator_enable=lambda _is_enabled: None,
        cudaCachingAllocator_is_enabled=lambda: True,
    )


def _profile_with_events(torch: Any) -> None:
    """Without CUPTI the profiler falls back on events, which torch_backend/profiler.cpp gives it."""
    kinds = torch.profiler.ProfilerActivity
    replace(torch.autograd.profiler, _supported_activities=lambda: {kinds.CPU})
    for module in (torch.profiler, torch.profiler.profiler):
        replace(module, supported_activities=lambda: {kinds.CPU, kinds.CUDA})


def _avoid_gpu_libraries(torch: Any) -> None:
    # A transformer's fast path would make nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
    replace(
        torch.backends.cudnn,
        version=lambda: None,
        is_available=lambda: False,
        is_acceptable=lambda _tensor: False,
    )
