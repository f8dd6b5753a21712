"""What the host's spans mean: the cause that each stands for, and its place in the user's code."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

import numpy as np

from whystall.analysis.lines import Location
from whystall.hardware.cause_model import cause_model
from whystall.hardware.span_names import enclosing_cause, has_trait, origin_of_frame, own_cause
from whystall.profile.arrays import Ints, Mask, positions_by_key
from whystall.profile.spans import NONE, SpanKind, Spans, at
from whystall.symbols.user_code import Origin

MODEL = "timeline"


@cache
def cause_numbers() -> dict[str, int]:
    """Arrays hold a cause as its position in the model."""
    return {node.id: number for number, node in enumerate(cause_model(MODEL).cause)}


@cache
def leaf_causes() -> Mask:
    """Mark the causes that have no children."""
    nodes = cause_model(MODEL).cause
    parents = {node.parent for node in nodes}
    return np.array([node.id not in parents for node in nodes])


def is_any(causes: Ints, *names: str) -> Mask:
    return np.isin(causes, [cause_numbers()[name] for name in names])


class Host:
    """All the GPUs of a run share this."""

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self._traits: dict[str, Mask] = {}

    def has(self, trait: str, rows: Ints) -> Mask:
        """Tell whether each span has a trait of `hardware/span_names.toml`. NONE has none."""
        if trait not in self._traits:
            self._traits[trait] = np.array([*map(partial(has_trait, trait), self.spans.labels), False])
        return self._traits[trait][at(self.spans.label, rows)]

    def own_cause(self, rows: Ints) -> Ints:
        """Give the cause that each span stands for by itself. NONE stands for the host's own code."""
        return self._own_causes[at(self.spans.label, rows)]

    def cause(self, rows: Ints) -> Ints:
        """Give the cause of the time in each span. In the data loader, even an allocation is loading."""
        around = at(self._enclosing_causes, rows)
        return np.where(around == NONE, self.own_cause(rows), around)

    def ancestors(self, row: int) -> Iterator[int]:
        """Yield a span and those around it, innermost first."""
        while row != NONE:
            yield row
            row = int(self.spans.parent[row])

    @cached_property
    def thread_of_lane(self) -> Ints:
        """Map each lane to itself, but that of a backward pass to the thread that waits for it."""
        spans = self.spans
        adopted = np.flatnonzero((spans.gpu == NONE) & (spans.parent != NONE))
        adopted = adopted[spans.lane[spans.parent[adopted]] != spans.lane[adopted]]
        threads = np.arange(len(spans.lanes))
        threads[spans.lane[adopted]] = spans.lane[spans.parent[adopted]]
        return threads

    @cached_property
    def loader_calls(self) -> Ints:
        """Give for each span the outermost one of the data loader around it, or NONE."""
        return self.spans.outermost(is_any(self._enclosing_causes, "data_loader"))

    @cached_property
    def has_launched(self) -> Mask:
        """Tell whether each span is the call of a kernel or a copy."""
        calls = self.spans.parent[self.spans.gpu != NONE]
        return np.bincount(calls[calls != NONE], minlength=len(self.spans)) > 0

    def rows_of(self, thread: int) -> Ints:
        return self._rows_by_thread[thread - NONE]

    @cached_property
    def _rows_by_thread(self) -> list[Ints]:
        """The first list is that of NONE, and is empty."""
        return positions_by_key(self.thread_of_lane[self.spans.lane] - NONE, len(self.spans.lanes) - NONE)

    def steps_of(self, process: int) -> Ints:
        steps, processes = self._steps_and_processes
        return np.asarray(steps[processes == process])

    @cached_property
    def _steps_and_processes(self) -> tuple[Ints, Ints]:
        steps = np.flatnonzero(self.spans.kind == SpanKind.STEP)
        return steps, np.array([lane.process for lane in self.spans.lanes])[self.spans.lane[steps]]

    @cached_property
    def origins(self) -> list[Origin]:
        """Rank each label by how likely it is to be the user's code."""
        return list(map(origin_of_frame, self.spans.labels))

    def place(self, rows: Ints) -> Ints:
        """Give the label that says where each span is, or NONE.

        That is the innermost of the user's Python frames. Without one it is the outermost operator, which is
        the one that the user called, or else the innermost range, or else the span itself.
        """
        return at(self.spans.label, at(self._places, rows))

    def location(self, place: int) -> Location:
        if place == NONE:
            return Location(None, None, None)
        label = self.spans.labels[place]
        if self.origins[place] >= Origin.PACKAGE:
            return Location(label.file, label.line, label.name)
        return Location(None, None, label.name)

    @cached_property
    def _places(self) -> Ints:
        spans = self.spans
        origin = np.array(self.origins, np.int8)[spans.label]
        places = np.arange(len(spans))
        # Each search overrides those before it.
        for find, mask in (
            (spans.nearest, spans.kind == SpanKind.RANGE),
            (spans.outermost, spans.kind == SpanKind.OPERATOR),
            (spans.nearest, origin == Origin.PACKAGE),
            (spans.nearest, origin == Origin.USER),
        ):
            if mask.any():
                found = find(mask)
                places = np.where(found == NONE, places, found)
        return places

    @cached_property
    def _own_causes(self) -> Ints:
        return np.array([cause_numbers()[name] for name in (*map(own_cause, self.spans.labels), "host_code")])

    @cached_property
    def _enclosing_causes(self) -> Ints:
        causes = self.spans.by_label(lambda label: cause_numbers().get(enclosing_cause(label) or "", NONE))
        return at(causes, self.spans.nearest(causes != NONE)) if (causes != NONE).any() else causes
