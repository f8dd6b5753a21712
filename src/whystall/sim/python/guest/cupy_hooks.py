"""CuPy calls the stand-ins. Its kernels are compiled to PTX, on the lines of the user's strings."""

import ctypes
import hashlib
import math
import mmap
import os
import platform
import struct
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import simulator
from .cuda_strings import with_users_lines
from .hooks import replace, wrap

TESTED = "cupy", "14.2"

# This instruction jumps to the address that follows it.
_JUMP = bytes.fromhex("ff2500000000")


def redirect_runtime(module: Any) -> None:
    """CuPy has NVIDIA's runtime linked in, which cannot work with a stand-in for the driver.

    Its functions are still named in the module's symbol table, so each is made to jump to its stand-in.
    """
    if platform.machine() != "x86_64":
        raise ImportError("its runtime can be replaced only on x86-64")
    # These would use CUB and Thrust, which come as machine code.
    os.environ["CUPY_ACCELERATORS"] = ""
    os.environ["CUPY_CACHE_DIR"] = simulator.cache_folder("cupy")
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    offsets = simulator.request("RuntimeFunctions", path=module.__file__, anchor="PyInit_runtime")
    if "cudaMalloc" not in offsets:
        raise ImportError("its runtime has no symbols")
    anchor = _address_of(ctypes.CDLL(module.__file__).PyInit_runtime)
    for name, offset in offsets.items():
        if stand_in := getattr(simulator.runtime(), name, None):
            _overwrite(anchor + offset, _JUMP + struct.pack("Q", _address_of(stand_in)))


def provide_libraries(libraries: Any) -> None:
    """cuBLAS and cuRAND get their stand-ins when CuPy first asks for them."""

    @wrap(libraries, "__getattr__")
    def load(original: Callable[[str], Any], name: str) -> Any:
        if name not in ("cublas", "curand"):
            return original(name)
        module = f"{libraries.__name__}.{name}"
        if module not in sys.modules and (spec := find_spec(module)):
            simulator.load_stand_ins(importer=spec.origin)
        return import_module(module)


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _overwrite(address: int, code: bytes) -> None:
    start = address - address % mmap.PAGESIZE
    pages = ctypes.c_void_p(start), ctypes.c_size_t(address + len(code) - start)
    protect = ctypes.CDLL(None).mprotect
    if protect(*pages, mmap.PROT_READ | mmap.PROT_WRITE):
        raise ImportError("this system does not let its runtime be replaced")
    ctypes.memmove(address, code, len(code))
    protect(*pages, mmap.PROT_READ | mmap.PROT_EXEC)


def simulate_kernels(cupy: Any) -> None:
    _compile_to_ptx(Path(cupy.__path__[0], "_core", "include"))
    _sort_on_host(import_module("cupy.cuda.thrust"), import_module("numpy"))
    import_module(".cupy_random", __package__).draw_on_host()


def _compile_to_ptx(headers: Path) -> None:
    compiler = import_module("cupy.cuda.compiler")
    target = simulator.settings()["target"]
    replace(compiler, _get_arch_for_options_for_nvrtc=lambda _arch=None: (f"-arch=compute_{target}", "ptx"))
    # The simulator has its functions built in.
    replace(compiler, _is_cudadevrt_needed=lambda _options: False)

    @wrap(compiler, "_compile_module_with_cache")
    def add_lines(original: Callable[..., Any], source: str, options: Any = (), **kwargs: Any) -> Any:
        # Under this name, what CuPy generates counts as library code.
        generated = str(headers / f"generated_{hashlib.sha256(source.encode()).hexdigest()[:8]}.cuh")
        simulator.request("Source", path=generated, text=source)
        source = with_users_lines(
            source, generated, owns_template="CUPY_FOR" in source or "REDUCE(" in source
        )
        return original(source, (*options, "--generate-line-info"), **kwargs)

    @wrap(compiler, "compile_using_nvcc")
    def ask_for_ptx(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args, **{**kwargs, "code_type": "ptx", "separate_compilation": False})


def _sort_on_host(thrust: Any, numpy: Any) -> None:
    """Thrust comes as machine code. Its functions take addresses, and sort along the last axis."""

    def array_at(address: int, dtype: Any, *shape: int) -> Any:
        simulator.request("HostWork", library="CuPy", names=["sort"])
        size = math.prod(shape) * numpy.dtype(dtype).itemsize
        return numpy.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))

    def sort(dtype: Any, values: int, _scratch: int, shape: list[int]) -> None:
        array_at(values, dtype, *shape).sort(kind="stable")

    def argsort(dtype: Any, order: int, values: int, _scratch: int, shape: list[int]) -> None:
        array_at(order, numpy.intp, *shape)[...] = array_at(values, dtype, *shape).argsort(kind="stable")

    def lexsort(dtype: Any, order: int, keys: int, key_count: int, length: int) -> None:
        array_at(order, numpy.intp, length)[...] = numpy.lexsort(array_at(keys, dtype, key_count, length))

    replace(thrust, sort=sort, argsort=argsort, lexsort=lexsort)
