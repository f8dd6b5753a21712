"""Sums the tracks that share a label, such as a rank's threads, into one track each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from whystall.errors import ChoiceError, WhystallError
from whystall.profile import ROOT, Entries, Profile, Tracks
from whystall.profile.arrays import Ints


def merge_tracks(profile: Profile, tracks: Ints, label: str) -> Profile:
    """For a view of those of the tracks that have the label. It has no subjects."""
    if profile.summary:
        raise WhystallError(f"the input holds only sums over all tracks, so it has none per {label}")
    labels, by_value = profile.tracks.labels, defaultdict[str, list[int]](list)
    for track in tracks.tolist():
        if label in labels[track]:
            by_value[labels[track][label]].append(track)
    if not by_value:
        names = dict.fromkeys(name for track in tracks.tolist() for name in labels[track])
        raise ChoiceError(f"no track has the label '{label}'", names)
    groups = [np.array(members) for members in by_value.values()]
    metrics = {
        name: replace(metric, measured=np.array([metric.measured[group].any() for group in groups]))
        for name, metric in profile.metrics.items()
    }
    return replace(
        profile,
        tracks=Tracks([{label: value} for value in by_value], {}),
        metrics=metrics,
        values=_MergedValues(profile, groups),
        subjects=(),
        timeline=None,
    )


@dataclass(frozen=True)
class _MergedValues:
    profile: Profile
    groups: Sequence[Ints]

    def blocks(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        homes = self.profile.tracks.homes
        for merged in tracks.tolist():
            parts = list(self.profile.values.blocks(metric, self.groups[merged]))
            track, context, value = Entries.joined(parts)
            if homes is not None:
                context = np.where(context == ROOT, homes[track], context)
            yield Entries(np.full_like(track, merged), context, value)
