"""Times a trace on a simple out-of-order core.

Instructions enter in order, so many a cycle, while the window has room and the scheduler is not full of those
that wait. Each starts when its operands and its unit are ready, and they retire in order.
Take `sum += a[i]`, with an addition of 3 cycles:

    step              enters  starts  done
    addsd (a), sum    0       4       7     its load takes 4 cycles
    add   $8, a       0.25    0.25    1.25
    jne               0.5     1.25    2.25
    addsd (a), sum    0.75    7       10    it waits for the sum, so a turn takes 3 cycles and not 0.75

The core has no caches or predictor of its own, since a burst is too short to warm them. Other models say how
often each instruction suffers an `Event`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from heapq import heappush, heappushpop
from itertools import pairwise
from typing import NamedTuple

from whystall.analysis.bursts.traces import Sources, Trace, Traces
from whystall.hardware.core import Core, Cost
from whystall.symbols.instructions import Operation

# These parts of the core's width can be loads and stores.
_LOADS_PER_WIDTH, _STORES_PER_WIDTH = 0.45, 0.25
# The first steps find the core empty, so they are not counted.
_WARM_UP = 0.1
_NO_STEP = -1
_UNITS = {
    Operation.JUMP: Operation.BRANCH,
    Operation.CALL: Operation.BRANCH,
    Operation.RETURN: Operation.BRANCH,
}


class Cause(StrEnum):
    """The leaves of the modelled tree."""

    RETIRING = "retiring"
    MISPREDICTS = "branch_mispredicts"
    FETCH = "fetch_latency"
    CORE = "core_bound"
    MEMORY = "memory_bound"


class Event(NamedTuple):
    """Something that happens in a part of one instruction's executions, such as a miss."""

    site: int
    rate: float
    latency: float = 0
    """Its load takes so much longer."""
    occupancy: float = 0
    """It keeps the `resource` busy for so long."""
    resource: str = "misses"
    bubble: float = 0
    """The next instruction enters so much later."""
    flushes: bool = False
    """If so, the bubble starts only when the instruction is done."""

    @property
    def mean_cycles(self) -> float:
        return self.rate * max(self.latency, self.occupancy, self.bubble)

    def scaled(self, factor: float) -> "Event":
        """Scale its time. A flush costs something however short it is, so it is made rarer instead."""
        if self.flushes:
            return self._replace(rate=self.rate * factor)
        return self._replace(latency=self.latency * factor, occupancy=self.occupancy * factor)


class Change(NamedTuple):
    speedups: Mapping[int, float] = {}
    """Each of these sites takes so much less time, and less of its unit and of the core's width."""
    chains: Mapping[int, float] = {}
    """So many independent copies of each of these sites run side by side, which divides its latency."""
    lanes: float = 1
    """One instruction does the work of so many."""
    prefetched: Collection[int] = ()
    """The misses and page walks of these sites still take their turns, but no load waits for its own."""


NO_CHANGE = Change()


@dataclass
class Hazard:
    """One mechanism that slows a region, and what its usual fix would change."""

    rule: str
    """This rule of `hardware/rules/mechanisms` judges it. If it is empty, there is no advice to give."""
    cause: Cause
    sites: Sequence[int]
    """These suffer from it. A finding names the first."""
    figures: dict[str, float] = field(default_factory=dict)
    events: Sequence[Event] = ()
    events_after_fix: Sequence[Event] = ()
    change: Change = NO_CHANGE
    """The fix does this to the instructions."""
    has_fix: bool = True
    """Without one, the usual fix does not apply here, and only the time that it adds is known."""


class Timing(NamedTuple):
    cycles: float
    steps: int
    cycles_at: dict[int, float]
    """Each site held up retirement for so long."""
    critical_path: Counter[int]
    """Each site lies so often on the longest chain of dependent operations."""


class _Work(NamedTuple):
    """What one site's instruction asks of the core."""

    unit: str
    latency: float
    occupancy: float
    loads: tuple[int, ...]
    """These of its accesses read."""
    stores: int
    is_integer: bool
    is_atomic: bool
    is_prefetch: bool


class Pipeline:
    def __init__(self, traces: Traces, core: Core, costs: Mapping[str, Cost]) -> None:
        """`costs` are by the instructions' text. Any other costs what its operation usually does."""
        self.traces, self.core = traces, core
        self.costs = [
            (core.integer_division if each.operation is Operation.DIVIDE else None)
            or costs.get(each.text)
            or core.operations[each.operation]
            for each in traces.instructions
        ]
        self.work = [
            _Work(
                # Many cores add and multiply in separate units.
                _UNITS.get(each.operation, each.operation) + each.accumulates,
                cost.latency,
                cost.occupancy,
                tuple(number for number, access in enumerate(each.accesses) if access.reads),
                sum(access.writes for access in each.accesses),
                each.operation in (Operation.INTEGER, Operation.MULTIPLY),
                each.is_atomic,
                each.operation is Operation.PREFETCH,
            )
            for each, cost in zip(traces.instructions, self.costs, strict=True)
        ]

    def time(
        self,
        traces: Iterable[Trace],
        sites: Collection[int],
        events: Iterable[Event] = (),
        change: Change = NO_CHANGE,
    ) -> Timing:
        """Time the steps of these sites. Those around them run too, but are not counted."""
        events_at = defaultdict[int, list[Event]](list)
        for event in events:
            is_hidden = event.site in change.prefetched
            events_at[event.site].append(event._replace(latency=0) if is_hidden else event)
        # An event happens whenever its debt reaches 1. Unequal starts keep rare events from coming together.
        debts = {
            site: [(0.5 + 0.618 * (site + n)) % 1 for n in range(len(own))] for site, own in events_at.items()
        }
        cycles_at, critical_path, steps = defaultdict[int, float](float), Counter[int](), 0
        for trace in traces:
            run, warm_up = _Run(self, trace, change), int(len(trace) * _WARM_UP)
            for site, addresses, sources in zip(
                trace.sites, trace.addresses, self.traces.sources(trace), strict=True
            ):
                run.step(
                    site, addresses, sources, _due(events_at[site], debts[site]) if site in debts else ()
                )
            for site, (before, after) in zip(
                trace.sites[warm_up:], pairwise(run.retired[warm_up:]), strict=True
            ):
                if site in sites:
                    cycles_at[site] += after - before
                    steps += 1
            critical_path.update(site for at in run.critical_path() if (site := trace.sites[at]) in sites)
        return Timing(sum(cycles_at.values()), steps, cycles_at, critical_path)


def _due(events: Sequence[Event], debts: list[float]) -> list[Event]:
    happened = []
    for number, event in enumerate(events):
        debts[number] += event.rate
        if debts[number] >= 1:
            debts[number] -= 1
            happened.append(event)
    return happened


class _Run:
    """The state of the core during one trace. Most of the models' time is spent here, so it avoids calls."""

    def __init__(self, pipeline: Pipeline, trace: Trace, change: Change) -> None:
        self._sites = trace.sites
        self._work, self._core, self._change = pipeline.work, pipeline.core, change
        self._window = int(self._core.window * change.lanes)
        self._scheduler = int(self._core.scheduler * change.lanes)
        self._entry = 0.0
        self._latest_starts: list[float] = []
        """This heap has the steps that start last. If the scheduler is full, these are what fills it."""
        self.retired = [0.0]
        """After the time of the start, this has that at which each step retired."""
        self._done: list[float] = []
        self._waited_for: list[int] = []
        """Each step waited longest for the result of the step at this position, or for none."""
        self._lines_ready: dict[int, float] = {}
        self._free_at = defaultdict[str, float](float)

    def step(self, site: int, addresses: Sequence[int], sources: Sources, events: Sequence[Event]) -> None:
        work, change, done, retired = self._work[site], self._change, self._done, self.retired
        speedup = change.lanes * change.speedups[site] if site in change.speedups else change.lanes
        latency_divisor = speedup * change.chains[site] if site in change.chains else speedup
        self._entry += 1 / (self._core.width * speedup)
        if len(retired) > self._window and retired[-self._window] > self._entry:
            self._entry = retired[-self._window]
        start, source = 0.0, _NO_STEP
        for position in sources.operands:
            if done[position] > start:
                start, source = done[position], position
        if addresses:
            ready, position = self._access(work, addresses, sources, events, speedup, latency_divisor)
            if ready > start:
                start, source = ready, position
        if start > self._entry:
            self._wait_in_scheduler(start)
        free = self._reserve(work.unit, work.occupancy / speedup) if work.occupancy else self._entry
        start = free if free > start else start
        if work.is_atomic:
            start = max(start, retired[-1]) + self._core.atomic_cycles
        end = start + work.latency / latency_divisor
        for event in events:
            if event.bubble:
                self._entry = (max(self._entry, end) if event.flushes else self._entry) + event.bubble
        done.append(end)
        self._waited_for.append(source)
        retired.append(end if end > retired[-1] else retired[-1])

    def _wait_in_scheduler(self, start: float) -> None:
        if len(self._latest_starts) < self._scheduler:
            heappush(self._latest_starts, start)
        elif (freed := heappushpop(self._latest_starts, start)) > self._entry:
            self._entry = freed

    def _access(
        self,
        work: _Work,
        addresses: Sequence[int],
        sources: Sources,
        events: Sequence[Event],
        speedup: float,
        latency_divisor: float,
    ) -> tuple[float, int]:
        """Give the time at which a value is loaded or a store has room, and the step that this waits for."""
        core, done, room, delay = self._core, self._done, self._entry, 0.0
        for event in events:
            delay += event.latency
            if event.occupancy:
                room = max(room, self._reserve(event.resource, event.occupancy))
        latest, source = room, _NO_STEP
        if work.stores:
            cycles = work.stores / (core.width * _STORES_PER_WIDTH * speedup)
            latest = max(latest, self._reserve("stores", cycles))
        if not work.loads:
            return latest, source
        base = max(sources.bases, key=done.__getitem__, default=_NO_STEP)
        start = done[base] if sources.bases else 0
        cycles = len(work.loads) / (core.width * _LOADS_PER_WIDTH * speedup)
        start = max(start, room, self._reserve("loads", cycles), self.retired[-1] if work.is_atomic else 0)
        loaded = start + core.load_cycles / latency_divisor + delay
        for number in work.loads if delay or self._lines_ready else ():
            line = addresses[number] // core.line_bytes
            loaded = max(loaded, self._lines_ready.get(line, 0))
            if delay:
                self._lines_ready[line] = loaded
        for position in sources.stores:
            if (forwarded := done[position] + self._forwarding(position) / latency_divisor + delay) > loaded:
                loaded, base = forwarded, position
        return (loaded, base) if loaded > latest and not work.is_prefetch else (latest, source)

    def _forwarding(self, store: int) -> float:
        """A store does not say what it stores, but the operation that it waited for does."""
        steps = {store, self._waited_for[store]} - {_NO_STEP}
        is_integer = any(self._work[self._sites[position]].is_integer for position in steps)
        return self._core.integer_forwarding_cycles if is_integer else self._core.forwarding_cycles

    def _reserve(self, resource: str, cycles: float) -> float:
        """Give the earliest start that a resource's rate allows. A late operand holds up nobody else."""
        free = self._free_at[resource]
        start = free if free > self._entry else self._entry
        self._free_at[resource] = start + cycles
        return start

    def critical_path(self) -> Iterator[int]:
        """Yield the positions of the longest chain of dependent operations, from its end."""
        position = self._done.index(self.retired[-1])
        while position != _NO_STEP:
            yield position
            position = self._waited_for[position]
