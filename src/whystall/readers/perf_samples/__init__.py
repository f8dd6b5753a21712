"""Reads the samples of Linux perf: perf.data, and the text of `perf script`.

`perf_data` has the user's perf turn a perf.data into that text, so the parser in `script` serves both.
`recording` sums the samples by stack, and only then does `source_lines` look up the few distinct addresses.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from whystall.inputs import Input
from whystall.profile import Profile, ProfileBuilder, ProfileWarning, Subject, Timeline
from whystall.profile.contexts import ContextsBuilder
from whystall.profile.events import parse_event
from whystall.readers.cpu_runs import SampledEvent, SampledEvents, costliest_command, unit_of_periods
from whystall.readers.intervals import Intervals
from whystall.readers.perf_samples import perf_data, script
from whystall.readers.perf_samples.pauses import Pauses
from whystall.readers.perf_samples.python_frames import without_interpreter
from whystall.readers.perf_samples.recording import Call, Recording
from whystall.readers.perf_samples.script import Stack
from whystall.readers.run_files import RECORD_CAUSES, file_label, listed, run_name
from whystall.symbols.names import file_name

FORMATS = "perf.data, and the output of `perf script`"

_MAX_EVENTS_TIMES_THREADS = 2_000_000
"""Each pair takes memory, with samples or without."""


@dataclass
class _Part:
    """One file of a run."""

    recording: Recording
    calls: Callable[[str, int, Stack], list[Call]]
    """This takes an event, a thread and a stack, and gives the stack's calls with the innermost first."""
    remedy_for_lines: str
    module_problems: Mapping[str, str] = field(default_factory=dict)
    user_instruction: Callable[[str, int, Stack], tuple[str, int] | None] | None = None


class SampledInstruction(NamedTuple):
    """The main event's cost on one track and context, with the program at one instruction."""

    track: int
    context: int
    module: str
    offset: int
    amount: float


def recognizes(file: Input) -> bool:
    return perf_data.recognizes(file) or script.recognizes(file)


def read(files: Sequence[Input]) -> Profile:
    parts = [_read_data(file, {}) if perf_data.recognizes(file) else _read_text(file) for file in files]
    return _build(files, parts, None)


def read_with_instructions(
    files: Sequence[Input], pauses: Sequence[Pauses]
) -> tuple[Profile, list[SampledInstruction]]:
    """Read perf.data files without the samples in each one's pauses, and tell where the others fell."""
    parts = [_read_data(file, paused) for file, paused in zip(files, pauses, strict=True)]
    instructions: list[SampledInstruction] = []
    return _build(files, parts, instructions), instructions


def _build(
    files: Sequence[Input], parts: Sequence[_Part], instructions: list[SampledInstruction] | None
) -> Profile:
    """If a list of instructions is given, this fills it."""
    recordings = [part.recording for part in parts]
    first_tracks = [0, *accumulate(len(recording.threads) for recording in recordings)]
    track_count = first_tracks.pop()
    copies, events = _find_events(recordings, track_count)
    metrics_of = dict(zip(copies, events.metrics_of, strict=True))

    builder = ProfileBuilder()
    for sampled in events.recorded + events.sums:
        builder.metric(sampled.event.metric, sampled.unit)
    for part, first_track in zip(parts, first_tracks, strict=True):
        for thread in part.recording.threads.values():
            labels = file_label(part.recording.file, files) | thread._asdict()
            builder.track({name: label for name, label in labels.items() if label})
        _add_costs(builder, part, first_track, metrics_of, copies)
    main_events = {event for event, metrics in metrics_of.items() if events.main.event.metric in metrics}
    if instructions is not None:
        instructions += _sampled_instructions(builder, parts, first_tracks, main_events, copies)
    header = recordings[0].header
    run = Subject(
        _program_name(recordings, main_events),
        "program",
        header.get("cpudesc"),
        np.arange(track_count),
        "cpu",
        {"causes": RECORD_CAUSES, "line-table": parts[0].remedy_for_lines},
        cpuid=header.get("cpuid"),
        seconds=max(recording.seconds or 0 for recording in recordings) or None,
        is_sampled=True,
    )
    return replace(
        builder.build(),
        subjects=events.subjects(run, _seconds_by_pmu(recordings)),
        main_metrics=[events.main.event.metric],
        timeline=_timeline(recordings, first_tracks, metrics_of, copies),
        warnings=[*events.warnings(), *_warnings(parts, metrics_of, copies)],
    )


def _read_text(file: Input) -> _Part:
    as_printed = cache(Call.as_printed)
    with file.text_stream() as stream:
        recording = Recording(file, script.read_blocks(stream, file))
    return _Part(
        recording,
        lambda _event, _thread, stack: list(map(as_printed, stack.frames)),
        "Compile with `-g`, and give whystall the perf.data or add `-F +srcline` to `perf script`.",
    )


def _read_data(file: Input, pauses: Pauses) -> _Part:
    # The ELF library takes long to load.
    from whystall.readers.perf_samples.source_lines import SourceLines
    from whystall.symbols.binaries import has_symbolizer

    recording, unwound_events = perf_data.read_perf_data(file, pauses)
    lines = SourceLines(recording, unwound_events)
    remedy = (
        "Compile with `-g`; it does not slow the code."
        if has_symbolizer()
        else "Install llvm-symbolizer or addr2line (`apt install binutils`), and compile with `-g`."
    )
    return _Part(recording, lines.calls, remedy, lines.problems, lines.user_instruction)


def _find_events(recordings: Sequence[Recording], track_count: int) -> tuple[Counter[str], SampledEvents]:
    """Count the events that were recorded under each of perf's names, and describe them in the same order."""
    copies, samples, has_periods = Counter[str](), Counter[str](), dict[str, bool]()
    for recording in recordings:
        copies |= Counter(recording.events())
        for (name, has_period), count in recording.sample_counts.items():
            samples[name] += count
            if has_periods.setdefault(name, has_period) != has_period:
                raise recording.file.error(
                    f"some samples of {name} have a period and others do not, so they do not add up. "
                    "Write all with the same fields of `perf script`"
                )
    file = recordings[0].file
    if not track_count:
        raise file.error("it holds no samples. Run for longer, or sample more often with `perf record -F`")
    if len(copies) * track_count > _MAX_EVENTS_TIMES_THREADS:
        raise file.error(
            f"its {len(copies):,} events in {track_count:,} threads are past the limit of "
            f"{_MAX_EVENTS_TIMES_THREADS:,} pairs. Record fewer events"
        )
    default_name = next((each.listed_events[0] for each in recordings if each.listed_events), "samples")
    any_has_periods, sampled = any(has_periods.values()), []
    for name in copies:
        event = parse_event(name or default_name)
        unit = unit_of_periods(event) if has_periods.get(name, any_has_periods) else "samples"
        sampled.append(SampledEvent(event, unit, samples[name]))
    return copies, SampledEvents(sampled)


def _context_finder(tree: ContextsBuilder) -> Callable[[Sequence[Call]], int]:
    """The function takes a stack's calls, innermost first."""
    steps_of = cache(lambda call: call.steps(tree))

    def context_of(calls: Sequence[Call]) -> int:
        return tree.path([step for call in reversed(without_interpreter(calls)) for step in steps_of(call)])

    return context_of


def _add_costs(
    builder: ProfileBuilder,
    part: _Part,
    first_track: int,
    metrics_of: Mapping[str, Sequence[str]],
    copies: Mapping[str, int],
) -> None:
    context_of, recording = _context_finder(builder.contexts), part.recording
    for event in dict.fromkeys(recording.events()):
        for thread in recording.threads:
            # A thread with no sample of an event was watched for it all the same.
            stacks: Mapping[Stack, float] = recording.stacks.get((event, thread), {})
            costs = defaultdict[int, float](float)
            for stack, amount in stacks.items():
                costs[context_of(part.calls(event, thread, stack))] += amount / copies[event]
            for metric in metrics_of[event]:
                builder.add(metric, first_track + thread, list(costs), list(costs.values()))


def _sampled_instructions(
    builder: ProfileBuilder,
    parts: Sequence[_Part],
    first_tracks: Sequence[int],
    main_events: set[str],
    copies: Mapping[str, int],
) -> Iterator[SampledInstruction]:
    """The builder must have all its contexts, since this numbers them as the profile will."""
    _, position = builder.contexts.build()
    context_of = _context_finder(builder.contexts)
    for part, first_track in zip(parts, first_tracks, strict=True):
        for (event, thread), stacks in part.recording.stacks.items():
            for stack, amount in stacks.items() if event in main_events else ():
                if part.user_instruction and (place := part.user_instruction(event, thread, stack)):
                    context = position.item(context_of(part.calls(event, thread, stack)))
                    yield SampledInstruction(first_track + thread, context, *place, amount / copies[event])


def _seconds_by_pmu(recordings: Sequence[Recording]) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for recording in recordings:
        for pmu, amount in recording.seconds_by_pmu.items():
            seconds[pmu] += amount
    return seconds


def _timeline(
    recordings: Sequence[Recording],
    first_tracks: Sequence[int],
    metrics_of: Mapping[str, Sequence[str]],
    copies: Mapping[str, int],
) -> Timeline | None:
    intervals = Intervals()
    for recording, first_track in zip(recordings, first_tracks, strict=True):
        for event, thread, seconds, amount in recording.intervals.sums():
            for metric in metrics_of[event]:
                intervals.add(metric, first_track + thread, seconds, amount / copies[event])
    return intervals.build()


def _program_name(recordings: Sequence[Recording], main_events: set[str]) -> str:
    """Name the command that cost most. What perf was told to run is often a launcher, or `sleep`."""
    costs = defaultdict[str, float](float)
    for recording in recordings:
        # Threads have names of their own, and their process has that of the first.
        leaders = {
            each.process: each.command for each in recording.threads.values() if each.process == each.thread
        }
        for (event, number), stacks in recording.stacks.items():
            if event in main_events:
                thread = recording.threads[number]
                costs[leaders.get(thread.process, thread.command)] += sum(stacks.values())
    command = costliest_command(costs)
    # The kernel keeps only 15 characters of it.
    words = map(file_name, reversed(recordings[0].header.get("cmdline", "").split()))
    whole_name = next((word for word in words if command and word[:15] == command), command)
    return whole_name or run_name(recordings[0].file.name)


def _warnings(
    parts: Sequence[_Part], metrics_of: Mapping[str, Sequence[str]], copies: Mapping[str, int]
) -> Iterator[ProfileWarning]:
    if repeated := [metrics_of[event][0] for event, count in copies.items() if count > 1]:
        yield ProfileWarning(
            "repeated-event",
            f"perf does not tell apart events that have one name, so the values of {listed(repeated)} are "
            "the mean of the copies. Spell each differently, as in `-e cycles/freq=998/`.",
        )
    problems, costs = dict[str, str](), defaultdict[str, float](float)
    for part in parts:
        yield from part.recording.warnings()
        problems |= part.module_problems
        for stacks in part.recording.stacks.values() if part.module_problems else ():
            for stack, amount in stacks.items():
                costs[stack.frames[0].module if stack.frames else ""] += amount
    if problems:
        modules = sorted(problems, key=lambda module: (-costs[module], module))
        yield ProfileWarning(
            "missing-file",
            f"There are no lines for {listed(f'{module} ({problems[module]})' for module in modules)}, "
            "because the files that were recorded are not here. "
            "Record again, or bring them with `perf archive`.",
        )
