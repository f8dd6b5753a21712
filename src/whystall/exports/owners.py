"""Which subject a value belongs to."""

from collections import defaultdict

import numpy as np

from whystall.profile import Entries, Profile
from whystall.profile.arrays import Ints
from whystall.profile.launch_sums import sums_of

NOBODY = -1


class Owners:
    """A subject has tracks, a part of the call tree or a kind of core. A clock is of no one kind of core."""

    def __init__(self, profile: Profile) -> None:
        self.names = [*(subject.name for subject in profile.subjects), ""]
        """By a subject's position, or by NOBODY."""
        self._by_track = np.full(len(profile.tracks), NOBODY)
        self._by_context = np.full(len(profile.contexts), NOBODY)
        self._by_metric = defaultdict[str, list[tuple[int, Ints]]](list)
        is_hybrid = len({subject.pmu for subject in profile.subjects}) > 1
        for number, subject in enumerate(profile.subjects):
            if subject.roots is not None:
                for root in subject.roots.tolist():
                    self._by_context[root : profile.contexts.end[root]] = number
            elif subject.pmu and is_hybrid:
                for metric in {event.metric for event in subject.events if event.pmu == subject.pmu}:
                    self._by_metric[metric].append((number, subject.tracks))
            else:
                self._by_track[np.append(subject.tracks, sums_of(profile.tracks, subject.tracks))] = number

    def of(self, metric: str, entries: Entries) -> Ints:
        in_tree = self._by_context[entries.context]
        owners = np.where(in_tree == NOBODY, self._by_track[entries.track], in_tree)
        for number, tracks in self._by_metric.get(metric, ()):
            owners[np.isin(entries.track, tracks)] = number
        return owners
