"""Stretches of a run that have one bottleneck."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from whystall.analysis.results import Breakdown

# Two causes that are nearly level swap places by chance.
_LEAST_LEAD = 0.05
# A stretch with less of the run's slots and time than this is a blip.
_LEAST_PART = 0.05


def find_phases(intervals: Mapping[int, Breakdown]) -> list[list[int]]:
    """The positions of each one's intervals. Empty if the bottleneck never changes."""
    leaders, current = {}, list[str]()
    for position, interval in intervals.items():
        leaders[position] = current = _leaders(interval, current)
    stretches = [list(group) for _, group in groupby(leaders, leaders.__getitem__)]
    seconds = sum(interval.seconds or 0 for interval in intervals.values())

    def is_phase(stretch: Sequence[int]) -> bool:
        weight = sum(intervals[position].weight or 0 for position in stretch)
        length = sum(intervals[position].seconds or 0 for position in stretch)
        return weight >= _LEAST_PART and length >= _LEAST_PART * seconds

    phases: list[tuple[list[str], list[int]]] = []
    blips: list[int] = []
    for stretch in stretches:
        if not is_phase(stretch):
            (phases[-1][1] if phases else blips).extend(stretch)
        elif phases and phases[-1][0] == leaders[stretch[0]]:
            phases[-1][1].extend(stretch)
        else:
            phases.append((leaders[stretch[0]], stretch if phases else blips + stretch))
    return [positions for _, positions in phases] if len(phases) > 1 else []


def _leaders(interval: Breakdown, before: list[str]) -> list[str]:
    """On each level, the cause that led before stays unless another is clearly ahead."""
    shares = {name: share or 0 for name, share in interval.shares.items()}
    kept = [
        old if shares[new] - shares[old] < _LEAST_LEAD else new
        for old, new in zip(before, interval.bottleneck, strict=False)
    ]
    return kept + (interval.bottleneck[len(kept) :] or before[len(kept) :])
