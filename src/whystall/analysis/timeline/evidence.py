"""All that is known of one GPU's timeline, each part computed when it is first asked for."""

from functools import cached_property

import numpy as np

from whystall.analysis.timeline.gpu import GpuWork, gpu_names
from whystall.analysis.timeline.host import MODEL, Host, cause_numbers
from whystall.analysis.timeline.ranks import Lateness, find_lateness
from whystall.analysis.timeline.replay import Replay
from whystall.analysis.timeline.slices import Slices, slice_time
from whystall.analysis.timeline.steps import Steps, find_steps
from whystall.hardware.cause_model import cause_model
from whystall.profile.arrays import Floats, Ints, sum_by
from whystall.profile.spans import Spans


class Run:
    """The GPUs of one run."""

    def __init__(self, spans: Spans) -> None:
        host = Host(spans)
        self.gpus = [GpuEvidence(self, GpuWork(host, n), name) for n, name in enumerate(gpu_names(spans))]
        self.total_length = sum(gpu.length for gpu in self.gpus)

    @cached_property
    def lateness(self) -> Lateness:
        return find_lateness([gpu.work for gpu in self.gpus])


class GpuEvidence:
    def __init__(self, run: Run, work: GpuWork, name: str) -> None:
        self.run, self.work, self.name = run, work, name
        self.replay = Replay(work)
        self.length = work.last - work.first

    @cached_property
    def slices(self) -> Slices:
        return slice_time(self.work)

    @cached_property
    def steps(self) -> Steps:
        return find_steps(self.work)

    @cached_property
    def steady_from(self) -> int:
        """Advice is about the time from here on, since a longer run repeats only that."""
        return int(self.steps.phases[1]) if len(self.steps.phases) else self.work.first

    @cached_property
    def steady(self) -> Slices:
        return self.slices.select(self.slices.start >= self.steady_from)

    @cached_property
    def steady_amounts(self) -> Floats:
        return amounts_by_cause(self.steady, np.zeros(len(self.steady.start), np.int64), 1)[:, 0]


def amounts_by_cause(slices: Slices, part: Ints, parts: int) -> Floats:
    """Give a row for each cause, with its children's time, and a column for each part of the slices."""
    nodes = cause_model(MODEL).cause
    amounts = sum_by(slices.cause * parts + part, slices.amount.astype(float), len(nodes) * parts)
    amounts = amounts.reshape(len(nodes), parts)
    for number, node in reversed(list(enumerate(nodes))):
        if node.parent:
            amounts[cause_numbers()[node.parent]] += amounts[number]
    return amounts
