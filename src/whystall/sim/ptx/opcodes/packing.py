"""Registers that hold several values. The first value is always the lowest bits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from whystall.sim.ptx.computation import Values
from whystall.sim.ptx.opcodes.form import ArrayFunction


def unsigned(values: Values) -> Values:
    return values.view(f"u{values.itemsize}")


def split(whole: Values, part: DTypeLike) -> list[Values]:
    size = np.dtype(part).itemsize
    return [
        (whole >> 8 * start if start else whole).astype(f"u{size}").view(part)
        for start in range(0, whole.itemsize, size)
    ]


def join(parts: Sequence[Values]) -> Values:
    size = parts[0].itemsize
    whole = unsigned(parts[0]).astype(f"u{size * len(parts)}")
    for position, part in enumerate(parts[1:], 1):
        whole = whole | unsigned(part).astype(whole.dtype) << 8 * size * position
    return whole


def on_each(part: DTypeLike, apply: ArrayFunction) -> ArrayFunction:
    """Applies an operation to each part of its sources, and packs the results."""
    return lambda *sources: join(
        [apply(*parts) for parts in zip(*(split(source, part) for source in sources), strict=True)]
    )
