"""Follows one location's events, and books time, visits and metrics on the context that runs."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from whystall.profile import ROOT
from whystall.readers.otf2.archive import Record
from whystall.readers.otf2.counters import Counter, CounterGroup
from whystall.readers.otf2.definitions import Definitions, TraceError
from whystall.readers.otf2.ledger import Ledger, Stopwatch
from whystall.readers.otf2.paths import Paths
from whystall.readers.otf2.topdown import MEANINGS, Plugin, Samples


@dataclass
class Trace:
    """What the replays of all locations share, and what they notice."""

    definitions: Definitions
    paths: Paths
    ledger: Ledger
    counters: Mapping[int, Counter]
    plugin: Plugin
    program: str = ""
    unbalanced: int = 0
    out_of_order: int = 0
    stack_samples: int = 0
    flush_ticks: int = 0
    times: list[int] = field(default_factory=list)
    """Of each location's first and last event."""


class Replay:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.ticks, self.visits = defaultdict[int, int](int), Tally[int]()
        self._start = self._now = -1
        self._context = ROOT
        self._stack: list[tuple[int, int]] = []
        """The regions that were entered, with their contexts."""
        self._task: object = None
        self._suspended: dict[object, list[tuple[int, int]]] = {}
        self._stopwatches: list[Stopwatch] = []
        self._groups: dict[int, CounterGroup] = {}
        self._meanings: dict[int, list[str | None]] = {}
        """For each class of metrics, what its members are to the plugin."""
        self._counted: set[str] = set()
        self._samples: Samples | None = None

    def run(self, records: Iterable[Record]) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "Enter": self._enter,
            "Leave": self._leave,
            "Metric": self._metric,
            "ThreadTaskSwitch": self._switch_task,
            "CallingContextEnter": self._enter_context,
            "CallingContextLeave": self._leave_context,
            "CallingContextSample": self._sample_context,
            "BufferFlush": self._flush,
            "ProgramBegin": self._begin,
            "ProgramEnd": lambda _: None,
        }
        for time, kind, fields in records:
            if time != self._now:
                self._advance(time)
            handlers[kind](*fields)
        self._finish()

    def _advance(self, time: int) -> None:
        if self._start < 0:
            self._start = self._now = time
        elif time < self._now:
            self._trace.out_of_order += 1
        else:
            passed, self._now = time - self._now, time
            self.ticks[self._context] += passed
            for stopwatch in self._stopwatches:
                stopwatch.stretch.ticks[self._context] += passed

    def _enter(self, region: int) -> None:
        self._context = self._trace.paths.call(self._context, region)
        self._stack.append((region, self._context))
        self.visits[self._context] += 1

    def _leave(self, region: int) -> None:
        """Also leaves what is still open inside it. A region that is not open is passed over."""
        stack = self._stack
        depth = next((n for n in reversed(range(len(stack))) if stack[n][0] == region), None)
        self._trace.unbalanced += 1 if depth is None else len(stack) - depth - 1
        if depth is not None:
            del stack[depth:]
            self._context = stack[-1][1] if stack else ROOT

    def _switch_task(self, team: int, creator: int, generation: int) -> None:
        """Each task has a stack of its own. Generation 0 is the thread's own work."""
        if self._stack:
            self._suspended[self._task] = self._stack
        self._task = (team, creator, generation) if generation else None
        self._stack = self._suspended.pop(self._task, [])
        self._context = self._stack[-1][1] if self._stack else ROOT

    def _enter_context(self, calling_context: int, _distance: int) -> None:
        self._context = self._trace.paths.of(calling_context)
        self.visits[self._context] += 1

    def _leave_context(self, calling_context: int) -> None:
        self._context = self._trace.paths.caller_of(calling_context)

    def _sample_context(self, calling_context: int, _distance: int, _generator: int) -> None:
        self._context = self._trace.paths.of(calling_context)
        self._trace.stack_samples += 1

    def _flush(self, end: int) -> None:
        self._trace.flush_ticks += max(end - self._now, 0)

    def _begin(self, name: int, _arguments: object) -> None:
        self._trace.program = self._trace.program or PurePath(self._trace.definitions.text(name)).name

    def _metric(self, metric: int, values: Sequence[float]) -> None:
        if metric not in self._meanings:
            self._meet(metric)
        meanings = self._meanings[metric]
        if len(values) != len(meanings):
            raise TraceError(f"the trace is damaged: metric {metric} has the wrong number of values")
        if metric in self._groups:
            self._groups[metric].read(self._now, self._context, values)
        if self._samples:
            for meaning, value in zip(meanings, values, strict=True):
                if meaning:
                    self._samples.read(self._now, self._context, meaning, value)

    def _meet(self, metric: int) -> None:
        trace = self._trace
        members = trace.definitions.members_of(metric)
        counters = [trace.counters[member] for member in members]
        self._meanings[metric] = [MEANINGS.get(counter.spelling) for counter in counters]
        if any(self._meanings[metric]) and not self._samples:
            self._samples = Samples(trace.plugin, self._stopwatch())
        group = {}
        for position, counter in enumerate(counters):
            # A counter that two classes record must not count twice.
            if counter.reading and counter.spelling not in MEANINGS and counter.name not in self._counted:
                self._counted.add(counter.name)
                group[position] = counter
        if group:
            self._groups[metric] = CounterGroup(group, trace.ledger, self._stopwatch())

    def _stopwatch(self) -> Stopwatch:
        """One that has run since the location's first event."""
        stopwatch = Stopwatch(self._start)
        stopwatch.stretch.ticks.update(self.ticks)
        self._stopwatches.append(stopwatch)
        return stopwatch

    def _finish(self) -> None:
        for group in self._groups.values():
            group.read(self._now, self._context, ())
        if self._samples:
            self._samples.finish()
        self._trace.unbalanced += len(self._stack) + sum(map(len, self._suspended.values()))
        self._trace.times += [self._start, self._now] if self._start >= 0 else []
        # Outside every region a thread is idle, or not measured.
        self.ticks.pop(ROOT, None)
