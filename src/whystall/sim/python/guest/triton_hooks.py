"""Triton compiles as ever, and its own launcher calls the stand-in for the driver.

That is given each kernel's PTX in place of its machine code. Benchmarks and the tuner get modelled times.
"""

import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from . import benchmarks, simulator
from .hooks import replace, wrap

TESTED = "triton", "3.9"

ptx_rewriters: list[Callable[[str, str], str]] = []
"""Each is given a kernel's name and its PTX before that is loaded, and returns the PTX."""

_BENCHMARKS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
_CUBLAS_FUNCTIONS = ["Create", "Destroy", "Matmul", "MatmulAlgoGetHeuristic"] + [
    thing + action
    for thing in ("MatmulDesc", "MatmulPreference", "MatrixLayout")
    for action in ("Create", "Destroy", "SetAttribute")
]
_SOURCE_FILE = re.compile(r'^\s*\.file\s+\d+\s+"(.*?)"', re.MULTILINE)


def simulate_launches(triton: Any) -> None:
    # Triton links its launcher to the driver, and builds it anew whenever the driver's folder is another.
    os.environ["TRITON_LIBCUDA_PATH"] = simulator.request("DriverToLink")
    os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
    _load_ptx(import_module("triton.compiler").CompiledKernel)
    _key_cache_by_file(import_module("triton.runtime.jit").JITCallable)
    _remember_own_key(import_module("triton.runtime.cache"), Path(triton.__path__[0]))
    _name_for_profiler(triton.JITFunction)
    testing = import_module("triton.testing")
    for name in _BENCHMARKS:
        if name == "do_bench" or hasattr(testing, name):
            original = getattr(testing, name)
            wrap(testing, name)(_benchmark_once)
            # A notebook may have imported it before the simulation began.
            if getattr(sys.modules["__main__"], name, None) is original:
                setattr(sys.modules["__main__"], name, getattr(testing, name))
    _list_trials(triton.runtime.Autotuner)
    _share_assembler(import_module("triton.backends.nvidia.compiler"))
    if cublas := getattr(import_module("triton._C.libtriton").nvidia, "cublas", None):
        _provide_cublas(cublas)


def _load_ptx(compiled_kernel: Any) -> None:
    @wrap(compiled_kernel, "_init_handles")
    def load(original: Callable[..., None], self: Any) -> None:
        if self.module is not None:
            return
        ptx, machine_code = self.asm["ptx"], self.kernel
        for rewrite in ptx_rewriters:
            ptx = rewrite(self.name, ptx)
        for file in _SOURCE_FILE.findall(ptx):
            simulator.share_source(file)
        self.kernel = ptx.encode()
        try:
            original(self)
        finally:
            self.kernel = machine_code


def _share_assembler(compiler: Any) -> None:
    """A kernel's registers are those that Triton's own ptxas gives it."""
    ptxas = compiler.get_ptxas(simulator.settings()["architecture"])
    options = re.findall(r"--regAllocOptLevel=\d", Path(compiler.__file__).read_text(encoding="utf-8"))
    simulator.request("TritonAssembler", command=[ptxas.path, *options[:1]])


def _provide_cublas(binding: Any) -> None:
    """Triton binds cuBLASLt, for its users to compare their products with."""
    original = binding.CublasLt

    def create(workspace: Any) -> Any:
        simulator.load_stand_ins(
            functions={"libcublas.so": [f"cublasLt{name}" for name in _CUBLAS_FUNCTIONS]}
        )
        binding.CublasLt = original
        return original(workspace)

    binding.CublasLt = create


def _key_cache_by_file(function_class: Any) -> None:
    """Triton's cache does not tell two files with the same kernel apart, and its PTX names the first."""
    original = function_class.cache_key.fget

    def cache_key(self: Any) -> str:
        return hashlib.sha256(os.fsencode(original(self) + self.fn.__code__.co_filename)).hexdigest()

    function_class.cache_key = property(cache_key)


def _remember_own_key(cache: Any, package: Path) -> None:
    """Triton hashes its own files in each process, which takes half a second. Their times tell as much."""
    original = cache.triton_key

    @functools.cache
    def triton_key() -> str:
        files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".so") and path.exists())
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        kept = Path(simulator.cache_folder(f"triton-{hashlib.sha256(ascii(stamps).encode()).hexdigest()}"))
        # Another run may still be writing it, and then its line is not complete.
        with suppress(OSError):
            if (line := kept.read_text(encoding="utf-8")).endswith("\n"):
                return line[:-1]
        key = str(original())
        with suppress(OSError):
            kept.write_text(key + "\n", encoding="utf-8")
        return key

    cache.triton_key = triton_key


def _name_for_profiler(function_class: Any) -> None:
    """`torch.profiler` learns of kernels from CUPTI, which needs a GPU. It can time a named range too."""

    @wrap(function_class, "run")
    def launch(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        profiler = sys.modules.get("torch.autograd.profiler")
        if profiler and profiler._is_profiler_enabled:
            with profiler.record_function(self.__name__):
                return original(self, *args, **kwargs)
        return original(self, *args, **kwargs)


def _benchmark_once(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    for tensor in given.get("grad_to_none") or ():
        tensor.grad = None
    milliseconds = benchmarks.milliseconds_of(given["fn"])
    if (quantiles := given.get("quantiles")) is not None:
        return milliseconds if len(quantiles) == 1 else [milliseconds] * len(quantiles)
    return [milliseconds] if given.get("return_mode") == "all" else milliseconds


def _list_trials(autotuner: Any) -> None:
    @wrap(autotuner, "_bench")
    def try_configuration(
        original: Callable[..., Any], self: Any, *args: Any, config: Any, **meta: Any
    ) -> Any:
        arguments = {**self.nargs, **meta}
        key = [f"{name}={arguments[name]}" for name in self.keys if name in arguments]
        types = [
            str(each.dtype).removeprefix("torch.") for each in arguments.values() if hasattr(each, "dtype")
        ]
        key += dict.fromkeys(types)
        with benchmarks.trial(self.base_fn.__name__, ", ".join(key), describe(config)) as trial:

            def time_once(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
                try:
                    milliseconds = benchmarks.milliseconds_of(launch)
                except Exception as error:
                    trial.failure = _explain_failure(error)
                    raise
                return [milliseconds] * len(quantiles)

            # This also stands in for a timer that the user gave, which might measure the simulation itself.
            self.do_bench = time_once
            return original(self, *args, config=config, **meta)

    # A modelled time must not be kept where a run on a real GPU would find it.
    replace(autotuner, check_disk_cache=lambda _self, _key, _configs, benchmark: benchmark())


def describe(config: Any) -> dict[str, object]:
    """Give the arguments of a `triton.Config`, without those that are rarely set and have their default."""
    arguments = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    if config.num_ctas != 1:
        arguments["num_ctas"] = config.num_ctas
    for name in ("maxnreg", "ir_override"):
        if value := getattr(config, name):
            arguments[name] = value
    return arguments


def _explain_failure(error: Any) -> str:
    if type(error).__name__ == "OutOfResources":
        unit = " bytes of" if error.name == "shared memory" else ""
        return f"needs {error.required:,}{unit} {error.name}, and the limit is {error.limit:,}"
    return f"fails with {type(error).__name__}"
