"""Spans: what each thread and each stream of a GPU did, and when.

    thread   |──────────── step ────────────|        A host span's parent is the span around it.
               |─ aten::mm ─|  |─ aten::item ─|
                 |launch|         |── copy ──|
    stream            |─── gemm ───|  |copy|         A GPU span's parent is the call that launched it.

Times are whole nanoseconds since the first span began.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Ints, Mask, positions_by_key

NONE = -1
"""This stands for no span, no GPU, or a size or id that is not known."""
MAX_TIME = 1 << 60


class SpanKind(IntEnum):
    """Of two host spans with the same start and end, the one that is listed first here holds the other."""

    STEP = 0
    """This is one round of the program's main loop."""
    FRAME = 1
    """This is a call of a Python function."""
    RANGE = 2
    """The user or a library named this stretch."""
    OPERATOR = 3
    CALL = 4
    """This is a call of the GPU's runtime or driver, of MPI, or of the operating system."""
    OVERHEAD = 5
    """The profiler or the driver did this by itself."""
    KERNEL = 6
    COPY_TO_DEVICE = 7
    COPY_TO_HOST = 8
    COPY_ON_DEVICE = 9
    COPY_BETWEEN_DEVICES = 10
    OTHER_COPY = 11
    MEMSET = 12


class HostMemory(IntEnum):
    """The memory at the host's end of a copy."""

    UNKNOWN = 0
    PAGEABLE = 1
    PINNED = 2


class Label(NamedTuple):
    """What a span is. Many spans share one label."""

    kind: SpanKind
    name: str
    file: str = ""
    line: int = 0
    memory: HostMemory = HostMemory.UNKNOWN


class Lane(NamedTuple):
    """A thread of the host, or a stream of a GPU."""

    name: str
    process: int
    gpu: int = NONE


class Gpu(NamedTuple):
    """A GPU as one recording saw it. Each rank's file has its own, whatever their numbers."""

    number: int
    device: str | None = None
    capability: float | None = None
    """This is NVIDIA's compute capability, as in 8.6."""
    labels: Mapping[str, str] = {}
    """These tell its recording from the others, as `rank` does."""


@dataclass(frozen=True, eq=False)
class Spans:
    """The columns have a row for each span. Host spans come first, and either sort is in order of starts."""

    start: Ints
    end: Ints
    lane: Ints
    label: Ints
    parent: Ints
    """A parent is a host span in an earlier row, or NONE."""
    size: Ints
    """A copy or a memset moved this many bytes."""
    labels: Sequence[Label]
    lanes: Sequence[Lane]
    gpus: Sequence[Gpu]
    """Each has at least one span."""
    is_simulated: bool = False

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def kind(self) -> Ints:
        return self.by_label(lambda label: label.kind)

    @cached_property
    def gpu(self) -> Ints:
        return np.array([lane.gpu for lane in self.lanes], np.int64)[self.lane]

    def rows_of_gpu(self, number: int) -> Ints:
        return self._rows_by_gpu[number - NONE]

    @cached_property
    def _rows_by_gpu(self) -> list[Ints]:
        return positions_by_key(self.gpu - NONE, len(self.gpus) - NONE)

    @cached_property
    def depth(self) -> Ints:
        """Count each span's ancestors."""
        depth, above = (self.parent != NONE).astype(np.int64), self.parent.copy()
        # Each round doubles the distance covered.
        while len(rows := np.flatnonzero(above != NONE)):
            depth[rows] += depth[above[rows]]
            above[rows] = above[above[rows]]
        return np.asarray(depth)

    def by_label(self, value_of: Callable[[Label], int], rows: Ints | slice = slice(None)) -> Ints:
        """Evaluate a function once for each label, and give its value for each of these spans."""
        return np.array(list(map(value_of, self.labels)), np.int64)[self.label[rows]]

    def nearest(self, mask: Mask) -> Ints:
        """Find for each span the closest of itself and its ancestors in the mask, or else NONE."""
        found = np.where(mask, np.arange(len(self)), self.parent)
        rows = np.flatnonzero(~mask)
        while len(rows := rows[(found[rows] != NONE) & ~mask[found[rows]]]):
            found[rows] = found[found[rows]]
        return found

    def outermost(self, mask: Mask) -> Ints:
        """Find for each span the farthest of itself and its ancestors in the mask, or else NONE."""
        has_one_above = at(self.nearest(mask), self.parent) != NONE
        return self.nearest(mask & ~has_one_above)

    def innermost(self, rows: Ints, starts: Ints, ends: Ints) -> Ints:
        """Find the innermost span around each stretch of time, or NONE. `rows` are those of one thread."""
        found = at(rows, np.searchsorted(self.start[rows], starts, "right") - 1)

        def lacking_above(stretches: Ints, above: Ints) -> Ints:
            """Keep the stretches for which this ancestor ends too soon, as all spans below it then do."""
            return stretches[at(self.end, above[found[stretches]], MAX_TIME) < ends[stretches]]

        # Each table leads twice as far up as the last, so deep nesting takes few rounds.
        pending = far = np.flatnonzero(at(self.end, found, MAX_TIME) < ends)
        tables = [self.parent]
        while len(far := lacking_above(far, tables[-1])):
            tables.append(at(tables[-1], tables[-1]))
        for above in reversed(tables[:-1]):
            climbing = lacking_above(pending, above)
            found[climbing] = above[found[climbing]]
        found[pending] = self.parent[found[pending]]
        return found


def at(column: Ints, rows: Ints, default: int = NONE) -> Ints:
    """Look up rows of a column, some of which may be NONE."""
    return np.where(rows == NONE, default, column[rows]) if len(column) else np.full(len(rows), default)


def copy_label(kind: SpanKind, memory: HostMemory = HostMemory.UNKNOWN) -> Label:
    """Name a copy or a memset as the PyTorch profiler does, for an input that gives it no name."""
    host = "Host" if memory is HostMemory.UNKNOWN else memory.name.title()
    names = {
        SpanKind.COPY_TO_DEVICE: f"Memcpy HtoD ({host} -> Device)",
        SpanKind.COPY_TO_HOST: f"Memcpy DtoH (Device -> {host})",
        SpanKind.COPY_ON_DEVICE: "Memcpy DtoD (Device -> Device)",
        SpanKind.COPY_BETWEEN_DEVICES: "Memcpy PtoP (Device -> Device)",
        SpanKind.OTHER_COPY: "Memcpy",
        SpanKind.MEMSET: "Memset (Device)",
    }
    has_host_end = kind in (SpanKind.COPY_TO_DEVICE, SpanKind.COPY_TO_HOST)
    return Label(kind, names[kind], memory=memory if has_host_end else HostMemory.UNKNOWN)
