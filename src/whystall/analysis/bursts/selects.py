"""Tells whether a select could take the place of a branch, and how much work that would add.

A select runs both sides of a branch and keeps one result. So the sides must be short, and meet again:

    if (a[i] < limit) sum += a[i];      the sides meet at the loop's increment
    while (slots[h] != key) h++;        one side goes on with the search, and the other starts the next
    if (slots[h] != key) probe(h);      one side holds a search of its own

Only the first can be a select.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.traces import Trace, Traces
from whystall.analysis.bursts.walks import Walk
from whystall.symbols.instructions import Operation

# Sides that have not met after so many steps are too long to run both.
_MAX_STEPS_OF_A_SIDE = 64
# What happens on a smaller part of the paths is an exception, such as the end of the whole loop.
_MIN_SHARE_OF_PATHS = 0.1
_MIN_SHARE_OF_RESTARTS = 0.8
_MAX_TRACES, _MAX_GAP_IN_ORDER = 8, 128

_Variable: TypeAlias = int | tuple[int]
"""This is a register, or an address in a tuple."""


class _Path(NamedTuple):
    """The steps after one visit to a branch, up to and including the next, as far as the burst has them."""

    trace: Trace
    positions: range
    comes_back: bool

    @property
    def sites(self) -> list[int]:
        return self.trace.sites[self.positions.start : self.positions.stop][:_MAX_STEPS_OF_A_SIDE]


def added_instructions(
    traces: Traces, region: Region, walks: Mapping[int, Walk], branch: int
) -> float | None:
    """Give the instructions that a select adds for each visit to a branch, or None if there can be none."""
    paths = list(_paths(region, branch))
    if not paths:
        return 0
    if (join := _join(paths)) is None or _ends_a_loop(traces, paths):
        return None
    sides = [(path, path.sites[: path.sites.index(join)]) for path in paths if join in path.sites]
    searches = sum(
        len(set(sites)) < len(sites) or _probes(traces, walks, path, len(sites)) for path, sites in sides
    )
    if searches >= _MIN_SHARE_OF_PATHS * len(sides):
        return None
    shares = (count / len(sides) for count in Counter(site for _, own in sides for site in set(own)).values())
    return sum(1 - share for share in shares if share >= _MIN_SHARE_OF_PATHS)


def _paths(region: Region, branch: int) -> Iterator[_Path]:
    for trace in region.traces[:_MAX_TRACES]:
        visits = [position for position, site in enumerate(trace.sites) if site == branch]
        yield from (_Path(trace, range(one + 1, two + 1), comes_back=True) for one, two in pairwise(visits))
        if visits and len(trace) - visits[-1] > _MAX_STEPS_OF_A_SIDE:
            yield _Path(trace, range(visits[-1] + 1, len(trace)), comes_back=False)


def _join(paths: Sequence[_Path]) -> int | None:
    """Find the first site that nearly all paths of each side pass."""
    by_side = defaultdict[int, list[_Path]](list)
    for path in paths:
        by_side[path.sites[0]].append(path)
    common = set.intersection(*map(_usual_sites, by_side.values()))
    return next((site for path in paths for site in path.sites if site in common), None)


def _usual_sites(paths: Sequence[_Path]) -> set[int]:
    counts = Counter(site for path in paths for site in set(path.sites))
    return {site for site, count in counts.items() if count >= (1 - 2 * _MIN_SHARE_OF_PATHS) * len(paths)}


def _probes(traces: Traces, walks: Mapping[int, Walk], path: _Path, length: int) -> bool:
    """Tell whether a side branches on a scattered load of its own. A select would make it in every turn."""
    sources, probed = traces.sources(path.trace), set[int]()
    for position in path.positions[:length]:
        site = path.trace.sites[position]
        instruction = traces.instructions[site]
        is_scattered = site in walks and instruction.accesses[0].reads and _jumps_about(walks[site])
        if is_scattered or not probed.isdisjoint(sources[position].operands):
            if instruction.operation is Operation.BRANCH:
                return True
            probed.add(position)
    return False


def _jumps_about(walk: Walk) -> bool:
    """An array that only one side reads is gone through in order too, though with gaps of any length."""
    far = sum(count for step, count in walk.steps.items() if abs(step) > _MAX_GAP_IN_ORDER)
    return walk.stride is None and far > walk.steps.total() / 2


def _ends_a_loop(traces: Traces, paths: Sequence[_Path]) -> bool:
    """One side advances a variable that the branch depends on, and the other gives it a fresh value."""
    counts, advanced, restarted = (
        Counter[int](),
        Counter[tuple[int, _Variable]](),
        Counter[tuple[int, _Variable]](),
    )
    for path in paths:
        if path.comes_back:
            side, (needed, written) = path.sites[0], _slice(traces, path)
            counts[side] += 1
            advanced.update((side, variable) for variable in written & needed)
            restarted.update((side, variable) for variable in written - needed)
    return any(
        restarted[other, variable] >= _MIN_SHARE_OF_RESTARTS * counts[other]
        for (side, variable), count in advanced.items()
        if count >= _MIN_SHARE_OF_PATHS * counts[side]
        for other in counts.keys() - {side}
    )


def _slice(traces: Traces, path: _Path) -> tuple[set[_Variable], set[_Variable]]:
    """Give the variables from before a path that its last step needs, and those written on the way to it."""
    trace, needed, written = path.trace, set[_Variable](), set[_Variable]()
    for position in reversed(path.positions):
        instruction = traces.instructions[trace.sites[position]]
        accesses = list(zip(instruction.accesses, trace.addresses[position], strict=True))
        results = needed & {*instruction.writes, *((at,) for access, at in accesses if access.writes)}
        if results or position == path.positions[-1]:
            written |= results
            needed -= results
            needed |= {*instruction.reads, *instruction.address_registers}
            needed |= {(at,) for access, at in accesses if access.reads}
    return needed, written
