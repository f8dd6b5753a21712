"""One GPU's work: its kernels, copies and memsets, and when the host launched each."""

from functools import cached_property

import numpy as np

from whystall.analysis.timeline.host import Host, cause_numbers, is_any
from whystall.analysis.timeline.intervals import Intervals
from whystall.hardware.span_names import has_trait
from whystall.profile.arrays import Ints, Mask
from whystall.profile.spans import NONE, HostMemory, Label, SpanKind, Spans, at

_COPY_CAUSES = {
    SpanKind.COPY_TO_DEVICE: "to_device",
    SpanKind.COPY_TO_HOST: "to_host",
    SpanKind.COPY_ON_DEVICE: "on_device",
    SpanKind.COPY_BETWEEN_DEVICES: "between_devices",
    SpanKind.MEMSET: "memsets",
}


class GpuWork:
    """The columns have a row for each activity, in order of their starts. An activity is a GPU's span."""

    def __init__(self, host: Host, number: int) -> None:
        self.host, self.spans, self.number = host, host.spans, number
        spans = self.spans
        self.gpu = spans.gpus[number]
        self.rows = spans.rows_of_gpu(number)
        """These are the activities' rows in `spans`."""
        self.start, self.end = spans.start[self.rows], spans.end[self.rows]
        self.stream, self.call = spans.lane[self.rows], spans.parent[self.rows]
        self.cause = spans.by_label(lambda label: cause_numbers()[_cause_of(label)], self.rows)
        self.first, self.last = int(self.start[0]), int(self.end.max())

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def is_kernel(self) -> Mask:
        return is_any(self.cause, "compute", "communication")

    def covered_by(self, mask: Mask) -> Intervals:
        return Intervals(self.start[mask], self.end[mask])

    @cached_property
    def busy(self) -> Intervals:
        return Intervals(self.start, self.end)

    def idle_within(self, starts: Ints, ends: Ints) -> Ints:
        starts, ends = (np.clip(times, self.first, self.last) for times in (starts, ends))
        return ends - starts - self.busy.within(starts, ends)

    @cached_property
    def previous(self) -> Ints:
        """Give the activity before each on its stream, or NONE."""
        order = np.argsort(self.stream, kind="stable")
        previous = np.full(len(self), NONE)
        previous[order[1:]] = np.where(np.diff(self.stream[order]) == 0, order[:-1], NONE)
        return previous

    @cached_property
    def launched(self) -> Ints:
        """Give the time by which the host had launched each activity, or NONE.

        That is when its call returned, unless it started sooner.
        """
        return np.minimum(at(self.spans.end, self.call), self.start)

    @cached_property
    def thread(self) -> Ints:
        """Give the thread that launched each activity, or NONE."""
        return at(self.host.thread_of_lane, at(self.spans.lane, self.call))

    @cached_property
    def main_thread(self) -> int:
        """Give the thread that launched most, or NONE."""
        known = self.thread[self.thread != NONE]
        return int(np.bincount(known).argmax()) if len(known) else NONE

    @cached_property
    def host_rows(self) -> Ints:
        return self.host.rows_of(self.main_thread)

    @cached_property
    def _by_end(self) -> Ints:
        return np.argsort(self.end, kind="stable")

    def last_ended(self, times: Ints) -> Ints:
        """Find the activity that ended last by each time, or NONE."""
        return at(self._by_end, np.searchsorted(self.end[self._by_end], times, "right") - 1)


def _cause_of(label: Label) -> str:
    if label.kind is SpanKind.KERNEL:
        return "communication" if has_trait("communicates", label) else "compute"
    cause = _COPY_CAUSES.get(label.kind, "other_copies")
    is_split = cause in ("to_device", "to_host") and label.memory is not HostMemory.UNKNOWN
    return f"{cause}_{label.memory.name.lower()}" if is_split else cause


def gpu_names(spans: Spans) -> list[str]:
    """Name each GPU by its number, and by its rank or file too if another has the same number."""
    plain = [f"GPU {gpu.number}" for gpu in spans.gpus]
    if len(set(plain)) == len(plain):
        return plain
    for key in ("rank", "file"):
        names = [f"GPU {gpu.number} of {key} {gpu.labels.get(key)}" for gpu in spans.gpus]
        if len(set(names)) == len(names) and all(key in gpu.labels for gpu in spans.gpus):
            return names
    return [f"{name} of recording {number}" for number, name in enumerate(plain, 1)]
