"""Sums a run's events for the whole, and for each track, interval or group of contexts."""

from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from whystall.analysis.cpu.counters import Parts
from whystall.analysis.scan import Scanner
from whystall.analysis.time_units import seconds_in
from whystall.profile import ROOT, Subject
from whystall.profile.arrays import Floats, Ints, sum_by

_CLOCKS = ("task-clock", "cpu-clock", "time")


class Run:
    def __init__(self, scanner: Scanner, subject: Subject) -> None:
        self.profile, self.subject, self._scanner = scanner.profile, subject, scanner
        self.counted = [event for event in subject.events if self.has(event.metric)]
        """The events that have counts."""
        self.operands = [event for event in self.counted if self._unit(event.metric) != "samples"]
        """Those that formulas may use. Samples without their periods do not say how often it happened."""

    def total(self, metric: str) -> float:
        """As recorded."""
        return float(self._scanner.costs(metric).inclusive[ROOT])

    @cached_property
    def scales(self) -> dict[str, float]:
        """The samples of groups that took turns are not scaled up. Their leaders show by how much to."""
        uses = Counter((event.name, event.privilege) for event in self.counted)
        leader = next((key for key, count in uses.items() if count > 1 and self.subject.is_sampled), None)
        scales, totals = {}, []
        for event in self.counted:
            if (event.name, event.privilege) == leader:
                totals.append(self.total(event.metric))
            if totals:
                scales[event.metric] = max(totals[0], 1) / totals[-1] if totals[-1] else np.nan
        return scales

    @cached_property
    def is_unused_core(self) -> bool:
        """Whether this is a hybrid's kind of core that the program never ran on."""
        own = (event for event in self.counted if event.pmu)
        return bool(self.subject.pmu) and not any(self.total(event.metric) for event in own)

    @property
    def has_only_clocks(self) -> bool:
        return all(event.name in _CLOCKS for event in self.operands)

    @cached_property
    def has_places(self) -> bool:
        return any(self._scanner.costs(event.metric).exclusive[ROOT + 1 :].any() for event in self.counted)

    def whole(self) -> Parts:
        return self._parts(lambda metric: np.array([self.total(metric)]), np.array([self._elapsed]))

    def tracks(self) -> Parts:
        tracks, everywhere = self.subject.tracks, [np.ones(len(self.profile.contexts))]

        def counts(metric: str) -> Floats:
            is_measured = self.profile.metrics[metric].measured[tracks]
            return np.where(is_measured, self._scanner.by_track(metric, everywhere)[0], np.nan)

        return self._parts(counts, None, len(tracks))

    def groups(self, group: Ints, size: int) -> Parts:
        """`group` is that of each context, or -1."""
        has_group = group >= 0

        def counts(metric: str) -> Floats:
            return sum_by(group[has_group], self._scanner.costs(metric).exclusive[has_group], size)

        return self._parts(counts, None, size)

    def less(self, parts: Parts, fraction: float) -> Parts:
        """For each of the parts, the run without that much of it."""
        whole = self.whole()
        return parts._replace(counts=lambda metric: whole.counts(metric) - fraction * parts.counts(metric))

    def intervals(self) -> Parts | None:
        timeline = self.profile.timeline
        if timeline is None:
            return None
        size = len(timeline.ends)

        def counts(metric: str) -> Floats:
            if metric not in timeline.values:
                return np.full(size, np.nan)
            track, interval, value = timeline.values[metric]
            is_ours = np.isin(track, self.subject.tracks)
            is_known = np.bincount(interval[is_ours], minlength=size) > 0
            return np.where(is_known, sum_by(interval[is_ours], value[is_ours], size), np.nan)

        return self._parts(counts, timeline.ends - timeline.starts)

    @property
    def _elapsed(self) -> float:
        return np.nan if self.subject.seconds is None else self.subject.seconds

    def _parts(self, counts: Callable[[str], Floats], seconds: Floats | None, size: int = 1) -> Parts:
        """Without a length of their own, parts last as long as they ran."""
        clock = next((name for name in _CLOCKS if self.has(name)), None)
        scale = seconds_in(self._unit(clock)) if clock else None
        size = size if seconds is None else len(seconds)
        running = counts(clock) * scale if clock and scale else np.full(size, np.nan)
        scaled = cache(lambda metric: counts(metric) * self.scales.get(metric, 1))
        return Parts(running if seconds is None else seconds, running, scaled)

    def _unit(self, metric: str) -> str:
        return self.profile.metrics[metric].unit

    def has(self, metric: str) -> bool:
        """Whether any of its tracks measured it."""
        return metric in self.profile.metrics and len(self._scanner.measured(metric)) > 0
