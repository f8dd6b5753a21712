"""The tree of calls, lines and instructions, held as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Ints, Mask

ROOT = 0


class Kind(IntEnum):
    ROOT = 0
    CALL = 1
    INLINED = 2
    LINE = 3
    INSTRUCTION = 4
    ENTRY = 5
    """Where a thread starts."""
    LOOP = 6
    BLOCK = 7
    """Other code that has a place, such as a stretch from another file."""


class Frame(NamedTuple):
    """One level of a call stack: a function, and the line reached in it if that is known."""

    function: str
    file: str = ""
    line: int = 0
    inlined: bool = False


@dataclass(frozen=True)
class Contexts:
    """A tree in depth-first order: the subtree of context `c` is the slice `c:end[c]`.

    `function`, `file`, `module` and `text` index `strings`, where 0 is "" and means unknown, as
    does line 0. A context repeats the function and line that it lies in, but a frame has those of its
    function's definition. The root is its own parent.
    """

    parent: Ints
    end: Ints
    kind: Ints
    function: Ints
    file: Ints
    line: Ints
    module: Ints
    address: Ints
    """For an instruction, its offset in the function that holds its code."""
    text: Ints
    """For an instruction, its disassembly."""
    strings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def is_frame(self) -> Mask:
        return np.isin(self.kind, (Kind.ENTRY, Kind.CALL, Kind.INLINED))

    @cached_property
    def depth(self) -> Ints:
        """The root's is 0."""
        return np.arange(len(self)) - np.cumsum(np.bincount(self.end))[:-1]

    def call_site(self, context: int) -> tuple[str | None, int | None]:
        """The file and line of a frame's parent, if that is a place in its caller."""
        file, line = self.strings[self.file[context]], int(self.line[context])
        return (file, line) if file and line and not self.is_frame[context] else (None, None)

    def outermost(self, contexts: Sequence[int] | Ints) -> Ints:
        """Of contexts in rising order, those that lie under none of the others."""
        starts = np.asarray(contexts, dtype=np.int64)
        covered_to = np.maximum.accumulate(np.append(0, self.end[starts]))[:-1]
        return starts[starts >= covered_to]

    def within(self, roots: Ints, contexts: Ints) -> Mask:
        """Whether each context lies under one of the roots, which are in rising order and not nested."""
        before = np.searchsorted(roots, contexts, "right")
        return contexts < np.append(0, self.end[roots])[before]

    def nearest(self, wanted: Mask) -> Ints:
        """For each context, the closest of itself and its ancestors that is wanted, or else the root."""
        found = np.where(wanted, np.arange(len(self)), self.parent)
        # Each round doubles the distance covered, so a tree of any depth takes few rounds.
        while not np.array_equal(further := found[found], found):
            found = further
        return found


class _Row(NamedTuple):
    parent: int
    kind: int
    function: int = 0
    file: int = 0
    line: int = 0
    module: int = 0
    address: int = 0
    text: int = 0


class ContextsBuilder:
    """Grows the tree in any order. Adding the same context twice gives the same id."""

    def __init__(self) -> None:
        self._rows = [_Row(ROOT, Kind.ROOT)]
        self._ids: dict[_Row, int] = {}
        self._strings = {"": 0}

    def stack(self, frames: Iterable[Frame], *, parent: int = ROOT, module: str = "") -> int:
        """The context at the end of a call stack that is given outermost frame first."""
        for frame in frames:
            kind = Kind.INLINED if frame.inlined else Kind.CALL
            call = _Row(parent, kind, self._intern(frame.function), module=self._intern(module))
            parent = self._add(call)
            if frame.line:
                file = self._intern(frame.file)
                parent = self._add(call._replace(parent=parent, kind=Kind.LINE, file=file, line=frame.line))
        return parent

    def instruction(self, parent: int, address: int, text: str = "") -> int:
        around = self._rows[parent]
        return self._add(
            around._replace(parent=parent, kind=Kind.INSTRUCTION, address=address, text=self._intern(text))
        )

    def node(
        self,
        parent: int,
        kind: Kind,
        *,
        function: str = "",
        file: str = "",
        line: int = 0,
        module: str = "",
        address: int = 0,
    ) -> int:
        """A new context, even if it has a twin. Unless it is a frame, it inherits what it lacks."""
        around = _Row(parent, kind) if function else self._rows[parent]
        if kind is Kind.INSTRUCTION and not line and around.kind not in (Kind.CALL, Kind.INLINED):
            line = around.line
        self._rows.append(
            _Row(
                parent,
                kind,
                self._intern(function) or around.function,
                self._intern(file) or around.file,
                line,
                self._intern(module) or (self._rows[parent].module if kind is not Kind.CALL else 0),
                address,
            )
        )
        return len(self._rows) - 1

    def build(self) -> tuple[Contexts, Ints]:
        """The finished tree, and the index in it of each id that this builder gave out."""
        table = np.fromiter(chain.from_iterable(self._rows), np.int64).reshape(len(self._rows), -1)
        columns = dict(zip(_Row._fields, table.T, strict=True))
        index, size = _depth_first(columns["parent"].tolist())
        columns["parent"] = index[columns["parent"]]
        columns["end"] = index + size
        order = np.argsort(index)
        ordered = {name: column[order] for name, column in columns.items()}
        return Contexts(**ordered, strings=tuple(self._strings)), index

    def _add(self, row: _Row) -> int:
        context = self._ids.setdefault(row, len(self._rows))
        if context == len(self._rows):
            self._rows.append(row)
        return context

    def _intern(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))


def _depth_first(parents: list[int]) -> tuple[Ints, Ints]:
    """Each node's depth-first position and subtree size. Parents must come before their children."""
    size = [1] * len(parents)
    for node in range(len(parents) - 1, 0, -1):
        size[parents[node]] += size[node]
    position = [0] * len(parents)
    next_child = [1] * len(parents)
    for node in range(1, len(parents)):
        position[node] = next_child[parents[node]]
        next_child[parents[node]] += size[node]
        next_child[node] = position[node] + 1
    return np.array(position, dtype=np.int64), np.array(size, dtype=np.int64)
