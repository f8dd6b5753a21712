"""Simulates the kernels of `torch.compile`, on the lines of the expressions that they came from.

Inductor turns each operator into a function of the loop's indices, and fuses by calling one from another. It
traces those functions into a graph, and writes a line of Triton for each node. A place in the user's code is
handed along that chain:

    torch.sigmoid(x)  ─▶  Pointwise.inner_fn  ─▶  a node of the LoopBody  ─▶  tmp1 = tl.sigmoid(tmp0)

When the kernel is loaded, its line table is rewritten from the last of these to the first.
"""

import functools
import linecache
import math
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from . import benchmarks, launch_sites, simulator, triton_hooks
from .hooks import replace, wrap
from .torch_hooks import TESTED as TESTED

Place: TypeAlias = tuple[str, int]

_TRACEBACK_LINE = re.compile(r'File "(.+)", line (\d+)')
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)".*', re.MULTILINE)
_LOCATION = re.compile(r"(\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")
_COLUMNS_FOR_A_LINE = 1000
_USES_GRAPHS = "triton.cudagraphs"
# An operator that runs on the host has no time. It must lose to any kernel, and yet not seem to have failed.
_LONGEST_MILLISECONDS = 1e9


def show_dynamo_the_device(device_interface: Any) -> None:
    """This matters where Dynamo was imported before the simulation began."""
    torch = sys.modules["torch"]
    replace(
        device_interface.CudaInterface,
        Event=torch.cuda.Event,
        Stream=torch.cuda.Stream,
        get_raw_stream=staticmethod(torch._C._cuda_getCurrentRawStream),
        exchange_device=staticmethod(torch.cuda._exchange_device),
        maybe_exchange_device=staticmethod(torch.cuda._maybe_exchange_device),
    )


def configure(config: Any) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = simulator.cache_folder("inductor")
    replace(
        config,
        # Lines are followed as code is generated, and trials listed as they run.
        fx_graph_cache=False,
        autotune_local_cache=False,
        compile_threads=1,
        use_static_cuda_launcher=False,
        # This would be decided by timing PyTorch's own products.
        shape_padding=False,
    )


def run_without_graphs(cudagraph_trees: Any) -> None:
    """The backend `cudagraphs` would capture only PyTorch's own operators, by way of Inductor's graphs."""
    replace(cudagraph_trees, cudagraphify_impl=lambda model, *_args, **_kwargs: lambda inputs: model(inputs))


def time_without_profiler(utils: Any) -> None:
    replace(utils, do_bench_using_profiling=lambda fn, *_args, **_kwargs: benchmarks.milliseconds_of(fn))


def follow_compilation(compile_fx: Any) -> None:
    torch = sys.modules["torch"]
    replace(import_module("torch._functorch.config"), enable_autograd_cache=False)
    _make_no_graphs(compile_fx)
    _expect_cudnns_layouts(torch)
    replace(
        torch._C._dynamo.guards,
        _empty_strided_cuda=lambda size, stride, dtype: torch.empty_strided(
            size, stride, dtype=dtype, device="cuda"
        ),
    )
    _time_by_the_model()
    lines = _SourceLines()
    lines.follow()
    triton_hooks.ptx_rewriters.append(lines.rewrite)


def _make_no_graphs(compile_fx: Any) -> None:
    """Inductor's graphs reach deep into PyTorch's allocator, and would launch the same kernels."""

    @wrap(compile_fx, "compile_fx")
    def compile_graph(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        patches = kwargs.get("config_patches") or {}
        if patches.get(_USES_GRAPHS, compile_fx.config.triton.cudagraphs):
            kwargs["config_patches"] = {**patches, _USES_GRAPHS: False}
        return original(*args, **kwargs)


def _expect_cudnns_layouts(torch: Any) -> None:
    """A CPU build would expect contiguous results of a convolution, and so write other kernels around it."""
    suggested = import_module("torch._prims_common").suggest_memory_format

    @wrap(torch._C, "_conv_determine_backend_memory_format")
    def choose_format(original: Callable[..., Any], values: Any, weight: Any, backend: Any) -> Any:
        if values.device.type != "cuda":
            return original(values, weight, backend)
        last = torch.channels_last_3d if weight.dim() == 5 else torch.channels_last
        is_last = last in (suggested(values), suggested(weight)) and values.dtype != torch.float64
        return last if is_last else torch.contiguous_format


def _time_by_the_model() -> None:
    def time_once(_callable: Callable[[], object], *_args: Any, **options: Any) -> float | list[float]:
        """The first parameter has Inductor's name."""
        milliseconds = benchmarks.milliseconds_of(_callable)
        milliseconds = _LONGEST_MILLISECONDS if math.isnan(milliseconds) else milliseconds
        return [milliseconds] if options.get("return_mode") == "all" else milliseconds

    benchmarker = import_module("torch._inductor.runtime.benchmarking").benchmarker
    replace(benchmarker, benchmark_gpu=time_once, benchmark_gpu_with_cuda_graph=time_once)

    @wrap(import_module("torch._inductor.runtime.triton_heuristics").CachingAutotuner, "bench")
    def try_configuration(
        original: Callable[..., float], self: Any, launcher: Any, *args: Any, **kw: Any
    ) -> float:
        key = ", ".join(f"{axis}={size}" for axis, size in (self.size_hints or {}).items())
        with benchmarks.trial(self.fn.__name__, key, triton_hooks.describe(launcher.config)) as trial:
            milliseconds = original(self, launcher, *args, **kw)
            if math.isinf(milliseconds):
                trial.failure = "spills too many registers" if launcher.n_spills else "cannot be launched"
        return milliseconds

    @wrap(import_module("torch._inductor.autotune_process").TritonBenchmarkRequest, "benchmark")
    def try_template(original: Callable[..., float], self: Any, *args: Any, **kwargs: Any) -> float:
        shapes = ", ".join(str(list(each.sizes)) for each in self.input_tensor_meta)
        source = "".join(linecache.getlines(self.module_path))
        sizes = dict(re.findall(r"(BLOCK_\w+) : tl.constexpr = (\d+)", source))
        configuration = {**sizes, "num_warps": self.num_warps, "num_stages": self.num_stages}
        with benchmarks.trial(self.kernel_name, shapes, configuration):
            return original(self, *args, **kwargs)


def _place_of(node: Any) -> Place | None:
    """Return the innermost line outside PyTorch that made a node of the traced program."""
    trace = getattr(node, "meta", {}).get("stack_trace") or ""
    places = [(file, int(line)) for file, line in _TRACEBACK_LINE.findall(trace)]
    outside = [
        each for each in places if "/torch/" not in each[0] and launch_sites.is_written_by_hand(each[0])
    ]
    return (outside or places)[-1] if places else None


class _SourceLines:
    def __init__(self) -> None:
        self._current: Place | None = None
        self._depth = 0
        self._kernels: dict[str, tuple[dict[str, Place], Place | None]] = {}
        """For each kernel's name, the place of each line's text, and a place for a kernel that has none."""

    def follow(self) -> None:
        ir, loop_body = import_module("torch._inductor.ir"), import_module("torch._inductor.loop_body")
        state = import_module("torch._inductor.virtualized").V

        @wrap(ir.Loops, "__post_init__")
        def lower(original: Callable[[Any], None], loops: Any) -> None:
            original(loops)
            if place := _place_of(getattr(state.graph, "current_node", None)):
                object.__setattr__(loops, "inner_fn", self._at(place, loops.inner_fn))

        @wrap(loop_body.LightTracer, "create_node")
        def trace(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            node = original(*args, **kwargs)
            node.meta["source_line"] = self._current
            return node

        @wrap(loop_body.InterpreterShim, "run_node")
        def generate(original: Callable[..., Any], interpreter: Any, node: Any) -> Any:
            self._current = node.meta.get("source_line") or self._current
            return original(interpreter, node)

        @wrap(import_module("torch._inductor.utils").IndentedBuffer, "writeline")
        def write(original: Callable[..., None], buffer: Any, line: Any) -> None:
            original(buffer, line)
            text = getattr(line, "line", line)
            if self._current and isinstance(text, str) and hasattr(state.interpreter, "current_node"):
                vars(state.kernel).setdefault("source_lines", {}).setdefault(text.strip(), self._current)

        @wrap(import_module("torch._inductor.codegen.triton").TritonScheduling, "define_kernel")
        def define(
            original: Callable[..., str], scheduling: Any, code: str, schedule: Any, kernel: Any
        ) -> str:
            name = original(scheduling, code, schedule, kernel)
            nodes = [each.node for each in schedule if getattr(each, "node", None) is not None]
            places = filter(None, (_place_of(origin) for node in nodes for origin in node.origins))
            is_template = any(isinstance(node, ir.TemplateBuffer) for node in nodes)
            first = next(places, None)
            lines = vars(kernel).get("source_lines", {})
            self._kernels[name] = lines, first if is_template or not lines else None
            return name

    def _at(self, place: Place, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def at_place(*args: Any, **kwargs: Any) -> Any:
            outer, self._current = self._current, place
            self._depth += 1
            try:
                return function(*args, **kwargs)
            finally:
                self._depth -= 1
                # What follows the outermost function stores or reduces its result, and so keeps its place.
                self._current = outer if self._depth else place

        return at_place

    def rewrite(self, name: str, ptx: str) -> str:
        files = {path: int(number) for number, path in _FILE.findall(ptx)}
        generated = next(
            (path for path in files if path.startswith(simulator.cache_folder("inductor"))), None
        )
        places = self._places_in(generated, name) if generated else []
        if not generated or not places:
            return ptx
        users = list(dict.fromkeys(file for file, _ in places))
        numbers = {file: number for number, file in enumerate(users, max(files.values()) + 1)}

        def relocate(found: re.Match[str]) -> str:
            number, line, column = map(int, found.groups()[1:])
            if number != files[generated] or not 0 < line <= len(places):
                return found[0]
            file, users_line = places[line - 1]
            # An inlined call is known by its line and column, so two calls must not come to share both.
            return f"{found[1]} {numbers[file]} {users_line} {line * _COLUMNS_FOR_A_LINE + column}"

        def declare(found: re.Match[str]) -> str:
            added = [f'\t.file\t{number} "{_escape(file)}"' for file, number in numbers.items()]
            return "\n".join([found[0], *added]) if found[2] == generated else found[0]

        return _FILE.sub(declare, _LOCATION.sub(relocate, ptx))

    def _places_in(self, generated: str, name: str) -> list[Place]:
        """Give each line of a generated file a place. One that works out an index takes that of the next."""
        known, default = self._kernels.get(name, ({}, None))
        found = [known.get(text.strip(), default) for text in linecache.getlines(generated)]
        following = next(filter(None, reversed(found)), None)
        if following is None:
            return []
        return [following := place or following for place in reversed(found)][::-1]


def _escape(path: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(path)
    )
