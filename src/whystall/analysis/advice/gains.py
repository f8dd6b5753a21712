"""What a fix can gain. docs/advice.md gives the reasoning.

Each resource needs its utilization times today's time. A fix lowers some of those needs, and the
kernel can never be faster than the largest that remains.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from whystall.formulas import Lookup
from whystall.hardware.cause_model import CauseModel
from whystall.hardware.rule import Case
from whystall.profile.arrays import Floats

# Well-tuned kernels reach about this much of a resource's peak.
_REACHABLE = 0.9
# Below this a kernel is bound by latency, and its time no longer follows its busiest resource.
_BOUND_BY_THROUGHPUT = 0.6


class Gains(NamedTuple):
    """For each track, as parts of its time."""

    expected: Floats
    at_most: Floats


def estimate(case: Case, model: CauseModel, lookup: Lookup) -> Gains:
    before = {name: ceiling.utilization.evaluate(lookup) for name, ceiling in model.ceilings.items()}
    floors = [
        ceiling.needs.evaluate(lookup) for name, ceiling in model.ceilings.items() if name not in case.leaves
    ]
    floors += [formula.evaluate(lookup) for formula in case.leaves_at_least.values()]
    # A load that is not known bounds nothing, but with none known there is no bound.
    any_known = ~np.isnan(_largest(before.values(), np.fmax))
    at_most = np.where(any_known, 1 - np.nan_to_num(_largest([np.zeros(1), *floors], np.fmax)), np.nan)

    after = before | {name: np.fmin(before[name], f.evaluate(lookup)) for name, f in case.leaves.items()}
    busiest, remains = _largest(before.values(), np.maximum), _largest(after.values(), np.maximum)
    by_less_work = (busiest - remains) / np.maximum(busiest, _BOUND_BY_THROUGHPUT)
    hidden = np.nan_to_num(case.hides.evaluate(lookup)) if case.hides else 0
    by_less_waiting = np.minimum(hidden, 1 - remains / _REACHABLE)
    expected = np.maximum(by_less_work, by_less_waiting) * (case.savable or model.savable).evaluate(lookup)
    return Gains(np.clip(expected, 0, at_most), at_most)


def _largest(values: Iterable[Floats], maximum: np.ufunc) -> Floats:
    return np.asarray(maximum.reduce(np.broadcast_arrays(*values)))
