"""Keeps the values that one pass has read for the next, which may be over only some of the tracks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whystall.profile import Entries, Values
from whystall.profile.arrays import Ints

_NOT_CACHED = -1
# NumPy asks the system for huge pages for arrays of 4 MiB or more.
_ENTRIES_ON_A_SHELF, _MIN_ENTRIES_FOR_A_SHELF = 1 << 21, 1 << 18


class _Block(NamedTuple):
    track_count: int
    parts: list[Entries]


class _Shelf:
    """Copies entries into large arrays. In many small ones, their page faults cost a fifth of a pass."""

    def __init__(self) -> None:
        self._free_contexts, self._free_values = np.empty(0, np.int64), np.empty(0)
        self._total = 0

    def put(self, entries: Entries) -> Entries:
        count = len(entries.value)
        self._total += count
        if self._total < _MIN_ENTRIES_FOR_A_SHELF or count > _ENTRIES_ON_A_SHELF // 4:
            return entries
        if count > len(self._free_values):
            self._free_contexts, self._free_values = (
                np.empty(_ENTRIES_ON_A_SHELF, np.int64),
                np.empty(_ENTRIES_ON_A_SHELF),
            )
        contexts, self._free_contexts = self._free_contexts[:count], self._free_contexts[count:]
        values, self._free_values = self._free_values[:count], self._free_values[count:]
        contexts[:], values[:] = entries.context, entries.value
        return Entries(entries.track, contexts, values)


class CachedValues:
    """Holds at most `room` entries. The first ones stay, since every pass starts at the first track."""

    def __init__(self, values: Values, track_count: int, room: int) -> None:
        self._values, self._room = values, room
        self._shelf = _Shelf()
        self._blocks: list[_Block] = []
        self._block_of_track = defaultdict[str, Ints](lambda: np.full(track_count, _NOT_CACHED))

    def blocks(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        numbers = self._block_of_track[metric][tracks]
        for run in np.split(tracks, np.flatnonzero(np.diff(numbers)) + 1) if len(tracks) else ():
            if (number := self._block_of_track[metric][run[0]]) == _NOT_CACHED:
                yield from self._read(metric, run)
            elif len(run) == (block := self._blocks[number]).track_count:
                yield from block.parts
            else:
                yield from (part.select(np.isin(part.track, run)) for part in block.parts)

    def _read(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        """Keep the tracks' entries if there is room for all of them. After that, no more are kept."""
        kept, count = [], 0
        for entries in self._values.blocks(metric, tracks):
            count += len(entries.value)
            if count <= self._room:
                kept.append(entries := self._shelf.put(entries))
            yield entries
        if count <= self._room:
            self._block_of_track[metric][tracks] = len(self._blocks)
            self._blocks.append(_Block(len(tracks), kept))
        self._room -= count
