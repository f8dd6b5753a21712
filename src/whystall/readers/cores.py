"""The subjects of a run on a CPU: one, or one for each kind of core."""

from collections.abc import Sequence
from dataclasses import replace

from whystall.profile import Subject
from whystall.profile.events import Event


def by_core_type(run: Subject, events: Sequence[Event]) -> list[Subject]:
    """The events have their metrics. Those of no core, such as the clock, belong to every subject."""
    pmus = sorted({event.pmu for event in events} - {""}, key=lambda pmu: (pmu != "cpu_core", pmu))
    if len(pmus) < 2 and not any(pmu.startswith("cpu_") for pmu in pmus):
        return [replace(run, events=events)]
    return [
        replace(run, name=f"{run.name} [{pmu}]", events=[e for e in events if e.pmu in (pmu, "")], pmu=pmu)
        for pmu in pmus
    ]
