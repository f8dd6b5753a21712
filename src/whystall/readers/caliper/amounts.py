"""Chooses a column for each metric, and finds what each context has of it by itself."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from whystall.profile import Contexts
from whystall.profile.arrays import Ints
from whystall.readers.caliper.columns import COUNT, GPU_TIME, SAMPLES, TIME
from whystall.readers.caliper.tally import Origin, Sums, Tally
from whystall.readers.exclusive import DOUBLE_PRECISION, Exclusive

_TOTALS = ("sum", "avg.sum", "avg")
# Values have six digits, or six decimals, so children may exceed their parent by a little.
_ROUNDING, _ROUNDING_OF_EACH = 1e-4, 1e-5


class Amounts(NamedTuple):
    sums: Sums
    unit: str
    own: dict[Origin, dict[int, float]]


def choose_amounts(tally: Tally, tree: Contexts, index: Ints, ranks: int) -> dict[str, Amounts]:
    """By metric, the main one first. `index` has the position in the tree of each of the tally's contexts."""
    candidates = defaultdict[str, list[Sums]](list)
    for sums in tally.sums.values():
        if sums.column.statistic in _TOTALS:
            metric = SAMPLES if sums.column.metric == COUNT and tally.has_samples else sums.column.metric
            candidates[metric].append(sums)
    chosen, ids, exclusive = {}, np.argsort(index), Exclusive(tree, DOUBLE_PRECISION)
    for metric in sorted(candidates, key=lambda name: (name != TIME, name != SAMPLES, name != GPU_TIME)):
        sums = min(candidates[metric], key=lambda s: (s.column.preference, _TOTALS.index(s.column.statistic)))
        own = _totals(sums, ranks)
        if sums.column.is_inclusive:
            for origin, inclusive in own.items():
                contexts, values = exclusive(index[list(inclusive)], np.array(list(inclusive.values())))
                least = -_ROUNDING * values.sum() - _ROUNDING_OF_EACH
                tally.impossible[metric] += int(np.count_nonzero(values < least))
                own[origin] = dict(zip(ids[contexts].tolist(), np.fmax(values, 0).tolist(), strict=True))
        chosen[metric] = Amounts(sums, SAMPLES if metric == SAMPLES else sums.unit, own)
    return chosen


def _totals(sums: Sums, ranks: int) -> dict[Origin, dict[int, float]]:
    found = defaultdict[Origin, dict[int, float]](dict)
    for (origin, context), value in sums.values.items():
        found[origin][context] = value * (ranks if sums.column.statistic == "avg" else 1)
    return found
