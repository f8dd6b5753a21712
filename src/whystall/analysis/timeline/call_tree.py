"""Makes a Profile of spans, with each kernel, copy and gap under the code that caused it.

    ProfilerStep
    └─ train_step, at train.py:12
       ├─ aten::linear
       │  └─ aten::addmm
       │     ├─ ampere_sgemm_128x64_nn
       │     └─ (idle: launching)
       └─ (idle: in Python or other host code)

Each GPU is a track and a subject. All that lies under a user's Python frame counts as inlined in it, which
puts its cost on that frame's line.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from whystall.analysis.timeline.gpu import GpuWork, gpu_names
from whystall.analysis.timeline.host import MODEL, Host
from whystall.analysis.timeline.slices import slice_time
from whystall.hardware.cause_model import cause_model
from whystall.profile import ROOT, Basis, Kind, Profile, ProfileBuilder, ProfileWarning, Subject
from whystall.profile.arrays import Ints, sum_by
from whystall.profile.contexts import ContextsBuilder
from whystall.profile.spans import NONE, SpanKind, Spans, at
from whystall.symbols.user_code import Origin

GPU_TIME, ELAPSED, IDLE, HOST_TIME = "gpu_time", "elapsed", "gpu_idle", "host_time"
KERNEL_LAUNCHES, COPIED_BYTES = "kernel_launches", "copied_bytes"
_NEEDED = -2
_UNITS = {GPU_TIME: "ns", ELAPSED: "ns", IDLE: "ns", KERNEL_LAUNCHES: "launches", COPIED_BYTES: "bytes"}


def timeline_profile(
    spans: Spans, remedies: Mapping[str, str], warnings: Sequence[ProfileWarning] = ()
) -> Profile:
    """The spans must have a GPU."""
    builder, host = ProfileBuilder(), Host(spans)
    basis: Basis = "modelled" if spans.is_simulated else "measured"
    for name, unit in _UNITS.items():
        builder.metric(name, unit, basis)
    tree = _Tree(host, builder.contexts)
    for number, name in enumerate(gpu_names(spans)):
        work = GpuWork(host, number)
        track = builder.track({**work.gpu.labels, "gpu": str(work.gpu.number)})
        for metric, (contexts, values) in _values(work, tree).items():
            distinct, position = np.unique(contexts, return_inverse=True)
            builder.add(metric, track, distinct, sum_by(position, values.astype(float), len(distinct)))
        subject = Subject(name, "timeline", work.gpu.device, np.array([track]), MODEL, remedies)
        seconds = (work.last - work.first) / 1e9
        builder.subjects.append(replace(subject, seconds=seconds, is_simulated=spans.is_simulated))
    builder.main_metrics, builder.warnings = [GPU_TIME], list(warnings)
    return replace(builder.build(), spans=spans)


def host_profile(
    spans: Spans, name: str, remedies: Mapping[str, str], warnings: Sequence[ProfileWarning]
) -> Profile:
    """Without GPU work, give each thread's time by span."""
    builder, host = ProfileBuilder(), Host(spans)
    builder.metric(HOST_TIME, "ns")
    contexts = _Tree(host, builder.contexts).contexts_of(np.arange(len(spans)))
    for thread in np.unique(host.thread_of_lane[spans.lane]).tolist():
        rows = host.rows_of(thread)
        edges = np.sort(np.append(spans.start[rows], spans.end[rows]))
        innermost = spans.innermost(rows, edges[:-1], edges[1:])
        in_span = innermost != NONE
        lane = spans.lanes[thread]
        track = builder.track({"process": str(lane.process), "thread": lane.name.removeprefix("thread ")})
        builder.add(HOST_TIME, track, contexts[innermost[in_span]], np.diff(edges)[in_span])
    if not len(spans):
        builder.add(HOST_TIME, track := builder.track({}), [], [])
    seconds = int(spans.end.max()) / 1e9 if len(spans) else None
    tracks = np.arange(track + 1)
    builder.subjects = [
        Subject(
            name, "program", None, tracks, "program", remedies, seconds=seconds, has_parallel_tracks=False
        )
    ]
    builder.warnings = list(warnings)
    return builder.build()


def _values(work: GpuWork, tree: "_Tree") -> dict[str, tuple[Ints, Ints]]:
    """Give each metric's contexts and values."""
    slices, spans = slice_time(work), work.spans
    busy, idle = tree.contexts_of(work.rows), slices.select(slices.is_idle)
    # A gap before launched work lies beside that work, under the operator that launched it.
    is_delay = at(spans.gpu, idle.span) != NONE
    owners = np.where(is_delay, at(tree.parents, idle.span), idle.span)
    gaps = tree.gaps_under(tree.contexts_of(owners), idle.cause)
    values = {
        GPU_TIME: (busy, work.end - work.start),
        ELAPSED: (np.append(busy, gaps), slices.amount),
        IDLE: (gaps, idle.amount),
        KERNEL_LAUNCHES: (busy, work.is_kernel.astype(np.int64)),
    }
    is_copy = ~work.is_kernel & (spans.kind[work.rows] != SpanKind.MEMSET)
    if (sizes := spans.size[work.rows[is_copy]]).min(initial=0) != NONE:
        values[COPIED_BYTES] = (busy[is_copy], sizes)
    return values


class _Tree:
    """Adds the contexts of only those spans that have a cost."""

    def __init__(self, host: Host, contexts: ContextsBuilder) -> None:
        self._host, self._spans, self._contexts = host, host.spans, contexts
        spans = host.spans
        around_call = at(spans.nearest(spans.kind < SpanKind.CALL), spans.parent)
        self.parents = np.where(spans.gpu == NONE, spans.parent, around_call)
        """An activity lies right under its operator, since the call between them is always the same."""
        self._context_of_span = np.full(len(spans), NONE)
        self._under_a_line: set[int] = set()

    def contexts_of(self, rows: Ints) -> Ints:
        spans, known = self._spans, self._context_of_span
        pending, found = rows, []
        # Only the spans of one GPU are touched, so that many ranks take no more time each.
        while len(pending := np.unique(pending[(pending != NONE) & (known[pending] == NONE)])):
            known[pending] = _NEEDED
            found.append(pending)
            pending = self.parents[pending]
        needed = np.sort(np.concatenate([rows[:0], *found]))
        needed = needed[np.argsort(spans.depth[needed], kind="stable")]
        for level in np.split(needed, np.flatnonzero(np.diff(spans.depth[needed])) + 1):
            keys = at(known, self.parents[level], ROOT) << 32 | spans.label[level]
            distinct, position = np.unique(keys, return_inverse=True)
            added = [self._enter(*divmod(key, 1 << 32)) for key in distinct.tolist()]
            known[level] = np.array(added, np.int64)[position]
        return at(known, rows, ROOT)

    def gaps_under(self, parents: Ints, causes: Ints) -> Ints:
        titles = [node.title for node in cause_model(MODEL).cause]
        distinct, position = np.unique(parents << 32 | causes, return_inverse=True)
        pairs = (divmod(key, 1 << 32) for key in distinct.tolist())
        gaps = [self._frame(parent, f"(idle: {titles[cause]})") for parent, cause in pairs]
        return np.array(gaps, np.int64)[position]

    def _enter(self, parent: int, label: int) -> int:
        _, name, file, line, _ = self._spans.labels[label]
        origin = self._host.origins[label]
        frame = self._frame(parent, name, file, line, is_call=origin is Origin.USER)
        if origin < Origin.PACKAGE:
            return frame
        context = self._contexts.path([self._contexts.step(Kind.LINE, name, file, line)], frame)
        self._under_a_line.add(context)
        return context

    def _frame(self, parent: int, name: str, file: str = "", line: int = 0, *, is_call: bool = False) -> int:
        is_inlined = parent in self._under_a_line and not is_call
        step = self._contexts.step(Kind.INLINED if is_inlined else Kind.CALL, name, file, line)
        context = self._contexts.path([step], parent)
        if is_inlined:
            self._under_a_line.add(context)
        return context
