"""Warp launches through the stand-in for the driver, and its kernels are compiled to PTX with a line table.

For memory and graphs its native library uses NVIDIA's runtime, which is linked in and cannot work with a
stand-in. Python reaches that library through ctypes, so those functions are replaced there.
"""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_bool, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any

from . import benchmarks, simulator
from .hooks import replace, wrap

TESTED = "warp-lang", "1.20"

_CURRENT_STREAM = 2**64 - 1
_ATTACH_GLOBAL = 1
_SUMS = [f"array_{kind}_{number}" for kind in ("sum", "inner") for number in ("float", "double")]
_SORTS = [f"radix_sort_pairs_{key}" for key in ("int", "uint", "int64", "uint64", "float", "double")]
_SORTS += ["segmented_sort_pairs_int", "segmented_sort_pairs_float", "runlength_encode_int"]
_SCANS = [f"array_scan_{number}" for number in ("int", "int64", "float", "double")]
_TAKING_A_CONTEXT = ["memtile", "array_fill", "array_copy"]
_SPARSE = ["bsr_matrix_from_triplets", "bsr_transpose", "bsr_compress_inplace"]
_NOT_SIMULATED = [f"{thing}_create" for thing in ("bvh", "hash_grid", "mesh", "volume")]
_NOT_SIMULATED += [f"volume_{source}" for source in ("from_tiles", "from_active_voxels", "index_from_tiles")]
_NOT_SIMULATED += ["deterministic_sort_reduce", "deterministic_counter_scan"]
_TIMING_KERNEL, _TIMING_GRAPH = 1, 16


def simulate_launches(warp: Any) -> None:
    # A module of the user's may well have this name.
    if not Path(warp.__file__).with_name("native").is_dir():
        return
    replace(warp.config, cuda_output="ptx", lineinfo=True, kernel_cache_dir=simulator.cache_folder("warp"))
    replace(warp.config, ptx_target_arch=simulator.settings()["architecture"], enable_mempools_at_init=False)

    @wrap(import_module("warp._src.context").ModuleHasher, "hash_adjoint")
    def hash_with_place(original: Callable[[Any, Any], bytes], hasher: Any, function: Any) -> bytes:
        # Warp's cache knows a function by its text alone, and would keep its old lines after it has moved.
        return original(hasher, function) + f"{function.filename}:{function.fun_lineno}".encode()

    @wrap(import_module("warp._src.context").Runtime, "__init__")
    def start(original: Callable[[Any], None], runtime: Any) -> None:
        # Warp would try the pools with its own runtime.
        simulator.request("MemoryPools", are_supported=False)
        try:
            original(runtime)
        finally:
            simulator.request("MemoryPools", are_supported=True)
        _time_by_the_model(runtime.core)

    @wrap(import_module("warp._src.context").Runtime, "load_dll")
    def load(original: Callable[..., Any], runtime: Any, path: str) -> Any:
        library = original(runtime, path)
        if hasattr(library, "wp_init"):
            _replace_memory_calls(library)
            _replace_stream_calls(library)
            _run_algorithms_on_host(library)
            _capture_fills(library)
        return library


def _defining(library: Any, name: str, result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], None]:
    """Replace a function of the library. It gets its arguments as C would, and Warp declares them as ever."""
    return lambda function: replace(library, **{name: ctypes.CFUNCTYPE(result, *parameters)(function)})


def _call(name: str, *arguments: Any) -> bool:
    words = [c_void_p(each) if each is None or isinstance(each, int) else each for each in arguments]
    return not getattr(simulator.driver(), name)(*words)


def _new(name: str, *arguments: Any) -> int | None:
    result = c_void_p()
    return result.value if _call(name, byref(result), *arguments) else None


def _replace_memory_calls(library: Any) -> None:
    library.wp_cuda_stream_get_current.restype = c_void_p
    word, size = c_void_p, c_size_t

    def resolve(stream: int | None) -> Any:
        return library.wp_cuda_stream_get_current() if stream == _CURRENT_STREAM else stream

    for name in ("wp_alloc_device", "wp_alloc_device_default"):
        _defining(library, name, word, word, size)(lambda _context, count: _new("cuMemAlloc_v2", count))
    _defining(library, "wp_alloc_device_managed", word, word, size)(
        lambda _context, count: _new("cuMemAllocManaged", count, _ATTACH_GLOBAL)
    )
    for name in ("wp_free_device", "wp_free_device_default"):
        _defining(library, name, None, word, word)(lambda _context, address: _call("cuMemFree_v2", address))
    _defining(library, "wp_alloc_pinned", word, size)(lambda count: _new("cuMemHostAlloc", count, 0))
    _defining(library, "wp_free_pinned", None, word)(lambda address: _call("cuMemFreeHost", address))

    for direction in ("h2d", "d2h", "d2d"):

        @_defining(library, f"wp_memcpy_{direction}", c_bool, word, word, word, size, word)
        def copy(_context: int, target: int, source: int, count: int, stream: int) -> bool:
            return _call("cuMemcpyAsync", target, source, count, resolve(stream))

    @_defining(library, "wp_memset_device", c_bool, word, word, c_int, size, word)
    def fill(_context: int, target: int, value: int, count: int, stream: int) -> bool:
        return _call("cuMemsetD8Async", target, value & 0xFF, count, resolve(stream))


def _replace_stream_calls(library: Any) -> None:
    word = c_void_p
    _defining(library, "wp_cuda_context_synchronize", c_bool, word)(
        lambda _context: _call("cuCtxSynchronize")
    )
    _defining(library, "wp_cuda_context_check", c_uint64, word)(lambda _context: 0)
    _defining(library, "wp_cuda_stream_is_capturing", c_int, word)(_is_capturing)
    _defining(library, "wp_cuda_stream_is_blocking", c_int, word)(
        lambda stream: not _query("cuStreamGetFlags", stream)
    )

    @_defining(library, "wp_cuda_event_elapsed_time", c_float, word, word)
    def elapsed_milliseconds(start: int, end: int) -> float:
        milliseconds = c_float()
        _call("cuEventElapsedTime", byref(milliseconds), start, end)
        return milliseconds.value

    @_defining(library, "wp_cuda_graph_begin_capture", c_bool, word, word, c_int, c_int)
    def begin_capture(_context: int, stream: int, is_external: int, mode: int) -> bool:
        return bool(is_external) or _call("cuStreamBeginCapture_v2", stream, mode)

    @_defining(library, "wp_cuda_graph_end_capture", c_bool, word, word, word)
    def end_capture(_context: int, stream: int, graph: int) -> bool:
        return _call("cuStreamEndCapture", stream, graph)

    @_defining(library, "wp_cuda_graph_create_exec", c_bool, word, word, word, word)
    def instantiate(_context: int, _stream: int, graph: int, executable: int) -> bool:
        return _call("cuGraphInstantiateWithFlags", executable, graph, 0)

    _defining(library, "wp_cuda_graph_launch", c_bool, word, word)(
        lambda *both: _call("cuGraphLaunch", *both)
    )
    for name, destroy in (("graph", "cuGraphDestroy"), ("graph_exec", "cuGraphExecDestroy")):
        _defining(library, f"wp_cuda_{name}_destroy", c_bool, word, word)(
            lambda _context, graph, destroy=destroy: _call(destroy, graph)
        )


def _query(name: str, stream: int | None) -> int:
    answer = c_int()
    _call(name, stream, byref(answer))
    return answer.value


def _is_capturing(stream: int | None) -> bool:
    return bool(_query("cuStreamIsCapturing", stream))


def _run_algorithms_on_host(library: Any) -> None:
    """Warp's own kernels come as machine code. Most have a twin for the host, which serves here."""

    def on_host(name: str) -> Callable[..., bool]:
        twin = getattr(library, f"wp_{name}_host")

        def run(*arguments: Any) -> bool:
            if _is_capturing(library.wp_cuda_stream_get_current()):
                raise NotImplementedError(f"whystall cannot capture Warp's {name} in a graph")
            simulator.request("HostWork", library="Warp", names=[name])
            # A scan's last arguments are scratch memory, which the host does not need.
            own = arguments[1:] if name in _TAKING_A_CONTEXT else arguments
            twin(*own[: len(twin.argtypes)])
            return True

        return run

    def refusal(name: str) -> Callable[..., None]:
        def refuse(*_arguments: Any) -> None:
            raise NotImplementedError(
                f"whystall does not simulate Warp's {name}, which comes as machine code"
            )

        return refuse

    for name in (*_TAKING_A_CONTEXT, *_SUMS, *_SORTS, *_SCANS, *_SPARSE):
        replace(library, **{f"wp_{name}_device": on_host(name)})
    for name in _SCANS:
        replace(library, **{f"wp_{name}_device_temp_storage_size": lambda *_arguments: True})
    for name in _NOT_SIMULATED:
        replace(library, **{f"wp_{name}_device": refusal(name)})


def _capture_fills(library: Any) -> None:
    """A graph cannot hold the host's fill. Each byte of the value becomes a column for the driver to set."""

    @wrap(library, "wp_memtile_device")
    def fill(
        on_host: Callable[..., Any], context: Any, target: Any, value: Any, size: int, count: int
    ) -> None:
        if not _is_capturing(stream := library.wp_cuda_stream_get_current()):
            on_host(context, target, value, size, count)
            return
        start = ctypes.cast(target, c_void_p).value or 0
        for offset, byte in enumerate(ctypes.string_at(value, size)):
            _call("cuMemsetD2D8Async", start + offset, size, byte, 1, count, stream)


def _time_by_the_model(library: Any) -> None:
    """`ScopedTimer` asks the library for the time of each activity, which it would ask of its own runtime."""
    timers: list[tuple[int, list[tuple[int, bytes, int, float]]]] = []

    def timed(kind: int, name: Callable[[], bytes], launch: Callable[[], Any]) -> Any:
        if not timers or not timers[-1][0] & kind or _is_capturing(library.wp_cuda_stream_get_current()):
            return launch()
        results = []
        milliseconds = benchmarks.milliseconds_of(lambda: results.append(launch()))
        timers[-1][1].append((library.wp_cuda_context_get_current(), name(), kind, milliseconds))
        return results[0]

    @wrap(library, "wp_cuda_launch_kernel")
    def launch_kernel(original: Callable[..., int], context: Any, kernel: Any, *args: Any) -> Any:
        return timed(_TIMING_KERNEL, lambda: _name_of(kernel), lambda: original(context, kernel, *args))

    @wrap(library, "wp_cuda_graph_launch")
    def launch_graph(original: Callable[..., bool], *args: Any) -> Any:
        return timed(_TIMING_GRAPH, lambda: b"graph", lambda: original(*args))

    def end(results: Any, room: int) -> None:
        for index, activity in enumerate(timers.pop()[1][:room] if timers else ()):
            results[index] = activity

    replace(
        library,
        wp_cuda_timing_begin=lambda kinds: timers.append((kinds, [])),
        wp_cuda_timing_get_result_count=lambda: len(timers[-1][1]) if timers else 0,
        wp_cuda_timing_end=end,
    )


def _name_of(kernel: Any) -> bytes:
    name = c_char_p()
    _call("cuFuncGetName", byref(name), kernel)
    return name.value or b""
