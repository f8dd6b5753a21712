"""Grows the tree of contexts from whole call stacks, a frame at a time."""

from typing import NamedTuple

from whystall.profile import ROOT, Kind
from whystall.profile.contexts import ContextsBuilder
from whystall.symbols.names import UNKNOWN

_LINES = range(1, 1 << 31)


class Function(NamedTuple):
    name: str
    module: str = ""
    file: str = ""
    first_line: int = 0


class Site(NamedTuple):
    """A function, and the line reached in its file."""

    function: Function
    line: int = 0
    inlined: bool = False


class SiteTree:
    def __init__(self, contexts: ContextsBuilder) -> None:
        self._contexts = contexts
        self._calls: dict[tuple[int, Function, bool], int] = {}
        self._lines: dict[tuple[int, int], int] = {}

    def enter(self, caller: int, site: Site) -> int:
        """The same caller and site give the same context."""
        function, line, inlined = site
        key = (caller, function, inlined and caller != ROOT)
        if (call := self._calls.get(key)) is None:
            call = self._calls[key] = self._contexts.node(
                caller,
                Kind.INLINED if key[2] else Kind.CALL,
                function=function.name or UNKNOWN,
                file=function.file,
                line=function.first_line if function.first_line in _LINES else 0,
                module=function.module,
            )
        if not function.file or line not in _LINES:
            return call
        if (call, line) not in self._lines:
            self._lines[call, line] = self._contexts.node(call, Kind.LINE, line=line)
        return self._lines[call, line]
