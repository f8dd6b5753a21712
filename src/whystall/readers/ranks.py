"""Joins the profiles that the ranks of one job saved, each by itself."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whystall.profile import Entries, Profile, ProfileBuilder, ProfileWarning, Subject, Timeline
from whystall.profile.diagnosis import merge_diagnoses
from whystall.readers.intervals import Intervals
from whystall.readers.run_files import listed

_RANK_FILE = re.compile(r"rank-[0-9]+-of-([0-9]{1,9})\.whystall")


def ranks_of(profile: Profile) -> set[int]:
    """Give the ranks of a sampled program whose every track has one. Any other profile is a whole run."""
    numbers = [labels.get("rank", "") for labels in profile.tracks.labels]
    is_a_part = all(subject.kind == "program" and subject.is_sampled for subject in profile.subjects)
    return set(map(int, numbers)) if is_a_part and all(map(str.isdecimal, numbers)) else set()


def missing_ranks(seen: int, size: int, remedy: str = "") -> list[ProfileWarning]:
    message = f"Only {seen:,} of the job's {size:,} ranks were recorded. {remedy}".strip()
    return [ProfileWarning("missing-ranks", message)] if seen < size else []


def with_missing_ranks(profile: Profile, file_names: Sequence[str]) -> Profile:
    """Warn if these are only some of the files that a job's recorders save, as after the job was killed."""
    sizes = [int(found[1]) for name in file_names if (found := _RANK_FILE.fullmatch(Path(name).name))]
    warnings = missing_ranks(len(file_names), max(sizes, default=0))
    return replace(profile, warnings=[*warnings, *profile.warnings]) if warnings else profile


def join_ranks(parts: Sequence[Profile]) -> Profile:
    parts = sorted(parts, key=lambda part: min(ranks_of(part)))
    first_tracks = np.cumsum([0, *(len(part.tracks) for part in parts)]).tolist()[:-1]
    builder = ProfileBuilder()
    for part in parts:
        _add(builder, part)
    builder.subjects = _subjects(parts, first_tracks)
    builder.timeline = _timeline(parts, first_tracks)
    builder.warnings = _warnings(parts)
    builder.main_metrics = parts[0].main_metrics
    diagnosis = merge_diagnoses([part.diagnosis for part in parts if part.diagnosis])
    return replace(builder.build(), diagnosis=diagnosis)


def _add(builder: ProfileBuilder, part: Profile) -> None:
    context_of = builder.contexts.graft(part.contexts)
    tracks = [builder.track(labels) for labels in part.tracks.labels]
    for name, column in part.tracks.facts.items():
        for track, value in zip(tracks, column.tolist(), strict=True):
            builder.fact(name, track, value)
    for name, metric in part.metrics.items():
        builder.metric(name, metric.unit, metric.basis)
        for track in np.flatnonzero(metric.measured).tolist():
            _, contexts, values = Entries.joined(list(part.values.blocks(name, np.array([track]))))
            builder.add(name, tracks[track], context_of[contexts], values)
    builder.sources |= part.sources
    builder.source_stamps |= part.source_stamps


def _subjects(parts: Sequence[Profile], first_tracks: Sequence[int]) -> list[Subject]:
    """There is one for the job, or on hybrid CPUs one for each kind of core."""
    joined: dict[str, Subject] = {}
    for part, first_track in zip(parts, first_tracks, strict=True):
        for subject in part.subjects:
            so_far = joined.get(subject.pmu) or replace(subject, tracks=subject.tracks[:0], core_share=None)
            joined[subject.pmu] = replace(
                so_far,
                tracks=np.append(so_far.tracks, first_track + subject.tracks),
                seconds=max(so_far.seconds or 0, subject.seconds or 0) or None,
            )
    return list(joined.values())


def _timeline(parts: Sequence[Profile], first_tracks: Sequence[int]) -> Timeline | None:
    """Clocks differ between nodes, so each rank's time counts from its own start."""
    intervals = Intervals()
    for part, first_track in zip(parts, first_tracks, strict=True):
        if timeline := part.timeline:
            starts, ends = timeline.starts.tolist(), timeline.ends.tolist()
            for metric, entries in timeline.values.items():
                for track, interval, value in zip(*(column.tolist() for column in entries), strict=True):
                    intervals.spread(metric, first_track + track, starts[interval], ends[interval], value)
    return intervals.build()


def _warnings(parts: Sequence[Profile]) -> list[ProfileWarning]:
    """Say once what all ranks say alike. Of any other kind keep the first, with the ranks that have one."""
    repeats = Counter(warning for part in parts for warning in set(part.warnings))
    warnings = [warning for warning in parts[0].warnings if repeats[warning] == len(parts)]
    others: dict[tuple[str, int], list[tuple[int, str]]] = {}
    for part in parts:
        # One rank's warnings of a kind are about different things.
        earlier = Counter[str]()
        for warning in (each for each in part.warnings if repeats[each] < len(parts)):
            kind = warning.code, earlier[warning.code]
            others.setdefault(kind, []).append((min(ranks_of(part)), warning.message))
            earlier[warning.code] += 1
    for (code, _), ((rank, message), *more) in others.items():
        also = f" So too on ranks {listed(str(other) for other, _ in more)}." if more else ""
        warnings.append(ProfileWarning(code, f"Rank {rank}: {message}{also}"))
    return warnings
