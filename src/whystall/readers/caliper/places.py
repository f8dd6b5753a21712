"""The context of a record: its regions, below them its call stack, and last its kernel or sampled line."""

from collections.abc import Mapping, Sequence

from whystall.inputs import Input
from whystall.profile import ROOT, Frame
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.caliper import names
from whystall.readers.caliper.stream import Path, Record

OUTSIDE = "(outside any region)"
_UNNAMED = "(unnamed)"
_NOT_FOUND = ("", "UNKNOWN")
_FREE_STEPS = 100_000


class Places:
    def __init__(self, contexts: ContextsBuilder, file: Input) -> None:
        self._contexts, self._file = contexts, file
        self._known: dict[tuple[int, Path], int] = {}

    def region(self, regions: Sequence[Path]) -> int:
        context = ROOT
        for path in regions:
            context = self._under(context, path)
        return context or self._contexts.stack([Frame(OUTSIDE)])

    def innermost(self, record: Record) -> int:
        frame, module, stack = *_leaf(record.fields), record.stack
        if not (frame or stack):
            return self.region(record.regions)
        # A stack ends in the sampled function, or else in its caller.
        if frame and stack and stack.name == frame.function:
            stack = stack.outer
        context = self._under(self.region(record.regions) if record.regions else ROOT, stack)
        return self._contexts.stack([frame], parent=context, module=module) if frame else context

    def _under(self, base: int, path: Path | None) -> int:
        new = []
        while path and (base, path) not in self._known:
            new.append(path)
            path = path.outer
        context = self._known[base, path] if path else base
        for step in reversed(new):
            frame = Frame(step.name or _UNNAMED)
            context = self._known[base, step] = self._contexts.stack([frame], parent=context)
        # A stack is written once, and is repeated here under each region that has it.
        if len(self._known) > _FREE_STEPS + len(self._file.data) // 4:
            raise self._file.error("its regions and stacks combine into more contexts than the limit allows")
        return context


def _leaf(fields: Mapping[str, str]) -> tuple[Frame | None, str]:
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
    return Frame(function or "[unknown]", file, number), module
