"""A multiplication and an addition with one rounding, which NumPy lacks. Imported only when one is met."""

from functools import cache
from typing import Any

import numba
from numba.extending import intrinsic

from whystall.sim.ptx.computation import DTYPES
from whystall.sim.ptx.opcodes.form import ArrayFunction


def _type_fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _, builder, signature, arguments: builder.fma(*arguments)


_fma: Any = intrinsic(_type_fma)


def _multiply_add(a: float, b: float, c: float) -> Any:
    return _fma(a, b, c)


@cache
def fused_multiply_add(kind: str) -> ArrayFunction:
    """For f32 or f64."""
    real = DTYPES[kind].name
    vectorize: Any = numba.vectorize
    compiled: ArrayFunction = vectorize([f"{real}({real}, {real}, {real})"], cache=True)(_multiply_add).ufunc
    return compiled
