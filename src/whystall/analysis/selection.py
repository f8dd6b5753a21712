"""Chooses kernels, launches and tracks as the options ask, and sums the tracks that share a label."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from whystall.analysis.scan import CELLS_IN_A_BLOCK
from whystall.errors import ChoiceError, WhystallError
from whystall.profile import Entries, Profile, Subject, Tracks
from whystall.profile.arrays import Ints, sum_by
from whystall.symbols.names import short_name

# In "rank=0-3,8,thread=0", only the comma before a label and its `=` starts another condition.
_BETWEEN_CONDITIONS = re.compile(r"[, ]+(?=[A-Za-z]+ *=)")
_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


def select(profile: Profile, kernel: str | None, launch: int | None) -> list[Subject]:
    """Choose subjects by `--kernel` and `--launch`. Launches are counted over the whole input."""
    subjects = list(profile.subjects)
    if kernel is not None:
        subjects = [subject for subject in subjects if matches(kernel, subject.name)]
        if not subjects:
            names = dict.fromkeys(short_name(subject.name) for subject in profile.subjects)
            raise ChoiceError(f"no kernel matches '{kernel}'", names)
    if launch is None:
        return subjects
    if "launch" not in profile.tracks.labels[0]:
        problem = "this input does not tell launches apart; --kernel chooses"
        raise ChoiceError(problem, (subject.name for subject in subjects))
    for subject in subjects:
        if launch in subject.tracks.tolist():
            return [replace(subject, tracks=np.array([launch]))]
    launches = sorted((track, subject.name) for subject in subjects for track in subject.tracks.tolist())
    problem = f"there is no launch {launch}" + ("" if kernel is None else f" that matches '{kernel}'")
    raise ChoiceError(problem, (f"{track}  {short_name(name)}" for track, name in launches))


def matches(pattern: str, name: str) -> bool:
    """Tell whether a user's pattern matches a function's name, in full or as a report shortens it."""
    # A name pasted from the report matches, though its brackets and stars mean something in a pattern.
    if pattern in name:
        return True
    try:
        return any(re.search(pattern, spelling) for spelling in (name, short_name(name)))
    except re.error:
        return False


def select_tracks(profile: Profile, conditions: Sequence[str]) -> Ints:
    """Choose the tracks that meet every condition of `--tracks`, such as "rank=0-3,8"."""
    if conditions and profile.summary:
        raise WhystallError("the input holds only sums over all tracks, so none can be chosen")
    labels = profile.tracks.labels
    tracks = list(range(len(labels)))
    for text in conditions:
        for condition in _BETWEEN_CONDITIONS.split(text.strip()):
            tracks = _meeting(condition, tracks, labels)
    return np.array(tracks, dtype=np.int64)


def _meeting(condition: str, tracks: Sequence[int], labels: Sequence[Mapping[str, str]]) -> list[int]:
    label, _, choices = (part.strip() for part in condition.lower().partition("="))
    labelled = [track for track in tracks if label in labels[track]]
    if not labelled:
        raise _unknown_label(label, [labels[track] for track in tracks])
    kept = [track for track in labelled if not choices or _is_among(labels[track][label], choices)]
    if not kept:
        values = dict.fromkeys(f"{label}={labels[track][label]}" for track in labelled)
        raise ChoiceError(f"no track has {condition}", values)
    return kept


def _is_among(value: str, choices: str) -> bool:
    for choice in map(str.strip, choices.split(",")):
        bounds = _RANGE.fullmatch(choice)
        is_in_range = bounds and value.isdecimal() and int(bounds[1]) <= int(value) <= int(bounds[2])
        if is_in_range or value.lower() == choice:
            return True
    return False


def _unknown_label(label: str, labels: Sequence[Mapping[str, str]]) -> ChoiceError:
    known = dict.fromkeys(name for track in labels for name in track)
    return ChoiceError(f"no track has the label '{label}'", known)


def distinct_labels(labels: Sequence[Mapping[str, str]]) -> list[str]:
    """Name each track by the labels that tell it from the others, as in "rank 3, thread 1"."""
    shared = set.intersection(*(set(track.items()) for track in labels)) if len(labels) > 1 else set()
    return [", ".join(" ".join(pair) for pair in track.items() if pair not in shared) for track in labels]


# ---- `--per LABEL`


def check_label(profile: Profile, label: str, tracks: Ints | None = None) -> None:
    """Raise an error unless these tracks, or all tracks, can be summed by the label."""
    if profile.summary:
        raise WhystallError(f"the input holds only sums over all tracks, so it has none per {label}")
    labels = profile.tracks.labels
    if tracks is not None:
        labels = [labels[track] for track in tracks.tolist()]
    if not any(label in track for track in labels):
        raise _unknown_label(label, labels)


def group_by_label(labels: Sequence[Mapping[str, str]], label: str) -> dict[str, Ints]:
    """Map each value of a label to the positions that have it. Those without the label are left out."""
    positions = defaultdict[str, list[int]](list)
    for position, track in enumerate(labels):
        if label in track:
            positions[track[label]].append(position)
    return {value: np.array(group) for value, group in positions.items()}


def merge_tracks(profile: Profile, tracks: Ints, label: str) -> Profile:
    """Sum the tracks that have the same value of a label, for a view."""
    check_label(profile, label, tracks)
    groups = group_by_label([profile.tracks.labels[track] for track in tracks.tolist()], label)
    return sum_tracks(profile, [tracks[group] for group in groups.values()], [{label: v} for v in groups])


def sum_tracks(profile: Profile, groups: Sequence[Ints], labels: Sequence[Mapping[str, str]]) -> Profile:
    """Make a profile with one track for each group. It serves only views, and so has no subjects."""
    group_of = np.full(len(profile.tracks), -1)
    members = np.concatenate(groups)
    group_of[members] = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    metrics = {
        name: replace(
            metric,
            measured=sum_by(group_of[members], metric.measured[members].astype(float), len(groups)) > 0,
        )
        for name, metric in profile.metrics.items()
    }
    values = _SummedValues(profile, groups, group_of)
    unplaced_callees = {
        metric: entries._replace(track=group_of[entries.track]).select(group_of[entries.track] >= 0)
        for metric, entries in profile.unplaced_callees.items()
    }
    return replace(
        profile,
        tracks=Tracks(labels, {}),
        metrics=metrics,
        values=values,
        subjects=(),
        timeline=None,
        unplaced_callees=unplaced_callees,
    )


@dataclass(frozen=True)
class _SummedValues:
    """Gives the entries of each group of a profile's tracks as those of a single track."""

    profile: Profile
    groups: Sequence[Ints]
    group_of_track: Ints

    def blocks(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        groups = [self.groups[summed_track] for summed_track in tracks.tolist()]
        # Small groups are read together, since each reading takes time however little it gives.
        step = max(CELLS_IN_A_BLOCK // len(self.profile.contexts) // max(map(len, groups), default=1), 1)
        for start in range(0, len(groups), step):
            members = np.sort(np.concatenate(groups[start : start + step]))
            entries = Entries.joined(list(self.profile.values.blocks(metric, members)))
            yield self.profile.tracks.placed(entries)._replace(track=self.group_of_track[entries.track])
