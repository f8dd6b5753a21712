"""The array types of the model. In `Floats`, NaN means missing."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

LARGEST_VALUE = 1e100
"""Nothing measures more, and sums or squares of larger values could overflow."""
LARGEST_COUNT = 2.0**63
"""An unsigned count that went below 0 wraps around to this or more."""


def are_amounts(values: Floats) -> bool:
    """Tell whether all are numbers that are fit to add up."""
    return bool(((values > -LARGEST_VALUE) & (values < LARGEST_VALUE)).all())


def optional(value: float | Floats) -> float | None:
    """Convert a single value to what results carry, where a missing one is None."""
    return None if math.isnan(value) else float(value)


def optionals(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def whole(value: float) -> int | None:
    """Round a count for a result, where a missing one is None."""
    return None if math.isnan(value) else round(value)


def sum_by(index: Ints, values: Floats, size: int) -> Floats:
    """Sum the values at each index below `size`."""
    return np.bincount(index, values, minlength=size).astype(np.float64, copy=False)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Join the ranges of numbers that have these starts and lengths, without a loop in Python."""
    numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def ranges_with_owners(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Give the index of each number's range too: [0, 0, 1] and [5, 6, 9] for the ranges 5 to 6, and 9."""
    return np.repeat(np.arange(len(lengths)), lengths), ranges(starts, lengths)


def stable_order(keys: Ints) -> Ints:
    """Give the order that sorts the keys. NumPy sorts 16-bit ones in linear time."""
    are_small = len(keys) and keys.min() >= 0 and keys.max() < 1 << 16
    return np.argsort(keys.astype(np.uint16) if are_small else keys, kind="stable")


def positions_by_key(keys: Ints, size: int) -> list[Ints]:
    """List for each key below `size` the positions that have it, in rising order."""
    return np.split(stable_order(keys), np.cumsum(np.bincount(keys, minlength=size))[:-1])


def weighted_mean(values: Floats, weights: Floats) -> float:
    """Average the values that are known. The mean is missing if none of them has weight."""
    known = ~np.isnan(values) & (weights > 0)
    return float((values[known] * weights[known]).sum() / weights[known].sum()) if known.any() else math.nan
