"""Numba-CUDA calls the stand-in for the driver. Its kernels get a line table, and are loaded as PTX."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import simulator
from .hooks import replace, wrap

TESTED = "numba-cuda", "0.30"

# Numba takes these from libcudadevrt, which is machine code.
_GRID_GROUP = """
#include <cooperative_groups.h>
extern "C" __device__ unsigned long long cudaCGGetIntrinsicHandle(cudaCGScope) { return 1; }
extern "C" __device__ cudaError_t cudaCGSynchronize(unsigned long long, unsigned) {
    cooperative_groups::this_grid().sync();
    return cudaSuccess;
}
"""


def load_ptx(_cuda: Any) -> None:
    dispatcher = import_module("numba.cuda.dispatcher").CUDADispatcher
    codegen = import_module("numba.cuda.codegen")
    driver = import_module("numba.cuda.cudadrv.driver")

    @wrap(dispatcher, "__init__")
    def add_lines(
        original: Callable[..., None], self: Any, function: Any, targetoptions: Any, **rest: Any
    ) -> None:
        simulator.share_source(function.__code__.co_filename)
        original(self, function, {**targetoptions, "lineinfo": not targetoptions.get("debug")}, **rest)

    def link(library: Any, cc: Any = None) -> Any:
        ptx = _link_to_ptx(library, library._ensure_cc(cc), driver)
        if library._max_registers:
            ptx += f"\n// ptxas -maxrregcount={library._max_registers}\n"
        return driver.ObjectCode.from_ptx(ptx.encode())

    replace(codegen.CUDACodeLibrary, get_cubin=link)
    # What `cache=True` keeps is machine code.
    replace(dispatcher, enable_caching=lambda _self: None)


def _link_to_ptx(library: Any, cc: Any, driver: Any) -> str:
    """The simulator links modules of PTX that follow each other in one text."""
    has_grid_group, library.needs_cudadevrt = library.use_cooperative, False
    if not (has_grid_group or library._linking_files):
        return "\n".join(library.get_asm_strs(cc))
    # NVVM links a module with a line table to one of NVRTC only if both treat this flag alike.
    flag = 'i32 {}, !"Debug Info Version"'
    library._llvm_strs = [text.replace(flag.format(2), flag.format(1)) for text in library.llvm_strs]
    linker = driver._Linker(max_registers=library._max_registers, cc=cc, lto=library._lto)
    library._link_all(linker, cc)
    if has_grid_group:
        linker.add_cu(_GRID_GROUP)
    parts = linker._object_codes
    if any(part.code_type not in ("ptx", "ltoir") for part in parts):
        raise NotImplementedError("whystall does not simulate a Numba kernel that links machine code")
    modules = [part.code for part in parts if part.code_type == "ptx"]
    linker._object_codes = [part for part in parts if part.code_type == "ltoir"]
    if linker._object_codes:
        modules.insert(0, linker.get_linked_ptx())
    return "\n".join(module.decode().rstrip("\0") for module in modules)
