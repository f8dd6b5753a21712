"""The process that loads the OTF2 library. Given an anchor file, it prints the trace's saved profile."""

import collections
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whystall.profile import Profile, ProfileBuilder, ProfileWarning, Subject, Timeline, saved
from whystall.profile.events import RECORDED_WEIGHT, Event, parse_event
from whystall.readers.intervals import Intervals
from whystall.readers.otf2 import REFUSAL_EXIT_CODE
from whystall.readers.otf2.archive import Archive, Clock, Definitions, TraceError, open_archive
from whystall.readers.otf2.metrics import Counter, TopDownPlugin, TrackAmounts, define_counters
from whystall.readers.otf2.replay import BUFFER_FLUSH, CallPaths, Replay, Trace, TrackSummary
from whystall.readers.run_files import left_out, listed, run_name
from whystall.readers.scorep import LINES_REMEDY, OF_NO_THREAD, TIME, VISITS

# These are values of OTF2's enumerations.
_GPU_LOCATION, _METRIC_LOCATION = 2, 3
_LOCATIONS_BY_RANK, _MPI_PARADIGM = 4, 4

_MIN_DIVIDED_SHARE = 0.05
_REMEDIES = {
    "causes": "Record them with `whystall record scorep -- COMMAND`.",
    "line-table": LINES_REMEDY,
}


def main(anchor: Path) -> int:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        # Whatever the library prints must not get into the profile.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            with open_archive(anchor) as archive:
                profile = build_profile(archive)
        except TraceError as error:
            output.write(str(error).encode(errors="replace"))
            return REFUSAL_EXIT_CODE
        saved.write(profile, output)
    return 0


def build_profile(archive: Archive) -> Profile:
    """Replay one location at a time, so that memory follows the distinct call paths and not the events."""
    definitions, clock = archive.definitions, archive.definitions.clock
    if not clock.ticks_per_second:
        raise TraceError("the trace is damaged: it does not say how fast its clock ticks")
    builder, intervals = ProfileBuilder(), Intervals()
    builder.metric(TIME, "seconds")
    builder.metric(VISITS, "visits", "counted")
    by_member = define_counters(definitions)
    counters = {counter.name: counter for counter in by_member.values()}
    plugin = TopDownPlugin(counters.values(), clock)
    trace = Trace(definitions, CallPaths(definitions, builder.contexts), by_member, plugin)

    labels, summaries = _track_labels(definitions), []
    readable, problems = _check_files(archive, labels)
    for location in readable:
        track = builder.track(labels[location])
        amounts = TrackAmounts(track, clock, intervals)
        replay = Replay(trace, amounts)
        summaries.append(replay.run(archive.events_about(location)))
        if replay.ticks or replay.visits:
            seconds = [ticks / clock.ticks_per_second for ticks in replay.ticks.values()]
            builder.add(TIME, track, list(replay.ticks), seconds)
            builder.add(VISITS, track, list(replay.visits), list(replay.visits.values()))
        for name, by_context in amounts.by_context.items():
            builder.metric(name, counters[name].unit if name in counters else plugin.weight_unit)
            builder.add(name, track, list(by_context), list(by_context.values()))

    profile = builder.build()
    impossible = {name for name, counter in counters.items() if counter.scale is None}
    impossible.update(*(summary.impossible_counters for summary in summaries))
    metrics = {name: metric for name, metric in profile.metrics.items() if name not in impossible}
    if not metrics:
        cause = listed(problems) or "it has no regions, and no counters that add up"
        raise TraceError(f"there is nothing to read in the trace: {cause}")
    programs = [summary.program for summary in summaries if summary.program]
    subject = Subject(
        name=programs[0] if programs else run_name(archive.anchor.parent),
        kind="program",
        device=None,
        tracks=np.arange(len(profile.tracks)),
        model="cpu",
        remedies=_REMEDIES,
        events=[_event(name, counters) for name in metrics if name not in (TIME, VISITS)],
        seconds=_run_seconds(clock, summaries),
    )
    return replace(
        profile,
        subjects=[subject],
        metrics=metrics,
        main_metrics=[TIME],
        timeline=_timeline(intervals, metrics),
        warnings=[
            *_file_warnings(archive, problems),
            *_event_warnings(summaries, clock),
            *_left_out_metrics(summaries, _recorded(trace, summaries), impossible),
            *plugin.shares.warnings(),
            *_divided_samples(summaries, [name for name in counters if name not in impossible]),
        ],
    )


def _track_labels(definitions: Definitions) -> dict[int, dict[str, str]]:
    """Label the locations that run code, in the order of ranks, with threads before GPU streams."""
    locations = definitions.locations
    running = [number for number in locations if locations[number].kind != _METRIC_LOCATION] or locations
    process_of = {number: _process(definitions, number) for number in running}
    rank_of = _ranks(definitions, process_of.values())
    is_gpu = {number: locations[number].kind == _GPU_LOCATION for number in running}
    labels, earlier = {}, collections.Counter[tuple[int, str]]()
    for number in sorted(running, key=lambda number: (rank_of[process_of[number]], is_gpu[number], number)):
        process, kind = process_of[number], "gpustream" if is_gpu[number] else "thread"
        position = {"rank": str(rank_of[process]), kind: str(earlier[process, kind])}
        labels[number] = _node_label(definitions, process) | position
        earlier[process, kind] += 1
    return labels


def _process(definitions: Definitions, location: int) -> int:
    """A GPU context is a group of its own, which names the process that made it."""
    defined = definitions.locations[location]
    group = definitions.location_groups.get(defined.group)
    if group and defined.kind == _GPU_LOCATION and group.creator in definitions.location_groups:
        return group.creator
    return defined.group


def _ranks(definitions: Definitions, processes: Iterable[int]) -> dict[int, int]:
    """Give MPI's ranks. Other processes follow them, in the order of their definitions."""
    by_mpi_rank = [
        _process(definitions, location)
        for group in definitions.groups.values()
        if (group.kind, group.paradigm) == (_LOCATIONS_BY_RANK, _MPI_PARADIGM)
        for location in group.members
        if location in definitions.locations
    ]
    return {process: rank for rank, process in enumerate(dict.fromkeys([*by_mpi_rank, *sorted(processes)]))}


def _node_label(definitions: Definitions, process: int) -> dict[str, str]:
    group = definitions.location_groups.get(process)
    node = group and definitions.nodes.get(group.node)
    return {"node": definitions.text(node.name)} if node else {}


def _check_files(archive: Archive, locations: Iterable[int]) -> tuple[list[int], list[str]]:
    """Give the locations that can be read, and what is wrong with the others and with their recorders."""
    problems = {location: archive.problem_of(location) for location in locations}
    readable = [location for location, problem in problems.items() if not problem]
    recorders = (recorder for location in readable for recorder in archive.recorders_of(location))
    problems |= {recorder: archive.problem_of(recorder) for recorder in recorders}
    # Some writers make no file for a location without events.
    return readable, [
        problem
        for location, problem in problems.items()
        if problem
        and (archive.definitions.locations[location].event_count or not problem.endswith("missing"))
    ]


def _event(metric: str, counters: Mapping[str, Counter]) -> Event:
    if metric not in counters:
        return Event(metric, metric=metric)
    return parse_event(" ".join(counters[metric].recorded_name.split()))._replace(metric=metric)


def _run_seconds(clock: Clock, summaries: Sequence[TrackSummary]) -> float | None:
    times = [time for summary in summaries for time in summary.time_range or ()]
    return max(clock.length, max(times) - min(times)) / clock.ticks_per_second or None


def _timeline(intervals: Intervals, metrics: Collection[str]) -> Timeline | None:
    if not (timeline := intervals.build()):
        return None
    values = {name: entries for name, entries in timeline.values.items() if name in metrics}
    return replace(timeline, values=values) if values else None


def _file_warnings(archive: Archive, problems: Sequence[str]) -> Iterator[ProfileWarning]:
    locations = archive.definitions.locations
    if problems:
        yield ProfileWarning(
            "missing-file", f"Left out: {len(problems)} of {len(locations)} locations, as {listed(problems)}."
        )
    counts = archive.event_counts
    if short := [str(location) for location in counts if counts[location] < locations[location].event_count]:
        yield ProfileWarning(
            "damaged-trace", f"These locations have fewer events than declared: {listed(short)}."
        )


def _event_warnings(summaries: Sequence[TrackSummary], clock: Clock) -> Iterator[ProfileWarning]:
    if unbalanced := sum(summary.unbalanced_events for summary in summaries):
        yield ProfileWarning(
            "damaged-trace",
            f"Enters and leaves without a partner: {unbalanced:,}. A region that is never left "
            "ends with its caller, or with its location's last event.",
        )
    if backward := sum(summary.backward_events for summary in summaries):
        yield ProfileWarning(
            "damaged-trace", f"Events that go back in time: {backward:,}. They take no time here."
        )
    if flush_ticks := sum(summary.flush_ticks for summary in summaries):
        yield ProfileWarning(
            "buffer-flush",
            f"Writing the trace took {flush_ticks / clock.ticks_per_second:.3g} s, which is shown as "
            f"{BUFFER_FLUSH}, and may have made other threads wait. Raise SCOREP_TOTAL_MEMORY.",
        )
    if any(summary.stack_samples for summary in summaries):
        yield ProfileWarning(
            "sampled",
            "Call stacks were sampled. Each gets the time until the next event, and a sample is no visit.",
        )


def _recorded(trace: Trace, summaries: Sequence[TrackSummary]) -> list[Counter]:
    """Score-P defines some metrics in every trace, such as those of memory, whether or not it records them.

    An instance is defined only to be recorded, though no thread's replay may meet its events.
    """
    metrics = set(trace.definitions.instances).union(*(summary.metrics for summary in summaries))
    members = {member for metric in metrics for member in trace.definitions.members_of(metric)}
    return list(dict.fromkeys(counter for member, counter in trace.counters.items() if member in members))


def _left_out_metrics(
    summaries: Sequence[TrackSummary], counters: Iterable[Counter], impossible: Collection[str]
) -> Iterator[ProfileWarning]:
    counters = [counter for counter in counters if not counter.is_top_down]
    charged = {name for summary in summaries for name in summary.totals}
    yield from left_out([c.name for c in counters if not c.covers], "levels or rates that do not add up")
    yield from left_out([c.name for c in counters if c.covers and c.name not in charged], OF_NO_THREAD)
    fallen = [counter.name for counter in counters if counter.name in impossible]
    yield from left_out(fallen, "they fall or overflow", "impossible-values")
    if without_slots := sum(summary.samples_without_slots for summary in summaries):
        count = sum(summary.top_down_samples for summary in summaries)
        yield ProfileWarning(
            "not-counted", f"Left out: {without_slots:,} of {count:,} top-down samples, without slots."
        )


def _divided_samples(summaries: Sequence[TrackSummary], counters: Iterable[str]) -> Iterator[ProfileWarning]:
    titles, estimated = {name: name for name in counters} | {RECORDED_WEIGHT: "top-down slots"}, []
    for name, title in titles.items():
        divided = sum(summary.divided.get(name, 0) for summary in summaries)
        total = sum(summary.totals.get(name, 0) for summary in summaries)
        if total and divided >= _MIN_DIVIDED_SHARE * total:
            estimated.append(f"{divided / total:.0%} of {title}")
    if estimated:
        yield ProfileWarning(
            "sampled",
            f"Samples that span several regions are divided among them by time: {listed(estimated)}. "
            "Totals are exact, but short regions resemble their neighbours.",
        )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
