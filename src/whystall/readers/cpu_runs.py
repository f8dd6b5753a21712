"""What the readers of CPU events share: kinds of core, sampled events, and shares that a tool worked out."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from whystall.profile import ProfileWarning, Subject
from whystall.profile.events import RECORDED, RECORDED_WEIGHT, UNRECORDED, Event, name_metrics
from whystall.profile.vocabulary import is_possible_share
from whystall.readers.run_files import MIN_SAMPLES, counted, listed

CLOCKS = ("cpu-clock", "task-clock")

_NOT_A_PROGRAM = ("", "swapper", "perf", "perf-exec")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_QUOTE_MARKS = re.compile(r"^ ?(?:> ?)+", re.MULTILINE)
_UNUSUAL_BLANK = re.compile("[\u00a0\u2009\u202f\ufeff]")


def strip_decoration(text: str) -> str:
    """Undo what a terminal, a mail or a web page did to pasted text."""
    return _UNUSUAL_BLANK.sub(" ", _QUOTE_MARKS.sub("", _COLOUR.sub("", text)))


def in_core_order(pmus: Iterable[str]) -> list[str]:
    """Sort kinds of core by name, but with the P-cores first."""
    return sorted(pmus, key=lambda pmu: (pmu != "cpu_core", pmu))


def by_core_type(run: Subject, events: Sequence[Event]) -> list[Subject]:
    """Split a run on a hybrid CPU into a subject for each kind of core.

    The events must have their metrics. Those of no core, such as the clock, belong to every subject.
    """
    pmus = in_core_order({event.pmu for event in events} - {""})
    if len(pmus) < 2 and not any(pmu.startswith("cpu_") for pmu in pmus):
        return [replace(run, events=events)]
    subjects = []
    for pmu in pmus:
        own_events = [event for event in events if event.pmu in (pmu, "")]
        subjects.append(replace(run, name=f"{run.name} [{pmu}]", events=own_events, pmu=pmu))
    return subjects


class SampledEvent(NamedTuple):
    event: Event
    unit: str
    samples: float
    """This is how many samples it has, or NaN if the input does not say."""


class SampledEvents:
    """Names the metrics of a run's sampled events, and chooses the main one.

    On a hybrid CPU perf opens an event once for each kind of core, and any one of them may have missed most
    of the run. So such an event gets one more metric, which is its sum over all kinds.
    """

    def __init__(self, sampled: Sequence[SampledEvent]) -> None:
        by_name = defaultdict[tuple[Event, str], dict[str, int]](dict)
        for index, (event, unit, _) in enumerate(sampled):
            if event.pmu:
                by_name[Event(event.name, modifiers=event.privilege), unit].setdefault(event.pmu, index)
        summed = {key: list(by_pmu.values()) for key, by_pmu in by_name.items() if len(by_pmu) > 1}
        sums = [
            SampledEvent(event, unit, sum(sampled[index].samples for index in indices))
            for (event, unit), indices in summed.items()
        ]
        unnamed = [*sampled, *sums]
        events = name_metrics([each.event for each in unnamed])
        named = [each._replace(event=event) for each, event in zip(unnamed, events, strict=True)]
        self.recorded, self.sums = named[: len(sampled)], named[len(sampled) :]
        self.metrics_of = [[each.event.metric] for each in self.recorded]
        """The samples of each recorded event count towards these metrics."""
        for total, indices in zip(self.sums, summed.values(), strict=True):
            for index in indices:
                self.metrics_of[index].append(total.event.metric)
        self.main = min(self.sums + self.recorded, key=_rank_as_main)

    def subjects(self, run: Subject, seconds_by_pmu: Mapping[str, float] | None = None) -> list[Subject]:
        """Give a subject for each kind of core. If all sampled the same events, the whole run comes first.

        Other events are those of a top-down tree, which has a meaning only for one kind of core.
        """
        events = [each.event for each in self.recorded]
        subjects = by_core_type(run, events)
        weights = seconds_by_pmu or self._samples_by_pmu()
        if len(subjects) > 1 and (total := sum(weights.values())) > 0:
            subjects = [replace(each, core_share=weights.get(each.pmu, 0) / total) for each in subjects]
        if self.sums and all(
            len(metrics) > 1 for e, metrics in zip(events, self.metrics_of, strict=True) if e.pmu
        ):
            of_all_cores = [event for event in events if not event.pmu] + [each.event for each in self.sums]
            subjects.insert(0, replace(run, events=of_all_cores))
        return subjects

    def _samples_by_pmu(self) -> dict[str, float]:
        """Without times, the samples of an event that all kinds of core have tell where the time went."""
        if not self.sums:
            return {}
        shared = min(self.sums, key=_rank_as_main).event.metric
        pairs = zip(self.recorded, self.metrics_of, strict=True)
        return {each.event.pmu: each.samples for each, metrics in pairs if shared in metrics}

    def warnings(self) -> list[ProfileWarning]:
        if not self.main.samples < MIN_SAMPLES:
            return []
        message = (
            f"{self.main.event.metric} has only {counted(int(self.main.samples), 'sample')}, so shares are "
            "rough. Run for longer, or sample more often: `whystall record cpu --frequency`, or "
            "`perf record -F`."
        )
        return [ProfileWarning("few-samples", message)]


def costliest_command(costs: Mapping[str, float]) -> str:
    """Prefer any program to the idle task, and to perf itself."""
    return max(costs, key=lambda name: (name not in _NOT_A_PROGRAM, costs[name]), default="")


def unit_of_periods(event: Event) -> str:
    return "ns" if event.name in CLOCKS else "cycles" if _is_cycles(event) else "events"


def _rank_as_main(sampled: SampledEvent) -> tuple[bool, ...]:
    """Prefer the clock and then cycles, among the events that have samples."""
    return sampled.samples == 0, sampled.event.name not in CLOCKS, not _is_cycles(sampled.event)


def _is_cycles(event: Event) -> bool:
    # The CPUs' tables take long to load, and this module is imported to recognise any text.
    from whystall.hardware.cpu import event_key

    return event_key(event.name) == "cycles"


class RecordedShares:
    """Turns the shares that another tool worked out into amounts that add up over tracks and time."""

    def __init__(self) -> None:
        self._impossible: dict[str, float] = {}

    def weigh(self, shares: Mapping[str, float], weight: float, causes: Collection[str]) -> dict[str, float]:
        """Give the amount to add to each metric for the shares of one track in one stretch of time.

        `causes` are all that the track ever has. One that is absent here, NaN or impossible is unrecorded.
        """
        amounts = {RECORDED_WEIGHT: weight}
        for cause in causes:
            share = shares.get(cause, math.nan)
            if is_possible_share(share):
                amounts[f"{RECORDED}.{cause}"] = min(max(share, 0), 1) * weight
            else:
                amounts[f"{UNRECORDED}.{cause}"] = weight
                if not math.isnan(share):
                    self._impossible.setdefault(cause, share)
        return amounts

    def warnings(self) -> list[ProfileWarning]:
        """Name the impossible shares among all that were weighed."""
        if not self._impossible:
            return []
        shares = listed(f"{cause} {share:,.1%}" for cause, share in self._impossible.items())
        message = f"Impossible values in the input are left out: {shares}. Doubt those beside them."
        return [ProfileWarning("impossible-values", message)]
