"""From regions and calling contexts to the contexts of a profile."""

from whystall.profile import ROOT, Kind
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.otf2.definitions import Definitions, TraceError
from whystall.readers.scorep import add_call

_UNDEFINED = 2**32 - 1


class Paths:
    """Holds one context for each distinct call path, shared by all locations."""

    def __init__(self, definitions: Definitions, contexts: ContextsBuilder) -> None:
        self._definitions, self._contexts = definitions, contexts
        self._calls: dict[tuple[int, int], int] = {}
        self._lines: dict[tuple[int, int], int] = {}
        self._resolved = {_UNDEFINED: ROOT}

    def call(self, parent: int, region: int) -> int:
        if (parent, region) not in self._calls:
            row, text = self._definitions.regions[region], self._definitions.text
            name = text(row.name) or text(row.symbol) or f"<region {region}>"
            file, line = text(row.file), row.line % _UNDEFINED
            self._calls[parent, region] = add_call(self._contexts, parent, name, file, line)
        return self._calls[parent, region]

    def of(self, calling_context: int) -> int:
        """Its line, where that is known."""
        rows, waiting, number = self._definitions.calling_contexts, list[int](), calling_context
        while number not in self._resolved:
            waiting.append(number)
            number = rows[number].parent
            if len(waiting) > len(rows):
                raise TraceError(f"the trace is damaged: calling context {number} is its own caller")
        for number in reversed(waiting):
            region, place, parent = rows[number]
            self._resolved[number] = self._line(self.call(self._resolved[parent], region), place)
        return self._resolved[calling_context]

    def caller_of(self, calling_context: int) -> int:
        return self.of(self._definitions.calling_contexts[calling_context].parent)

    def _line(self, call: int, place: int) -> int:
        row = self._definitions.places.get(place)
        if not row or not row.line % _UNDEFINED:
            return call
        if (call, place) not in self._lines:
            file = self._definitions.text(row.file)
            self._lines[call, place] = self._contexts.node(call, Kind.LINE, file=file, line=row.line)
        return self._lines[call, place]
