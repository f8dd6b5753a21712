"""Reads speedscope's JSON, which py-spy, rbspy, pyinstrument, dotnet-trace and Austin write.

A file has one table of frames, and a profile for each thread. A sampled profile lists stacks with their
weights. An evented one lists the times at which frames were opened and closed.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from whystall.errors import InputError
from whystall.inputs import Input, decode_text
from whystall.profile import ROOT, Entries, Profile, ProfileBuilder, ProfileWarning, Subject
from whystall.profile.arrays import are_amounts
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.call_stacks import (
    Call,
    add_metric,
    check_depth,
    difference_warnings,
    steps_of,
    with_distinct_names,
)
from whystall.readers.run_files import RECORD_CAUSES, file_label, run_name
from whystall.symbols.names import demangle

FORMATS = "speedscope's JSON"

_REMEDIES = {
    "causes": RECORD_CAUSES,
    "line-table": "Only sampled profiles whose frames have lines give them, as those of py-spy and rbspy do.",
}
_CHECKED_BYTES = 1 << 20
_SIGNATURE = re.compile(
    r'"\$schema"\s*:\s*"[^"]{0,40}speedscope|"shared"\s*:\s*\{\s*"frames"\s*:\s*\['
    r'|"profiles"\s*:\s*\[\s*\{[^{}\[\]]{0,1000}"type"\s*:\s*"(sampled|evented)"'
)


class _Unit(NamedTuple):
    metric: str
    name: str
    size: float = 1


_UNITS = {
    "none": _Unit("samples", "events"),
    "bytes": _Unit("memory", "bytes"),
    "nanoseconds": _Unit("time", "ns"),
    "microseconds": _Unit("time", "us", 1e3),
    "milliseconds": _Unit("time", "ms", 1e6),
    "seconds": _Unit("time", "s", 1e9),
}
# Austin writes a profile for each thread and each of its metrics, and some tools one for each clock.
_METRIC_AND_THREAD = re.compile(r"(?P<metric>(?:CPU|Wall) time|Memory \w+) profile for (?P<thread>.+)")
_CLOCK = re.compile(r"(cpu|wall)(?:[ _-]?(?:time|clock))?", re.IGNORECASE)
_THREAD = re.compile(r"thread|process|\btid\b|\brank\b", re.IGNORECASE)
# dotnet-trace and pyinstrument end a stack in such a frame where the time is its caller's own.
_OWN_TIME_FRAMES = ("CPU_TIME", "[self]")
_DOTNET_FRAMES = ("CPU_TIME", "UNMANAGED_CODE_TIME")

_FrameIndex = Annotated[int, msgspec.Meta(ge=0)]


class _Frame(msgspec.Struct):
    name: str | None = None
    file: str | None = None
    line: int | None = None


class _Event(msgspec.Struct, gc=False):
    type: Literal["O", "C"]
    at: float
    frame: _FrameIndex


class _Profile(msgspec.Struct, tag_field="type", rename="camel", kw_only=True):
    name: str | None = None
    unit: str = "none"
    end_value: float | None = None


class _Sampled(_Profile, tag="sampled"):
    samples: list[tuple[_FrameIndex, ...]]
    weights: list[float]


class _Evented(_Profile, tag="evented"):
    events: list[_Event]


class _Shared(msgspec.Struct):
    frames: list[_Frame]


class _Document(msgspec.Struct):
    shared: _Shared
    profiles: list[_Sampled | _Evented]


class _Costs(NamedTuple):
    """The weights of one of a file's profiles, by context."""

    metric: str
    unit: _Unit
    labels: dict[str, str]
    weights: dict[int, float]
    warnings: list[ProfileWarning]


def recognizes(file: Input) -> bool:
    if b"{" not in file.data[:256]:
        return False
    # The whole file is often one line, which may be longer than `Input.head` allows.
    head = decode_text(file.data[:_CHECKED_BYTES])
    return head.lstrip().startswith("{") and bool(_SIGNATURE.search(head))


def read(files: Sequence[Input]) -> Profile:
    builder = ProfileBuilder()
    tracks: dict[tuple[tuple[str, str], ...], int] = {}
    by_metric = defaultdict[str, list[tuple[int, _Costs]]](list)
    for file in files:
        for costs in _read_file(file, builder.contexts):
            labels = costs.labels | file_label(file, files)
            if (key := tuple(labels.items())) not in tracks:
                tracks[key] = builder.track(labels)
            by_metric[costs.metric].append((tracks[key], costs))
            builder.warnings += costs.warnings
    shown = [_add_profiles(builder, metric, profiles) for metric, profiles in by_metric.items()]
    builder.main_metrics = shown[:1]
    builder.warnings += difference_warnings(next(iter(by_metric)), shown[0])
    # A file's profiles may be requests, or threads that take turns under an interpreter's lock.
    is_parallel = len(tracks) == len(files)
    name, every_track = run_name(files[0].name), np.arange(len(tracks))
    subject = Subject(name, "program", None, every_track, "cpu", _REMEDIES, has_parallel_tracks=is_parallel)
    builder.subjects.append(subject)
    return builder.build()


def _add_profiles(builder: ProfileBuilder, metric: str, profiles: Sequence[tuple[int, _Costs]]) -> str:
    """Add a metric in the unit of its first profile, and return the name of the metric to show for it."""
    unit, blocks = profiles[0][1].unit, []
    for track, costs in profiles:
        values = np.array(list(costs.weights.values())) * (costs.unit.size / unit.size)
        blocks.append(Entries(np.full(len(values), track), np.array(list(costs.weights)), values))
    tracks = sorted({track for track, _ in profiles})
    return add_metric(builder, metric, unit.name, Entries.joined(blocks), tracks)


def _read_file(file: Input, tree: ContextsBuilder) -> list[_Costs]:
    try:
        # Older versions of dotnet-trace write numbers as strings.
        document = msgspec.json.decode(decode_text(file.data[:]), type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _damage(file, str(error)) from None
    profiles = [costs for costs in _read_profiles(file, document, tree) if costs.weights]
    if not profiles:
        raise file.error("the speedscope profile holds no samples. Profile for longer, or while it is busy")
    if not all(are_amounts(np.array(list(costs.weights.values()))) for costs in profiles):
        raise _damage(file, "a weight or a time is not a finite amount")
    return profiles


def _read_profiles(file: Input, document: _Document, tree: ContextsBuilder) -> Iterator[_Costs]:
    calls = _describe_frames(document.shared.frames)
    # A sampler gives the line that a frame had reached, and a tracer the line that defines its function.
    sampled_steps = [steps_of(tree, call) for call in calls]
    evented_steps = [steps_of(tree, call._replace(first_line=call.line, line=0)) for call in calls]
    for index, call in enumerate(calls):
        if call.function in _OWN_TIME_FRAMES:
            sampled_steps[index] = evented_steps[index] = []
    for number, profile in enumerate(document.profiles, 1):
        if profile.unit not in _UNITS:
            raise file.error(f"its unit '{profile.unit[:40]}' is none of speedscope's: {', '.join(_UNITS)}")
        try:
            if isinstance(profile, _Sampled):
                weights, warnings = _weigh_samples(file, profile, sampled_steps, tree), list[ProfileWarning]()
            else:
                weights, warnings = _weigh_events(file, profile, evented_steps, tree)
        except IndexError:
            raise _damage(file, f"profile {number} refers to a frame beyond its {len(calls):,}") from None
        unit = _UNITS[profile.unit]
        metric, labels = _metric_and_labels(profile.name or str(number), unit)
        yield _Costs(metric, unit, labels, weights, warnings)


def _describe_frames(frames: Sequence[_Frame]) -> list[Call]:
    is_dotnet = any(frame.name in _DOTNET_FRAMES for frame in frames)
    calls = []
    for frame in frames:
        name, module = frame.name or "", ""
        if is_dotnet and "!" in name:
            # It writes `Module!Method`, with ? for what it does not know.
            module, name = ("" if part == "?" else part for part in name.split("!", 1))
        calls.append(Call(demangle(name), module, frame.file or "", line=frame.line or 0))
    return with_distinct_names(calls)


def _metric_and_labels(name: str, unit: _Unit) -> tuple[str, dict[str, str]]:
    """Keep apart the profiles that measure one thread in different ways, as their sum would mean nothing."""
    if found := _METRIC_AND_THREAD.fullmatch(name):
        return found["metric"].lower().replace(" ", "_"), {"thread": found["thread"]}
    if found := _CLOCK.fullmatch(name):
        return f"{found[1].lower()}_{unit.metric}", {}
    return unit.metric, {"thread" if _THREAD.search(name) else "profile": name}


def _weigh_samples(
    file: Input, profile: _Sampled, steps: Sequence[list[int]], tree: ContextsBuilder
) -> dict[int, float]:
    if len(profile.samples) != len(profile.weights):
        raise _damage(file, f"it has {len(profile.samples):,} samples and {len(profile.weights):,} weights")
    by_stack = defaultdict[tuple[int, ...], float](float)
    for stack, weight in zip(profile.samples, profile.weights, strict=True):
        by_stack[stack] += weight
    weights = defaultdict[int, float](float)
    for stack, weight in by_stack.items():
        check_depth(file, len(stack))
        weights[tree.path([step for frame in stack for step in steps[frame]])] += weight
    return weights


def _weigh_events(
    file: Input, profile: _Evented, steps: Sequence[list[int]], tree: ContextsBuilder
) -> tuple[dict[int, float], list[ProfileWarning]]:
    """Give the time between two events to the innermost open frame. With none open, the thread was idle."""
    weights = defaultdict[int, float](float)
    frames: list[int] = []
    contexts = [ROOT]
    now = profile.events[0].at if profile.events else 0
    for number, event in enumerate(profile.events, 1):
        if event.at < now:
            raise _damage(file, f"event {number:,} is earlier than the one before it")
        if frames and event.at != now:
            weights[contexts[-1]] += event.at - now
        now = event.at
        if event.type == "O":
            frames.append(event.frame)
            contexts.append(tree.path(steps[event.frame], contexts[-1]))
            check_depth(file, len(frames))
        elif frames and frames.pop() == event.frame:
            contexts.pop()
        else:
            raise _damage(file, f"event {number:,} closes a frame that is not the innermost open one")
    if not frames:
        return weights, []
    if profile.end_value is not None and profile.end_value > now:
        weights[contexts[-1]] += profile.end_value - now
    message = f"{file.name} has frames that are never closed. They are taken to last until its end."
    return weights, [ProfileWarning("truncated", message)]


def _damage(file: Input, detail: str) -> InputError:
    return file.error(f"the speedscope profile is truncated or damaged: {detail}")
