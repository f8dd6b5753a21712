"""How near predictions come to the measurements."""

from collections.abc import Sequence
from itertools import permutations
from statistics import median
from typing import NamedTuple

from benchmarks.validation.cases import Case

CLEAR_CHANGE = 1.1


class Outcome(NamedTuple):
    case: Case
    microseconds: float
    roofline_microseconds: float
    reason: str | None
    counts: dict[str, int | None]

    @property
    def error(self) -> float:
        return self.microseconds / self.case.microseconds - 1

    @property
    def roofline_error(self) -> float:
        return self.roofline_microseconds / self.case.microseconds - 1


def is_clearly_slower(slow: Case, fast: Case) -> bool:
    are_variants = slow.group is not None and (slow.group, slow.gpu) == (fast.group, fast.gpu)
    return are_variants and slow.microseconds > CLEAR_CHANGE * fast.microseconds


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    """The cells of a set's row: cases, the two median errors, reasons right, and pairs in order."""
    pairs = [(a, b) for a, b in permutations(outcomes, 2) if is_clearly_slower(a.case, b.case)]
    return [
        str(len(outcomes)),
        f"{median(abs(outcome.error) for outcome in outcomes):.1%}",
        f"{median(abs(outcome.roofline_error) for outcome in outcomes):.1%}",
        _part([outcome.reason == outcome.case.reason for outcome in outcomes]),
        _part([slow.microseconds > fast.microseconds for slow, fast in pairs]),
    ]


def _part(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.0%})" if hits else "-"
