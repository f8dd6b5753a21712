"""The context of a record: its regions, below them its call stack, and last its kernel or sampled line."""

from collections.abc import Mapping, Sequence

from whystall.inputs import Input
from whystall.limits import Allowance
from whystall.profile import ROOT, Frame, Kind
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.caliper import names
from whystall.readers.caliper.stream import Path, Record
from whystall.symbols.names import UNKNOWN

_OUTSIDE = "(outside any region)"
_UNNAMED = "(unnamed)"
_NOT_FOUND = ("", "UNKNOWN")
# A stack is written once, and is repeated here under each region that has it.
_CONTEXTS_ALWAYS_ALLOWED, _BYTES_FOR_EACH_CONTEXT = 100_000, 4


class Places:
    def __init__(self, contexts: ContextsBuilder) -> None:
        self._contexts = contexts
        self._spots: dict[tuple[int, Frame, str], int] = {}
        self._known: dict[tuple[int, Path], int] = {}

    def start(self, file: Input) -> None:
        most = _CONTEXTS_ALWAYS_ALLOWED + len(file.data) // _BYTES_FOR_EACH_CONTEXT
        self._allowance, self._known = Allowance(most, "contexts", file.error), {}

    def region(self, regions: Sequence[Path]) -> int:
        context = ROOT
        for path in regions:
            context = self._under(context, path)
        return context or self._contexts.stack([Frame(_OUTSIDE)])

    def innermost(self, record: Record) -> int:
        stack = record.stack
        frame, module = _leaf(record.fields, stack)
        if not (frame or stack):
            return self.region(record.regions)
        # A stack ends in the sampled function, or else in its caller.
        if frame and stack and stack.name == frame.function:
            stack = stack.outer
        context = self._under(self.region(record.regions) if record.regions else ROOT, stack)
        return self._spot(context, frame, module) if frame else context

    def _spot(self, caller: int, frame: Frame, module: str) -> int:
        """Callers have no module, so one on the frame would split a function into two rows."""
        call = self._contexts.stack([Frame(frame.function)], parent=caller)
        if not (frame.line or module):
            return call
        if (key := (call, frame, module)) not in self._spots:
            kind, file = (Kind.LINE, frame.file) if frame.line else (Kind.INSTRUCTION, "")
            self._spots[key] = self._contexts.node(call, kind, file=file, line=frame.line, module=module)
        return self._spots[key]

    def _under(self, base: int, path: Path | None) -> int:
        new = []
        while path and (base, path) not in self._known:
            new.append(path)
            path = path.outer
        self._allowance.spend(len(new))
        context = self._known[base, path] if path else base
        for step in reversed(new):
            frame = Frame(step.name or _UNNAMED)
            context = self._known[base, step] = self._contexts.stack([frame], parent=context)
        return context


def _leaf(fields: Mapping[str, str], stack: Path | None) -> tuple[Frame | None, str]:
    """With its module."""
    if kernel := names.first_of(names.KERNELS, fields):
        return Frame(kernel), ""
    if activity := names.first_of(names.ACTIVITIES, fields):
        return Frame(f"(GPU {activity})"), ""
    file, _, line = fields.get(names.LOCATION, "").rpartition(":")
    function, module, file = (
        "" if text in _NOT_FOUND else text
        for text in (
            fields.get(names.FUNCTION, ""),
            fields.get(names.MODULE, ""),
            fields.get(names.FILE, file),
        )
    )
    if not (function or module or file):
        return None, ""
    number = names.whole_number(fields.get(names.LINE, line)) if file else 0
    return Frame(function or (stack and stack.name) or UNKNOWN, file, number), module
