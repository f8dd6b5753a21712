"""From stored tables to exclusive values, a block of locations at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from whystall.profile import Entries
from whystall.profile.arrays import LARGEST_COUNT, Floats, Ints, sum_by
from whystall.readers.cube.calls import NONE, Calls
from whystall.readers.cube.tables import Table
from whystall.readers.exclusive import DOUBLE_PRECISION

_CELLS_IN_A_BLOCK = 1 << 19
_HARMLESS = 1e-9
"""Cube's tools subtract metrics, and leave about this part of a location's largest value below 0."""


class Survey(NamedTuple):
    totals: Floats
    """Of each location."""
    impossible: int
    """How many values wrapped around, or are negative or no numbers."""
    too_small: int
    """How many other inclusive values are less than the sum of their callees'."""


class Recorded:
    """One metric. No exclusive value is negative."""

    def __init__(self, table: Table, calls: Calls, is_inclusive: bool, scale: float) -> None:
        nodes = calls.inclusive_order[table.positions] if is_inclusive else table.positions
        self._values, self._scale, self._order = table.values, scale, np.argsort(nodes)
        self.context = calls.context[nodes[self._order]]
        """Of each row of `exclusive`."""
        self.width = max(_CELLS_IN_A_BLOCK // max(len(nodes), 1), 1)
        """How many locations make a block."""
        self._callers = calls.callers_among(nodes[self._order]) if is_inclusive else np.full(len(nodes), NONE)
        self._callees = np.flatnonzero(self._callers != NONE)

    def exclusive(self, columns: Ints) -> Floats:
        return self._block(columns)[0]

    def survey(self) -> Survey:
        count = self._values.shape[1]
        totals, impossible, too_small = np.zeros(count), 0, 0
        for start in range(0, count if len(self.context) else 0, self.width):
            columns = np.arange(start, min(start + self.width, count))
            own, wrong, small = self._block(columns)
            totals[columns], impossible, too_small = own.sum(axis=0), impossible + wrong, too_small + small
        return Survey(totals, impossible, too_small)

    def _block(self, columns: Ints) -> tuple[Floats, int, int]:
        # Only a signalling NaN is invalid.
        with np.errstate(invalid="ignore"):
            stored = self._values[np.ix_(self._order, columns)].astype(np.float64)
        is_wrong = ~(np.abs(stored) < LARGEST_COUNT)
        stored[is_wrong] = 0
        harmless = -_HARMLESS * stored.max(axis=0, initial=0)
        is_wrong |= stored < harmless
        own, too_small = np.maximum(stored, 0, out=stored), 0
        if len(self._callees):
            cells = self._callers[self._callees, None] * len(columns) + np.arange(len(columns))
            called = sum_by(cells.ravel(), stored[self._callees].ravel(), stored.size)
            own = stored - called.reshape(stored.shape)
            own[np.abs(own) <= DOUBLE_PRECISION * stored] = 0
            too_small = int(np.count_nonzero((own < harmless) & ~is_wrong))
            self._settle(own)
        own[self.context == NONE] = 0
        return own * self._scale, int(np.count_nonzero(is_wrong)), too_small

    def _settle(self, own: Floats) -> None:
        """Raises a call to the sum of its callees, at its caller's cost, so that the total holds."""
        lacks, callers = (own.min(axis=1) < 0).tolist(), self._callers.tolist()
        for row in reversed(range(len(own))):
            if lacks[row]:
                debt = np.minimum(own[row], 0)
                own[row] -= debt
                if callers[row] != NONE:
                    own[callers[row]] += debt
                    lacks[callers[row]] = True


class TableValues:
    def __init__(self, metrics: Mapping[str, Recorded], columns: Sequence[Sequence[int]]) -> None:
        self._metrics, self._columns = metrics, columns

    def blocks(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        recorded = self._metrics[metric]
        for start in range(0, len(tracks), recorded.width):
            ours = tracks[start : start + recorded.width].tolist()
            track, column = np.array([(t, column) for t in ours for column in self._columns[t]]).T
            own = recorded.exclusive(column).T
            position, row = np.nonzero(own)
            yield Entries(track[position], recorded.context[row], own[position, row])
