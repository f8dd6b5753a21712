"""A kernel's issue slots over time."""

import numpy as np

from whystall.analysis.results import Breakdown, DutyCycle
from whystall.profile import Profile, Subject
from whystall.profile.arrays import sum_by

_METRICS = ("slots", "slots.resident", "slots.issued", "slots.useful")


def kernel_timeline(profile: Profile, subject: Subject) -> list[Breakdown]:
    timeline = profile.timeline
    if timeline is None or not all(metric in timeline.values for metric in _METRICS):
        return []
    slots, resident, issued, useful = (
        sum_by(interval, value * np.isin(track, subject.tracks), len(timeline.ends))
        for track, interval, value in map(timeline.values.__getitem__, _METRICS)
    )
    rows = []
    for n in np.flatnonzero(slots).tolist():
        amounts = {"issued": issued[n], "useful": useful[n], "idle_lanes": issued[n] - useful[n]}
        losses = {"stalled": resident[n] - issued[n], "idle": slots[n] - resident[n]}
        shares: dict[str, float | None] = {
            name: min(max(float(each / slots[n]), 0), 1) for name, each in (amounts | losses).items()
        }
        start, end = float(timeline.starts[n]), float(timeline.ends[n])
        weight, duty = float(slots[n] / slots.sum()), DutyCycle(shares["useful"], shares["issued"])
        rows.append(
            Breakdown(
                None, end - start, shares, [max(losses, key=losses.__getitem__)], weight, start, end, duty
            )
        )
    return rows
