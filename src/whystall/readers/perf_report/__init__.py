"""Reads the tables that `perf report` and `perf top` print, and those of `simpleperf report`.

    # Samples: 4K of event 'cycles:P'
    # Event count (approx.): 4000000000
    # Children      Self  Command  Shared Object  Symbol
        99.00%     4.00%  solver   solver         [.] main
        75.00%    75.00%  solver   solver         [.] relax
                |
                ---main
                   relax

A function's own cost is its share of the event count. Its callers come from the call graph under its row.
`tables` parses the text, `call_graphs` turns the graphs into stacks, and this module builds the Profile.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from whystall.inputs import Input
from whystall.profile import ROOT, Frame, Profile, ProfileBuilder, ProfileWarning, Subject
from whystall.profile.events import Event, parse_event
from whystall.readers.cpu_runs import SampledEvent, SampledEvents, costliest_command, unit_of_periods
from whystall.readers.perf_report.call_graphs import Stacks, frame_of
from whystall.readers.perf_report.rows import ROUNDING, Row
from whystall.readers.perf_report.tables import MAX_EVENTS, ReportParser, Table, holds_a_report
from whystall.readers.run_files import RECORD_CAUSES, file_label, listed, not_one_run, run_name
from whystall.symbols.names import UNKNOWN

FORMATS = "the output of `perf report`"

ROWS_NOT_PRINTED = "(rows not printed)"

_MAX_EVENTS_TIMES_TRACKS = 2_000_000
_PERCENT = "%"
"""This is the unit of an event whose count the report does not give."""
_REMEDIES = {
    "causes": RECORD_CAUSES,
    "line-table": "Give whystall the perf.data, or add `--sort dso,symbol,srcline` to `perf report`.",
}


_Labels: TypeAlias = tuple[tuple[str, str], ...]


class _Cost(NamedTuple):
    labels: _Labels
    stack: tuple[tuple[str, Frame], ...]
    """Each frame has its module, and the outermost comes first."""
    amount: float


class _EventCosts(NamedTuple):
    sampled: SampledEvent
    costs: list[_Cost]
    unplaced_callees: list[_Cost]
    """Each stack is a lone function, and its amount is what its `Children` has beyond its known stacks."""


def recognizes(file: Input) -> bool:
    return holds_a_report(file)


def read(files: Sequence[Input]) -> Profile:
    parts = [_FileCosts(file) for file in files]
    by_file = [part.by_event for part in parts]
    events = SampledEvents(list((combined := _combine_events(files, by_file)).values()))
    metrics_of = dict(zip(combined, events.metrics_of, strict=True))
    builder = ProfileBuilder()
    for sampled in events.recorded + events.sums:
        builder.metric(sampled.event.metric, sampled.unit)
    track_count = 0
    for file, by_event in zip(files, by_file, strict=True):
        labels = dict.fromkeys(
            cost.labels for each in by_event.values() for cost in (*each.costs, *each.unplaced_callees)
        )
        if len(labels) * len(by_event) > _MAX_EVENTS_TIMES_TRACKS:
            raise file.error(
                f"its events and threads are past the limit of {_MAX_EVENTS_TIMES_TRACKS:,} pairs"
            )
        tracks = {own: builder.track(file_label(file, files) | dict(own)) for own in labels}
        track_count += len(tracks)
        for key, event_costs in by_event.items():
            _add_costs(builder, event_costs, tracks, metrics_of[key])
    header = parts[0].header
    run = Subject(
        _program_name(by_file[0]) or run_name(files[0].name),
        "program",
        header.get("cpudesc"),
        np.arange(track_count),
        "cpu",
        _REMEDIES,
        cpuid=header.get("cpuid"),
        is_sampled=True,
        # A track may be a command with any number of threads, and the report has no elapsed time.
        has_parallel_tracks=False,
    )
    # Formulas must not take percentages for counts, nor a second table of an event for a second group.
    repeats = [
        each.event.metric for (_, repeat), each in zip(combined, events.recorded, strict=True) if repeat
    ]
    unusable = {*repeats, *(each.event.metric for each in events.recorded if each.unit == _PERCENT)}
    warnings = [*events.warnings(), *(warning for part in parts for warning in part.warnings())]
    if repeats:
        message = (
            f"The input has several tables of one event. `--metric` shows the later ones: {listed(repeats)}."
        )
        warnings.append(ProfileWarning("repeated-event", message))
    return replace(
        builder.build(),
        subjects=[
            replace(subject, events=[event for event in subject.events if event.metric not in unusable])
            for subject in events.subjects(run)
        ],
        main_metrics=[events.main.event.metric],
        warnings=warnings,
    )


def _combine_events(
    files: Sequence[Input], by_file: Sequence[Mapping[tuple[Event, int], _EventCosts]]
) -> dict[tuple[Event, int], SampledEvent]:
    combined: dict[tuple[Event, int], SampledEvent] = {}
    for file, by_event in zip(files, by_file, strict=True):
        for key, (sampled, *_) in by_event.items():
            earlier = combined.get(key)
            if earlier and _PERCENT in (earlier.unit, sampled.unit):
                raise not_one_run(file, "percentages without an `Event count` line do not add up over files")
            combined[key] = sampled._replace(samples=sampled.samples + (earlier.samples if earlier else 0))
    return combined


def _add_costs(
    builder: ProfileBuilder,
    event_costs: _EventCosts,
    tracks: Mapping[_Labels, int],
    metrics: Sequence[str],
) -> None:
    by_track = {track: defaultdict[int, float](float) for track in tracks.values()}
    for labels, ((module, frame),), amount in event_costs.unplaced_callees:
        context = builder.contexts.stack([frame], module=module)
        for metric in metrics:
            builder.add_unplaced_callees(metric, tracks[labels], context, amount)
    for labels, stack, amount in event_costs.costs:
        context = ROOT
        for module, frame in stack:
            context = builder.contexts.stack([frame], parent=context, module=module)
        by_track[tracks[labels]][context] += amount
    for track, amounts in by_track.items():
        for metric in metrics:
            builder.add(metric, track, list(amounts), list(amounts.values()))


def _program_name(by_event: Mapping[tuple[Event, int], _EventCosts]) -> str:
    by_command = defaultdict[str, float](float)
    for labels, _, amount in next(iter(by_event.values())).costs:
        by_command[dict(labels).get("command", "")] += amount
    return costliest_command(by_command)


class _FileCosts:
    """Turns the shares in one file's tables into amounts."""

    def __init__(self, file: Input) -> None:
        self._file, self._parser = file, ReportParser(file)
        self.header = self._parser.header
        self._without_callers = self._excess = 0.0
        self.by_event = self._costs_by_event()
        """The keys are an event, and how many tables of it came before."""

    def warnings(self) -> Iterator[ProfileWarning]:
        name = self._file.name
        yield from self._parser.warnings()
        if self._excess:
            yield ProfileWarning(
                "impossible-values",
                f"The rows of a table in {name} add up to {1 + self._excess:.0%}. "
                "It may hold rows of several reports, or shares that include callees.",
            )
        if self._without_callers >= 0.01:
            yield ProfileWarning(
                "no-callers",
                f"{name} does not print all callers of {self._without_callers:.0%} of the cost, so a tree "
                "lacks some paths. Give whystall the perf.data, or use `perf report --stdio -g graph,0`.",
            )

    def _costs_by_event(self) -> dict[tuple[Event, int], _EventCosts]:
        tables = [table for table in self._parser.tables if table.rows]
        if not tables:
            raise self._file.error("its table has no row with an `Overhead` or `Self` that can be read")
        if sum(len(table.events) for table in tables) > MAX_EVENTS:
            raise self._file.error(f"it has tables of more than the limit of {MAX_EVENTS} events")
        by_event, occurrences = {}, Counter[Event]()
        for table in tables:
            for index, name in enumerate(table.events):
                event = parse_event(name or "overhead")
                by_event[event, occurrences[event]] = self._event_costs(table, index, event)
                occurrences[event] += 1
        return by_event

    def _event_costs(self, table: Table, index: int, event: Event) -> _EventCosts:
        printed_share = math.fsum(row.shares[index] for row in table.rows)
        has_periods = all(len(row.periods) == len(table.events) for row in table.rows)
        # A group's event count is the sum over its events, which is of no use.
        total = table.event_count if len(table.events) == 1 else None
        if total is None and has_periods and printed_share:
            total = math.fsum(row.periods[index] for row in table.rows)
            total /= printed_share if printed_share < 1 - ROUNDING * len(table.rows) else 1
        unit, total = (_PERCENT, 100) if total is None else (unit_of_periods(event), total)
        if printed_share > 1 + ROUNDING * (len(table.rows) + 1):
            self._excess = max(self._excess, printed_share - 1)

        # The graphs are those of a group's first event.
        stacks = Stacks(table.rows if index == 0 else [], self._parser.allowance)
        costs = []
        for row in table.rows:
            amount = row.periods[index] if has_periods and unit != _PERCENT else row.shares[index] * total
            labels = _track_labels(row.keys)
            costs += [_Cost(labels, stack, part * amount) for stack, part in stacks.of(row) if amount]
        if (rest := total - math.fsum(cost.amount for cost in costs)) > 1e-9 * total or not costs:
            tracks = {cost.labels for cost in costs}
            costs.append(
                _Cost(tracks.pop() if len(tracks) == 1 else (), (("", Frame(ROWS_NOT_PRINTED)),), rest)
            )
        self._without_callers = max(self._without_callers, stacks.share_without_callers())
        unplaced = _unplaced_callees(table.rows, index, costs, total)
        return _EventCosts(SampledEvent(event, unit, table.samples), costs, unplaced)


def _unplaced_callees(rows: Sequence[Row], index: int, costs: Sequence[_Cost], total: float) -> list[_Cost]:
    """Find how much of each function's printed inclusive cost the stacks do not show, for one event."""
    printed = defaultdict[tuple[_Labels, str], list[Row]](list)
    for row in rows:
        if row.children_shares:
            printed[_track_labels(row.keys), frame_of(row.symbol, row.module).function].append(row)
    if not printed:
        return []
    in_stacks = defaultdict[tuple[_Labels, str], float](float)
    for labels, stack, amount in costs:
        for function in {frame.function for _, frame in stack}:
            in_stacks[labels, function] += amount
    unplaced = []
    for (labels, function), own_rows in printed.items():
        amount = min(math.fsum(row.children_shares[index] for row in own_rows), 1) * total
        amount -= in_stacks[labels, function]
        if amount > ROUNDING * (len(own_rows) + 2) * total:
            # Addresses without a symbol share one name, and one may have called another.
            is_known = len(own_rows) == 1 or own_rows[0].symbol != UNKNOWN
            stack = ((own_rows[0].module, Frame(function)),)
            unplaced.append(_Cost(labels, stack, amount if is_known else math.nan))
    return unplaced


def _track_labels(keys: Mapping[str, str]) -> _Labels:
    # perf's `Pid` is the id of a thread, and simpleperf's that of a process.
    thread, _, command = keys.get("Pid:Command", "").partition(":")
    labels = {
        "process": keys.get("Pid", ""),
        "thread": keys.get("Tid", thread),
        "command": keys.get("Command", command),
        "cpu": str(int(cpu)) if re.fullmatch(r"\d{1,6}", cpu := keys.get("CPU", "")) else "",
    }
    return tuple((name, label) for name, label in labels.items() if label)
