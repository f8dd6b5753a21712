"""How the simulator's loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., object])


def compiled(function: _Function) -> _Function:
    """Once, and kept on disk. It may not allocate, which spares it from counting references to arrays."""
    options: dict[str, Any] = {"cache": True, "_nrt": False, "error_model": "numpy"}
    return cast("_Function", njit(**options)(function))
