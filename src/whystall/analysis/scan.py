"""Passes over a profile's values a block of tracks at a time, in one process or shared among several.

A large database is never whole in memory. Each pass keeps only sums: for each context, for each track,
or as accumulators of statistics.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from whystall.analysis.cached_values import CachedValues
from whystall.analysis.statistics import Accumulators
from whystall.profile import ROOT, Contexts, Entries, Profile
from whystall.profile.arrays import Floats, Ints, Mask, stable_order
from whystall.profile.values import MemoryValues

CELLS_IN_A_BLOCK = 1 << 20
"""A block has at most this many contexts times tracks. It bounds memory, and no result depends on it."""

# Values are cached for the next pass, up to about 100 MB. Reading a track takes time however few its values
# are, so very many tracks get room for a few each.
_CACHED_ENTRIES, _CACHED_ENTRIES_PER_TRACK = 1 << 22, 64

_Part = TypeVar("_Part")


class Team(Protocol):
    """The processes that share a scan. An MPI communicator is one."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allgather(self, part: _Part, /) -> list[_Part]: ...


class Alone:
    """The team of a process that scans by itself."""

    rank, size = 0, 1

    def allgather(self, part: _Part, /) -> list[_Part]:
        return [part]


class Workers(NamedTuple):
    team: Team = Alone()
    progress: Callable[[int, int], None] | None = None
    """This is called with how many tracks of a pass are done, and how many the pass has."""


class Costs(NamedTuple):
    """A metric's values with a row for each context, either summed or with a column for each track."""

    exclusive: Floats
    inclusive: Floats


class Extremes(NamedTuple):
    """The least and the most that any track has in each row."""

    min: Floats
    max: Floats
    top: Ints
    """This is the first track that has the most, as a position among those that measured the metric."""
    values: Floats
    """The rows that were asked for have every track's value here."""

    def combine(self, later: "Extremes") -> "Extremes":
        top = np.where(later.max > self.max, later.top, self.top)
        return Extremes(np.minimum(self.min, later.min), np.maximum(self.max, later.max), top, self.values)


class Scanner:
    """Reads the values of some tracks, which are given in rising order.

    Another scanner that is given this one's `profile` shares what it has cached.
    """

    def __init__(self, profile: Profile, tracks: Ints, workers: Workers | None = None) -> None:
        self.workers = workers or Workers()
        if not isinstance(profile.values, MemoryValues | CachedValues):
            room = max(_CACHED_ENTRIES, _CACHED_ENTRIES_PER_TRACK * len(tracks)) // self.workers.team.size
            profile = replace(profile, values=CachedValues(profile.values, len(profile.tracks), room))
        self.profile, self.tracks = profile, tracks
        self._costs: dict[str, Costs] = {}
        self._track_totals: dict[str, Floats] = {}

    @cached_property
    def labels(self) -> list[Mapping[str, str]]:
        return [self.profile.tracks.labels[track] for track in self.tracks.tolist()]

    def measured(self, metric: str) -> Ints:
        """Return the tracks that measured a metric. Only on those does an absent value mean 0."""
        masks = [self.profile.metrics[part].measured[self.tracks] for part in self.profile.parts_of(metric)]
        return self.tracks[np.any(masks, axis=0)]

    def total(self, metric: str) -> float:
        return float(self.costs(metric).inclusive[ROOT])

    def costs(self, metric: str) -> Costs:
        """Sum a metric over the tracks."""
        if metric not in self._costs:
            exclusive = np.zeros(len(self.profile.contexts))
            for entries in self._all_entries(metric):
                np.add.at(exclusive, entries.context, entries.value)
            exclusive = self._sum_over_team(exclusive)
            self._costs[metric] = Costs(exclusive, self._rollup.inclusive(exclusive))
        return self._costs[metric]

    def unplaced_callees(self, metric: str) -> Floats:
        """Sum `Profile.unplaced_callees` over the tracks, for each context."""
        sums = np.zeros(len(self.profile.contexts))
        if (entries := self.profile.unplaced_callees.get(metric)) is not None:
            _, context, value = entries.select(np.isin(entries.track, self.tracks))
            np.add.at(sums, context, value)
        return sums

    def function_costs(self, metric: str) -> Costs:
        """Give costs by which to lay out functions, so that one with only unplaced callees gets a row."""
        costs = self.costs(metric)
        if metric not in self.profile.unplaced_callees:
            return costs
        return costs._replace(inclusive=costs.inclusive + np.nan_to_num(self.unplaced_callees(metric), nan=1))

    def track_totals(self, metric: str) -> Floats:
        """Sum a metric over the contexts. After `accumulate` this needs no pass of its own."""
        if metric not in self._track_totals:
            everywhere = np.ones(len(self.profile.contexts), dtype=bool)
            (self._track_totals[metric],) = self.by_track(metric, [everywhere])
        return self._track_totals[metric]

    def by_track(self, metric: str, weights: Sequence[Floats | Mask]) -> Floats:
        """For each weighting of the contexts, return a row with each track's weighted sum."""
        sums = np.zeros((len(weights), len(self.tracks)))
        for track, context, value in self._all_entries(metric):
            column = _positions(self.tracks, track)
            for row, weight in zip(sums, weights, strict=True):
                np.add.at(row, column, value * weight[context])
        return self._sum_over_team(sums)

    def by_row_and_track(self, metric: str, row_of_context: Ints, row_count: int) -> Floats:
        """Sum the contexts' exclusive values into rows, with a column for each track."""
        sums = np.zeros(row_count * len(self.tracks))
        for track, context, value in self._all_entries(metric):
            cell = row_of_context[context] * len(self.tracks) + _positions(self.tracks, track)
            np.add.at(sums, cell, value)
        return self._sum_over_team(sums).reshape(row_count, len(self.tracks))

    def accumulate(self, metric: str, rows: Callable[[Costs], Floats], cells: int) -> Accumulators:
        """Take statistics across the measured tracks, of the values that `rows` makes of their costs.

        `cells` is how many numbers `rows` holds at once for each track.
        """
        no_tracks = np.zeros((len(self.profile.contexts), 0))
        accumulators = Accumulators.of(rows(Costs(no_tracks, no_tracks)))
        totals = np.zeros(len(self.tracks))
        for tracks, costs in self._costs_by_track(metric, cells):
            accumulators = accumulators.combine(Accumulators.of(rows(costs)))
            totals[np.searchsorted(self.tracks, tracks)] = costs.inclusive[ROOT]
        self._track_totals[metric] = self._sum_over_team(totals)
        return reduce(Accumulators.combine, self.workers.team.allgather(accumulators))

    def extremes(self, metric: str, rows: Callable[[Costs], Floats], cells: int, whole: Ints) -> Extremes:
        """Find the extremes of the values that `accumulate` takes statistics of. Keep the `whole` rows."""
        measured, parts = self.measured(metric), []
        found: Extremes | None = None
        for tracks, costs in self._costs_by_track(metric, cells):
            values = rows(costs)
            top = np.searchsorted(measured, tracks)[values.argmax(axis=1)]
            block = Extremes(values.min(axis=1), values.max(axis=1), top, np.zeros(0))
            found = found.combine(block) if found else block
            parts.append(values[whole])
        gathered = self.workers.team.allgather((found, parts))
        combined = reduce(Extremes.combine, [each for each, _ in gathered if each])
        return combined._replace(values=np.hstack([part for _, each in gathered for part in each]))

    @cached_property
    def _rollup(self) -> "_Rollup":
        return _Rollup(self.profile.contexts)

    def _sum_over_team(self, values: Floats) -> Floats:
        return np.asarray(np.sum(self.workers.team.allgather(values), axis=0))

    def _costs_by_track(self, metric: str, cells: int) -> Iterator[tuple[Ints, Costs]]:
        """Yield a few tracks at a time, and their costs with a column for each, which the next overwrite."""
        size, buffer = len(self.profile.contexts), np.zeros(0)
        for tracks in self._blocks(metric):
            # Fresh pages for each block would cost as much as filling them.
            if len(buffer) < 2 * size * len(tracks):
                buffer = np.empty(2 * size * len(tracks))
            by_track, by_context = buffer[: 2 * size * len(tracks)].reshape(2, -1)
            # A track's values arrive together, so they are written to one stretch of memory.
            by_track.fill(0)
            for track, context, value in self._entries(metric, tracks):
                np.add.at(by_track, context + size * _positions(tracks, track), value)
            exclusive, inclusive = by_track.reshape(-1, size).T, by_context.reshape(size, -1)
            self._rollup.inclusive(exclusive, out=inclusive)
            for columns in _slices(len(tracks), cells):
                yield tracks[columns], Costs(exclusive[:, columns], inclusive[:, columns])

    def _all_entries(self, metric: str) -> Iterator[Entries]:
        for tracks in self._blocks(metric):
            yield from self._entries(metric, tracks)

    def _blocks(self, metric: str) -> Iterator[Ints]:
        """Yield this process's share of the tracks, in the same blocks on every pass."""
        team, progress = self.workers
        share = np.array_split(self.measured(metric), team.size)[team.rank]
        for block in _slices(len(share), len(self.profile.contexts)):
            yield share[block]
            if progress:
                progress(min(block.stop, len(share)), len(share))

    def _entries(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        for part in self.profile.parts_of(metric):
            yield from map(self.profile.tracks.placed, self.profile.values.blocks(part, tracks))


class _Level(NamedTuple):
    """The contexts of one depth. Only children are apart, since `reduceat` is slow for runs of one."""

    only_children: Ints
    their_parents: Ints
    siblings: Ints
    parents: Ints
    first_siblings: Ints
    """Each parent's children start at this position in `siblings`."""


class _Rollup:
    """Adds children to their parents, a level of the tree at a time.

    Differences of a running sum would be shorter, but they lose a small subtree in a large total.
    """

    def __init__(self, contexts: Contexts) -> None:
        by_depth, parent = stable_order(contexts.depth), contexts.parent
        has_one_child = np.bincount(parent[1:], minlength=len(contexts)) == 1
        self._levels: list[_Level] = []
        for start, end in pairwise(np.cumsum(np.bincount(contexts.depth)).tolist()):
            children = by_depth[start:end]
            is_only = has_one_child[parent[children]]
            only, siblings = children[is_only], children[~is_only]
            # A first child comes right after its parent.
            firsts = np.flatnonzero(parent[siblings] == siblings - 1)
            self._levels.append(_Level(only, only - 1, siblings, siblings[firsts] - 1, firsts))

    def inclusive(self, exclusive: Floats, out: Floats | None = None) -> Floats:
        values = np.empty(exclusive.shape) if out is None else out
        values[:] = exclusive
        for level in reversed(self._levels):
            values[level.their_parents] += values[level.only_children]
            values[level.parents] += np.add.reduceat(values[level.siblings], level.first_siblings)
        return values


def _positions(tracks: Ints, wanted: Ints) -> Ints:
    """Find where tracks lie among those in rising order. Those without gaps need no search."""
    has_gaps = tracks[-1] - tracks[0] != len(tracks) - 1
    return np.searchsorted(tracks, wanted) if has_gaps else wanted - tracks[0]


def _slices(track_count: int, cells_per_track: int) -> list[slice]:
    step = max(CELLS_IN_A_BLOCK // max(cells_per_track, 1), 1)
    return [slice(start, start + step) for start in range(0, track_count, step)]
