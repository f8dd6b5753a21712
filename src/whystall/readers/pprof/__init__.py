"""Reads pprof's profile.proto, which the profilers of Go, Rust, Java, Node and others write.

A sample has a value for each sample type, labels, and a stack of locations. A location is an address with
the calls that are inlined at it. Sample types become metrics, and labels become tracks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from whystall.inputs import Input
from whystall.profile import Entries, Profile, ProfileBuilder, ProfileWarning, Subject
from whystall.profile.arrays import Floats, Ints
from whystall.profile.events import Repeats
from whystall.readers.call_stacks import add_metric, difference_warnings
from whystall.readers.pprof.encoding import Tables
from whystall.readers.pprof.encoding import recognizes as recognizes
from whystall.readers.pprof.labels import (
    Labels,
    Track,
    are_whole_workers,
    read_labels,
    to_track,
    track_labels,
)
from whystall.readers.pprof.stacks import build_tree
from whystall.readers.run_files import MIN_SAMPLES, RECORD_CAUSES, file_label, run_name
from whystall.symbols.names import file_name

FORMATS = "pprof profiles"

_REMEDIES = {
    "causes": RECORD_CAUSES,
    "line-table": "Keep debug information in the program, and run `pprof -proto PROGRAM PROFILE > FILE`.",
}
_UNITS = {"nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "second": "s", "count": "events"}
_MEMORY_OR_WAITS = re.compile(r"bytes|alloc|objects|contention|delay|wait|(?<!c)lock", re.IGNORECASE)
# Some writers give the time since 1970 as the duration.
_VALID_DURATIONS = range(1, 366 * 86_400 * 10**9)


class _Samples(NamedTuple):
    """One file's samples as columns. `track` indexes `tracks`, and `values` has a column for each metric."""

    units: dict[str, str]
    tracks: list[Track]
    track: Ints
    values: Floats


def read(files: Sequence[Input]) -> Profile:
    builder, tables = ProfileBuilder(), [Tables(file) for file in files]
    samples = list(map(_read_samples, tables))
    tree, leaves = build_tree(tables)
    tracks = [
        [builder.track(dict(track.labels) | file_label(file, files)) for track in part.tracks]
        for file, part in zip(files, samples, strict=True)
    ]
    main = _main_metric(tables[0], samples[0])
    shown = _add_metrics(builder, files, samples, tracks, leaves)[main]
    builder.main_metrics = [shown]
    builder.warnings += difference_warnings(main, shown) or _few_samples_warnings(samples)
    builder.warnings += _no_symbols_warnings(tables)
    # Memory, waits and differences are no parts of the run's time, and no work that threads could share.
    is_work = shown == main and not _MEMORY_OR_WAITS.search(f"{main} {samples[0].units[main]}")
    are_workers = all(main in part.units and are_whole_workers(part.tracks) for part in samples)
    subject = Subject(
        _program_name(tables[0], samples[0]),
        "program",
        None,
        np.concatenate(tracks),
        "cpu",
        _REMEDIES,
        seconds=_run_seconds(tables) if is_work else None,
        has_parallel_tracks=is_work and are_workers and _ran_side_by_side(tables),
    )
    builder.subjects.append(subject)
    return builder.build(tree=tree)


# Samples and metrics


def _read_samples(tables: Tables) -> _Samples:
    units, samples = _units_by_metric(tables), tables.samples
    if not samples:
        raise tables.file.error("the pprof profile holds no samples. Profile for longer, or while it is busy")
    label_sets = defaultdict[Labels, int](count().__next__)
    label_set_of_sample, values = [], []
    for sample in samples:
        own_values, labels = sample.value[:], sample.label
        if len(own_values) != len(units):
            raise tables.damage(f"it has {len(units)} sample types, and a sample of {len(own_values)}")
        values += own_values
        label_set_of_sample.append(label_sets[read_labels(labels, tables) if labels else ()])
    tracks = defaultdict[Labels, int](count().__next__)
    track_of_label_set = np.array([tracks[labels] for labels in track_labels(label_sets)])
    return _Samples(
        units,
        list(map(to_track, tracks)),
        track_of_label_set[label_set_of_sample],
        np.array(values, dtype=np.float64).reshape(len(samples), len(units)),
    )


def _units_by_metric(tables: Tables) -> dict[str, str]:
    units, repeats = {}, Repeats()
    for sample_type in tables.message.sample_type:
        name, unit = tables.string(sample_type.type) or "value", tables.string(sample_type.unit) or "count"
        units[repeats.distinct(name)] = _UNITS.get(unit.lower().removesuffix("s"), unit)
    if not units:
        raise tables.damage("it has no sample types")
    return units


def _add_metrics(
    builder: ProfileBuilder,
    files: Sequence[Input],
    samples: Sequence[_Samples],
    tracks: Sequence[list[int]],
    leaves: Sequence[Ints],
) -> dict[str, str]:
    """Add every sample type of every file, and return the name of the metric to show for each."""
    units, blocks, measured = dict[str, str](), defaultdict(list), defaultdict[str, list[int]](list)
    for file, part, part_tracks, contexts in zip(files, samples, tracks, leaves, strict=True):
        for (name, unit), values in zip(part.units.items(), part.values.T, strict=True):
            if units.setdefault(name, unit) != unit:
                raise file.error(f"its {name} is in {unit}, and that of an earlier file in {units[name]}")
            is_measured = np.array([f", {name}, " not in f", {t.not_measured}, " for t in part.tracks])
            is_measured[part.track[values != 0]] = True
            entries = Entries(part_tracks[0] + part.track, contexts, values)
            blocks[name].append(entries.select(is_measured[part.track]))
            measured[name] += compress(part_tracks, is_measured)
    return {
        name: add_metric(builder, name, unit, Entries.joined(blocks[name]), measured[name])
        for name, unit in units.items()
    }


def _main_metric(tables: Tables, samples: _Samples) -> str:
    """Choose the file's default or else its last metric, as pprof does, but prefer one that has values."""
    default = tables.string(tables.message.default_sample_type)
    has_values = dict(zip(samples.units, map(np.any, samples.values.T), strict=True))
    return max(reversed(samples.units), key=lambda name: (has_values[name], name == default))


# The run as a whole


def _program_name(tables: Tables, samples: _Samples) -> str:
    """Our own export names the program in a label. Otherwise it is the first mapping."""
    subjects = {dict(track.labels).get("subject", "") for track in samples.tracks}
    if len(subjects) == 1 and "" not in subjects:
        return subjects.pop()
    mappings = tables.message.mapping
    program = file_name(tables.string(mappings[0].filename)) if mappings else ""
    is_library = re.search(r"\.so\b|^\[", program)
    return program if program and not is_library else run_name(tables.file.name)


def _run_seconds(tables: Sequence[Tables]) -> float | None:
    """Measure the time during which any of the files was being recorded."""
    durations: list[int] = [part.message.duration_nanos for part in tables]
    if not all(duration in _VALID_DURATIONS for duration in durations):
        return None
    covered = reached = 0
    for start, end in _recorded_spans(tables):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return (covered or max(durations)) / 1e9


def _ran_side_by_side(tables: Sequence[Tables]) -> bool:
    """Files are taken to be recorded at the same time, as ranks are, unless their times say otherwise."""
    spans = _recorded_spans(tables)
    return not spans or max(start for start, _ in spans) < min(end for _, end in spans)


def _recorded_spans(tables: Sequence[Tables]) -> list[tuple[int, int]]:
    """Give the files' starts and ends in order, or nothing unless every file has both."""
    times = sorted((part.message.time_nanos, part.message.duration_nanos) for part in tables)
    are_known = all(start > 0 and duration in _VALID_DURATIONS for start, duration in times)
    return [(start, start + duration) for start, duration in times] if are_known else []


def _few_samples_warnings(samples: Sequence[_Samples]) -> Iterator[ProfileWarning]:
    counts = [part.values[:, 0].sum() for part in samples if next(iter(part.units)) in ("sample", "samples")]
    if len(counts) == len(samples) and 0 < sum(counts) < MIN_SAMPLES:
        yield ProfileWarning(
            "few-samples",
            f"The samples number only {sum(counts):.0f}, so shares are rough. Profile for longer.",
        )


def _no_symbols_warnings(tables: Sequence[Tables]) -> Iterator[ProfileWarning]:
    if any(part.message.location and not part.message.function for part in tables):
        yield ProfileWarning(
            "no-symbols",
            "The profile has addresses but no names of functions, so cost is given by module. "
            "Add them with `pprof -proto PROGRAM PROFILE > FILE`.",
        )
