"""Passes over a profile's values, a few tracks at a time, in one process or shared among several."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from whystall.analysis.rollup import Rollup
from whystall.analysis.statistics import Accumulators
from whystall.profile import ROOT, Entries, Profile
from whystall.profile.arrays import Floats, Ints, sum_by

_Part = TypeVar("_Part")

CELLS_IN_A_BLOCK = 1 << 20
"""Contexts times tracks. It bounds memory, and no result depends on it."""


class Team(Protocol):
    """The processes that share a scan. The names are MPI's."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allgather(self, part: _Part, /) -> list[_Part]: ...


class Alone:
    rank, size = 0, 1

    def allgather(self, part: _Part, /) -> list[_Part]:
        return [part]


class Workers(NamedTuple):
    team: Team = Alone()
    progress: Callable[[int, int], None] | None = None
    """Told how many of a pass's tracks are done, and how many it has."""


class Costs(NamedTuple):
    """For each context, summed over tracks or with a column for each."""

    exclusive: Floats
    inclusive: Floats


class Scanner:
    def __init__(self, profile: Profile, tracks: Ints, workers: Workers | None = None) -> None:
        self.profile, self.tracks = profile, tracks
        self._workers = workers or Workers()
        self._costs: dict[str, Costs] = {}

    @cached_property
    def rollup(self) -> Rollup:
        return Rollup(self.profile.contexts)

    def measured(self, metric: str) -> Ints:
        """The tracks on which an absent value is 0."""
        masks = [self.profile.metrics[part].measured[self.tracks] for part in self.profile.parts_of(metric)]
        return self.tracks[np.any(masks, axis=0)]

    def costs(self, metric: str) -> Costs:
        if metric not in self._costs:
            size = len(self.profile.contexts)
            own = np.zeros(size)
            for tracks in self._blocks(metric, size):
                for entries in self._entries(metric, tracks):
                    np.add.at(own, entries.context, entries.value)
            own = np.sum(self._workers.team.allgather(own), axis=0)
            self._costs[metric] = Costs(own, self.rollup(own))
        return self._costs[metric]

    def accumulate(self, metric: str, rows: Callable[[Costs], Floats], cells: int) -> Accumulators:
        """Of the values that `rows` picks from each track's costs, for which it needs that many cells."""
        size = len(self.profile.contexts)
        found = Accumulators.of(rows(Costs(np.zeros((size, 0)), np.zeros((size, 0)))))
        for costs in self._costs_of_each(metric, cells):
            found = found.combine(Accumulators.of(rows(costs)))
        return reduce(Accumulators.combine, self._workers.team.allgather(found))

    def each_track(self, metric: str, rows: Callable[[Costs], Floats], cells: int) -> Floats:
        """Like `accumulate`, but the values themselves, with a column for each measured track."""
        ours = [rows(costs) for costs in self._costs_of_each(metric, cells)]
        return np.hstack([block for part in self._workers.team.allgather(ours) for block in part])

    def by_track(self, metric: str, weights: Sequence[Floats]) -> Floats:
        """For each weighting of the contexts, the weighted sum on each of our tracks."""
        sums = np.zeros((len(weights), len(self.tracks)))
        for tracks in self._blocks(metric, len(self.profile.contexts)):
            for track, context, value in self._entries(metric, tracks):
                for row, weight in zip(sums, weights, strict=True):
                    np.add.at(row, np.searchsorted(self.tracks, track), value * weight[context])
        return np.asarray(np.sum(self._workers.team.allgather(sums), axis=0))

    def _costs_of_each(self, metric: str, cells: int) -> Iterator[Costs]:
        size = len(self.profile.contexts)
        for tracks in self._blocks(metric, max(size, cells)):
            own = np.zeros(size * len(tracks))
            for track, context, value in self._entries(metric, tracks):
                own += sum_by(context * len(tracks) + np.searchsorted(tracks, track), value, len(own))
            table = own.reshape(size, len(tracks))
            yield Costs(table, self.rollup(table))

    def _blocks(self, metric: str, cells_for_each_track: int) -> Iterator[Ints]:
        team, progress = self._workers
        ours = np.array_split(self.measured(metric), team.size)[team.rank]
        step = max(CELLS_IN_A_BLOCK // cells_for_each_track, 1)
        for start in range(0, len(ours), step):
            yield ours[start : start + step]
            if progress:
                progress(min(start + step, len(ours)), len(ours))

    def _entries(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        homes = self.profile.tracks.homes
        for part in self.profile.parts_of(metric):
            for track, context, value in self.profile.values.blocks(part, tracks):
                yield Entries(
                    track,
                    context if homes is None else np.where(context == ROOT, homes[track], context),
                    value,
                )
