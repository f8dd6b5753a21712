"""The metrics of Score-P's top-down plugin."""

from collections.abc import Mapping

SLOTS_METRIC = "topdown-slots"
BOTTLENECKS = {"topdown-l1-bottleneck": range(1, 4), "topdown-l2-bottleneck": range(6, 12)}
"""With the categories among which each chooses."""
FRACTIONS = (
    "topdown-l1-retiring",
    "topdown-l1-bad-speculation",
    "topdown-l1-frontend-bound",
    "topdown-l1-backend-bound",
    "topdown-l2-light-ops",
    "topdown-l2-heavy-ops",
    "topdown-l2-branch-misprediction",
    "topdown-l2-machine-clear",
    "topdown-l2-fetch-latency",
    "topdown-l2-fetch-bandwidth",
    "topdown-l2-core-bound",
    "topdown-l2-memory-bound",
)
"""By category."""
_LEVEL_1 = 4
# Shares that differ by less are a tie.
_DIGITS = 7


def readings(slots: int | None, shares: Mapping[int, float]) -> dict[str, float]:
    """By metric, from the shares by category. What is not known is absent."""
    found: dict[str, float] = {} if slots is None else {SLOTS_METRIC: slots}
    for metric, categories in BOTTLENECKS.items():
        known = [category for category in categories if category in shares]
        largest = max(known, key=lambda category: round(shares[category], _DIGITS), default=None)
        unknown = (_at_most(category, shares) for category in categories if category not in shares)
        if largest is not None and shares[largest] > max(unknown, default=-1):
            found[metric] = largest
    return found | {FRACTIONS[category]: shares[category] for category in sorted(shares)}


def _at_most(category: int, shares: Mapping[int, float]) -> float:
    """For a category that is not known: its parent's share, or what level 1 leaves over."""
    left_over = 1 - sum(shares.get(parent, 0) for parent in range(_LEVEL_1))
    return shares.get((category - _LEVEL_1) // 2, left_over) if category >= _LEVEL_1 else left_over
