"""Machine code: what its instructions are, and which of them wait for which."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol


class Wait(NamedTuple):
    """The time that an instruction spends in a cause is time spent waiting for one of the producers."""

    waiter: int
    cause: str
    producers: Sequence[int]
    weights: Sequence[float] = ()
    """For each producer, where it is known how long each was waited for."""


class Inspection(NamedTuple):
    """All instructions are contexts."""

    text: Mapping[int, str] = {}
    """For every instruction that could be decoded, and only those."""
    waits: Sequence[Wait] = ()
    problems: Sequence[str] = ()
    """Why some could not be."""


class Code(Protocol):
    def inspect(self, contexts: Collection[int]) -> Inspection:
        """Decodes the functions that hold these instructions, and finds their waits. Slow: ask once."""
