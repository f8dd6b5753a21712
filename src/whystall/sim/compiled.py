"""How the simulator's loops are compiled."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., object])

# They allocate nothing, which spares them from counting references to arrays.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: _Function) -> _Function:
    """On its first call, and kept on disk."""
    # Numba watches only the function's own file, though what it calls from others is compiled into it.
    function.__qualname__ += f"_{_checksum():x}"
    return cast("_Function", njit(cache=True, **_OPTIONS)(function))


def compiled_part(function: _Function) -> _Function:
    """For a function that only compiled ones call. A way in from Python takes longer to compile than it."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return cast("_Function", njit(**options)(function))


@cache
def _checksum() -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py"))))
