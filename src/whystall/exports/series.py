"""The values that pprof, folded stacks and CSV hold: all that adds up, by subject, track, context and cause.

Those formats have no tree of causes, so a cause becomes a label of a metric. A GPU's `samples.*` become the
one metric `samples`, and a CPU's top-down tree becomes `topdown_slots`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.metrics import find_column, main_metric, seconds_in
from whystall.analysis.scan import CELLS_IN_A_BLOCK
from whystall.errors import ChoiceError, WhystallError
from whystall.exports.top_down import TopDown, report_warnings, top_downs
from whystall.profile import ROOT, Entries, Profile
from whystall.profile.arrays import Floats, Ints, Mask
from whystall.profile.launch_sums import sums_of

_SAMPLES, _TOP_DOWN = "samples", "topdown"
_NO_SUBJECT = -1
_MAX_LISTED_METRICS = 100
# Most metrics have values on few contexts, so several fit in the memory that a scan takes for one.
_METRICS_IN_A_BLOCK = 8

_UNIT_PREFIXES = {-9: "nano", -6: "micro", -3: "milli", 0: "", 3: "kilo", 6: "mega", 9: "giga"}
# In a total of this many units, one unit is too small a share for any tool to show.
_MIN_UNITS = 1e6
_MAX_UNITS = 2.0**62
_WHOLE_NUMBER_TOLERANCE = 1e-6


class Cause(NamedTuple):
    group: str = ""
    """On a CPU, this is the cause on level 1."""
    name: str = ""


class Series(NamedTuple):
    """These parallel columns hold the exclusive values of one metric and cause."""

    metric: str
    cause: Cause
    subject: Ints
    """These index `AdditiveMetrics.subject_names`."""
    track: Ints
    context: Ints
    value: Floats


class AdditiveMetrics:
    """Hands out a profile's values as series, a few tracks at a time."""

    def __init__(self, profile: Profile, cpu: CpuChoice) -> None:
        if not profile.metrics:
            raise WhystallError("the input has no metric that adds up")
        self.profile = profile
        self._subjects = _SubjectIndex(profile)
        self._top_downs = list(top_downs(profile, cpu))
        self.subject_names = [*(subject.name for subject in profile.subjects), ""]
        """The last name, which is empty, is that of the values that belong to no subject."""
        self.units = {_metric_name(top_down): top_down.unit for top_down in self._top_downs}
        """The keys are the names of all the metrics that can be exported."""
        self.units |= {_without_cause(name): metric.unit for name, metric in profile.metrics.items()}
        self.warnings = report_warnings(profile, self._top_downs)

    @property
    def default(self) -> str:
        """Name the metric that has the subjects' causes, or else the one that a view shows."""
        if self._top_downs:
            return _metric_name(self._top_downs[0])
        if _SAMPLES in self.units and all(subject.kind == "kernel" for subject in self.profile.subjects):
            return _SAMPLES
        return main_metric(self.profile)

    def find(self, wanted: str) -> str:
        """Resolve what a user gave for `--metric`. It may also name a family of metrics, or one member."""
        if wanted in self.units:
            return wanted
        if wanted == _TOP_DOWN and self._top_downs:
            return self.default
        try:
            metric, part = find_column(self.profile, wanted)
        except ChoiceError:
            raise self.choice_error(f"'{wanted}' names no metric, or several") from None
        if not self.profile.parts_of(metric) or part not in ("inclusive", "exclusive", "sum"):
            raise self.choice_error(f"'{wanted}' does not add up, so it cannot be exported")
        return metric

    def choice_error(self, problem: str) -> ChoiceError:
        return ChoiceError(problem, self.units, max_listed=_MAX_LISTED_METRICS)

    def unit(self, metric: str) -> str:
        if metric in self.units:
            return self.units[metric]
        return self.profile.metrics[self._members_of(metric)[0]].unit

    def measured(self, metric: str) -> Mask:
        """Mark the tracks on which the metric is known. On the others, no value must be written as 0."""
        mask = np.zeros(len(self.profile.tracks), dtype=bool)
        for member in self._members_of(metric):
            mask |= self.profile.metrics[member].measured
        for top_down in self._top_downs:
            if _metric_name(top_down) == metric:
                mask[top_down.measured_tracks] = True
        return mask

    def blocks(self, metrics: Collection[str]) -> Iterator[list[Series]]:
        """No track is in two blocks. A track that measured a metric has an entry for it, if only a 0."""
        members = [(metric, member) for metric in metrics for member in self._members_of(metric)]
        cells_per_metric = CELLS_IN_A_BLOCK * _METRICS_IN_A_BLOCK // max(len(members), _METRICS_IN_A_BLOCK)
        block_size = max(cells_per_metric // len(self.profile.contexts), 1)
        every_track = np.arange(len(self.profile.tracks))
        for start in range(0, len(every_track), block_size):
            tracks = every_track[start : start + block_size]
            block = [self._recorded_series(metric, member, tracks) for metric, member in members]
            for top_down in self._top_downs:
                if _metric_name(top_down) in metrics:
                    block += self._top_down_series(top_down, tracks)
            yield block

    def _members_of(self, metric: str) -> list[str]:
        if metric == _SAMPLES:
            return [name for name in self.profile.metrics if _without_cause(name) == _SAMPLES]
        return self.profile.parts_of(metric)

    def _recorded_series(self, metric: str, member: str, tracks: Ints) -> Series:
        profile = self.profile
        measured = tracks[profile.metrics[member].measured[tracks]]
        nonzero = Entries.joined(list(profile.values.blocks(member, measured)) if len(measured) else [])
        idle = np.setdiff1d(measured, nonzero.track)
        zeros = Entries(idle, np.full(len(idle), ROOT), np.zeros(len(idle)))
        entries = profile.tracks.placed(Entries.joined([nonzero, zeros]))
        cause = Cause(name=member.removeprefix(_without_cause(member)).removeprefix("."))
        return Series(metric, cause, self._subjects.of(member, entries), *entries)

    def _top_down_series(self, top_down: TopDown, tracks: Ints) -> Iterator[Series]:
        cells = top_down.cells
        rows = np.arange(*np.searchsorted(cells.track, [tracks[0], tracks[-1] + 1]))
        rows = rows[np.isin(cells.track[rows], top_down.measured_tracks)]
        number = next(n for n, subject in enumerate(self.profile.subjects) if subject is top_down.subject)
        columns = np.full(len(rows), number), cells.track[rows], cells.context[rows]
        for leaf in top_down.leaves:
            yield Series(_metric_name(top_down), Cause(leaf.group, leaf.cause), *columns, leaf.slots[rows])


def _metric_name(top_down: TopDown) -> str:
    return f"{_TOP_DOWN}_{top_down.unit}"


def _without_cause(metric: str) -> str:
    return _SAMPLES if metric.startswith(f"{_SAMPLES}.") else metric


class _SubjectIndex:
    """Finds the subject of a value. A subject has a part of the call tree, a kind of core, or tracks."""

    def __init__(self, profile: Profile) -> None:
        self._by_track = np.full(len(profile.tracks), _NO_SUBJECT)
        self._by_context = np.full(len(profile.contexts), _NO_SUBJECT)
        self._by_metric = defaultdict[str, list[tuple[int, Ints]]](list)
        is_hybrid = len({subject.pmu for subject in profile.subjects}) > 1
        for number, subject in enumerate(profile.subjects):
            if subject.roots is not None:
                for root in subject.roots.tolist():
                    self._by_context[root : profile.contexts.end[root]] = number
            elif subject.pmu and is_hybrid:
                # An event of no one kind of core, such as a clock, is left without a subject.
                for metric in {event.metric for event in subject.events if event.pmu == subject.pmu}:
                    self._by_metric[metric].append((number, subject.tracks))
            else:
                self._by_track[np.append(subject.tracks, sums_of(profile.tracks, subject.tracks))] = number

    def of(self, metric: str, entries: Entries) -> Ints:
        by_context = self._by_context[entries.context]
        subjects = np.where(by_context == _NO_SUBJECT, self._by_track[entries.track], by_context)
        for number, tracks in self._by_metric.get(metric, ()):
            subjects[np.isin(entries.track, tracks)] = number
        return subjects


# pprof and folded stacks hold only integers.


@dataclass
class IntegerScale:
    """Converts one metric's values to whole numbers of `unit`."""

    unit: str
    factor: float
    _remainder: float = 0.0

    def convert(self, values: Floats) -> Ints:
        """Carry each rounding error over to the next value, so that each value and the total are within 1."""
        scaled = values * self.factor
        nearest = np.rint(scaled)
        errors = np.cumsum(np.append(self._remainder, scaled - nearest))
        corrections = np.append(0, np.rint(errors[1:]))
        self._remainder = float(errors[-1] - corrections[-1])
        return np.asarray(nearest.astype(np.int64) + np.diff(corrections).astype(np.int64))


def integer_scales(metrics: AdditiveMetrics, names: Collection[str]) -> dict[str, IntegerScale]:
    """Choose a scale for each of these metrics. This reads all their values."""
    totals, fractional = dict.fromkeys(names, 0.0), set()
    for block in metrics.blocks(names):
        for series in block:
            sizes = np.abs(series.value)
            totals[series.metric] += float(sizes.sum())
            if (np.abs(sizes - np.rint(sizes)) > _WHOLE_NUMBER_TOLERANCE * sizes).any():
                fractional.add(series.metric)
    return {name: choose_scale(metrics.unit(name), totals[name], name in fractional) for name in names}


def choose_scale(unit: str, total: float, has_fractions: bool) -> IntegerScale:
    """Time becomes nanoseconds. Counts keep their unit, unless they are few and not whole, or too many."""
    seconds, power = seconds_in(unit), 0
    if seconds:
        unit, total, power = "seconds", total * seconds, -9
    while has_fractions and total / 10**power < _MIN_UNITS and power > min(_UNIT_PREFIXES):
        power -= 3
    while total / 10**power > _MAX_UNITS:
        power += 3
    return IntegerScale(_UNIT_PREFIXES.get(power, f"1e{power} ") + unit, (seconds or 1) * 10**-power)
