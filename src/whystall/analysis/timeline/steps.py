"""Finds the steps on a GPU's timeline, and tells the warm-up from the steady ones.

The host runs ahead, so on the GPU a step lasts from the end of the last step's work to the end of its own.
"""

from typing import NamedTuple

import numpy as np

from whystall.analysis.timeline.gpu import GpuWork
from whystall.analysis.timeline.intervals import Intervals
from whystall.profile.arrays import Ints
from whystall.profile.spans import NONE, at

# The warm-up's steps are this much longer than the median of the later ones, and than the longest of them.
_OVER_MEDIAN, _OVER_LONGEST = 1.5, 1.2
_NO_EDGES = np.zeros(0, np.int64)


class Steps(NamedTuple):
    edges: Ints
    """Step n lasts from `edges[n]` to `edges[n + 1]`. There are none if the trace marks no steps."""
    phases: Ints
    """The warm-up starts, the steady part starts, and that ends. There are none without a warm-up."""

    @property
    def total(self) -> int:
        return max(len(self.edges) - 1, 0)


def find_steps(work: GpuWork) -> Steps:
    edges = _find_edges(work)
    if warm_up := _count_warm_up(np.diff(edges)):
        return Steps(edges, edges[[0, warm_up, -1]])
    phases = _find_named_warm_up(work)
    leaves_no_step = len(phases) and len(edges) > 1 and phases[1] > edges[-2]
    return Steps(edges, _NO_EDGES if leaves_no_step else phases)


def _find_edges(work: GpuWork) -> Ints:
    spans = work.spans
    process = spans.lanes[work.stream[0] if work.main_thread == NONE else work.main_thread].process
    marks = work.host.steps_of(process)
    # Of steps within steps, such as an optimizer's, only the outer ones count.
    marks = marks[spans.start[marks] >= np.maximum.accumulate(np.append(0, spans.end[marks]))[:-1]]
    launches = at(spans.start, work.call)
    step = np.searchsorted(spans.start[marks], launches, "right") - 1
    in_step = (work.call != NONE) & (launches <= at(spans.end[marks], step))
    if not in_step.any():
        return _NO_EDGES
    ends = np.zeros(len(marks), np.int64)
    np.maximum.at(ends, step[in_step], work.end[in_step])
    # Work that was launched before the first step delays its start, but start-up is no part of it.
    first_launched = np.flatnonzero(in_step)[0]
    before = work.end[:first_launched].max(initial=work.first)
    start = min(max(before, spans.start[marks[step[first_launched]]]), work.start[first_launched])
    return np.unique(np.maximum.accumulate(np.append(start, ends)))


def _find_named_warm_up(work: GpuWork) -> Ints:
    """Give the phases if the run's first kernels lie in ranges that the program itself calls a warm-up."""
    spans, rows = work.spans, work.host_rows
    marks = rows[work.host.has("warms_up", rows)]
    if not len(marks):
        return _NO_EDGES
    launches = at(spans.start, work.call)
    is_inside = Intervals(spans.start[marks], spans.end[marks]).within(launches, launches + 1) > 0
    kernels = np.flatnonzero(work.is_kernel)
    first = int(is_inside[kernels].argmax()) if len(kernels) else 0
    # This is 0 if no kernel is inside, or if none follows.
    count = int(is_inside[kernels[first:]].argmin()) if len(kernels) else 0
    if count <= first:
        return _NO_EDGES
    last, following = kernels[first + count - 1], kernels[first + count]
    range_end = spans.end[marks[spans.start[marks] <= launches[last]]].max()
    end = min(max(range_end, work.end[last]), work.start[following])
    return np.array([work.first, end, work.last])


def _count_warm_up(lengths: Ints) -> int:
    longest_from = np.maximum.accumulate(lengths[::-1])[::-1]
    counts = np.arange(1, len(lengths) // 2 + 1)
    stand_out = counts[np.minimum.accumulate(lengths)[counts - 1] > _OVER_LONGEST * longest_from[counts]]
    for count in stand_out[::-1].tolist():
        if lengths[:count].min() > _OVER_MEDIAN * np.median(lengths[count:]):
            return int(count)
    return 0
