"""The tree of calls, lines and instructions, held as columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import chain, count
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
    """A thread starts here."""
    LOOP = 6
    BLOCK = 7
    """This is any other code that has a place, such as a stretch from another file."""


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
    """An instruction's address is its offset in the function that holds its code."""
    text: Ints
    """An instruction's text is its disassembly. Any other context has one only to mark it as estimated."""
    strings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def is_frame(self) -> Mask:
        return np.isin(list(Kind), (Kind.ENTRY, Kind.CALL, Kind.INLINED))[self.kind]

    @cached_property
    def is_estimated(self) -> Mask:
        """Mark the contexts whose paths were not recorded, but worked out from a call graph."""
        return np.asarray((self.text != 0) & (self.kind != Kind.INSTRUCTION))

    @cached_property
    def depth(self) -> Ints:
        """Count each context's ancestors: the earlier contexts whose subtrees have not yet ended."""
        ended = np.cumsum(np.bincount(self.end))[:-1]
        return np.arange(len(self)) - ended

    @cached_property
    def frame_of(self) -> Ints:
        """Give for each context the call that it lies in, inlined or not, or else the root."""
        return self.nearest(self.is_frame)

    def call_path(self, frame: int) -> list[int]:
        """List the frames from the outermost down to this one. The root has none."""
        frames, caller_of = [], self._caller_of
        while frame != ROOT:
            frames.append(frame)
            frame = caller_of[frame]
        return frames[::-1]

    @cached_property
    def _caller_of(self) -> list[int]:
        return list(self.frame_of[self.parent].tolist())

    def call_site(self, context: int) -> tuple[str | None, int | None]:
        """Give the file and line of a call. `context` is the parent of the frame that was called."""
        file, line = self.strings[self.file[context]], int(self.line[context])
        return (file, line) if file and line and not self.is_frame[context] else (None, None)

    def outermost(self, contexts: Sequence[int] | Ints) -> Ints:
        """Keep the contexts that lie under none of the others. They must be in rising order."""
        starts = np.asarray(contexts, dtype=np.int64)
        covered_to = np.maximum.accumulate(np.append(0, self.end[starts]))[:-1]
        return starts[starts >= covered_to]

    def within(self, roots: Ints, contexts: Ints) -> Mask:
        """Tell whether each context lies under one of the roots, which are in rising order and not nested."""
        before = np.searchsorted(roots, contexts, "right")
        return contexts < np.append(0, self.end[roots])[before]

    def nearest(self, mask: Mask) -> Ints:
        """Find for each context the closest of itself and its ancestors in the mask, or else the root."""
        found = np.where(mask, np.arange(len(self)), self.parent)
        # Each round doubles the distance covered, so a tree of any depth takes few rounds.
        while not np.array_equal(further := found[found], found):
            found = further
        return found


class _Step(NamedTuple):
    """All of a context but its parent. Many contexts share a step, as a function is reached on many paths."""

    kind: int
    function: int = 0
    file: int = 0
    line: int = 0
    module: int = 0
    address: int = 0
    text: int = 0


class ContextsBuilder:
    """Grows the tree in any order, and hands out ids that `build` maps to positions in the finished tree.

    Every method but `node` finds a context if it is there already, so a reader needs no cache of its own.

    - `child` goes down one level, `stack` down a whole call stack, and `instruction` to an instruction.
    - `step` and `path` do the same in two stages, for a reader that meets the same frame many times.
    - `node` always adds a context.
    """

    def __init__(self) -> None:
        self._strings = defaultdict(count(1).__next__, {"": 0})
        self._steps = [_Step(Kind.ROOT)]
        self._step_ids: dict[_Step, int] = {}
        self._parent_of, self._step_of = [ROOT], [0]
        self._children: dict[int, int] = {}

    def child(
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
        """Find or add a child. Unless it names a function, it inherits what it lacks from its parent."""
        return self.path([self._step_under(parent, kind, function, file, line, module, address)], parent)

    def stack(self, frames: Iterable[Frame], *, parent: int = ROOT, module: str = "") -> int:
        """Find or add the context at the end of a call stack, whose outermost frame comes first."""
        steps = []
        for frame in frames:
            steps.append(
                self.step(Kind.INLINED if frame.inlined else Kind.CALL, frame.function, module=module)
            )
            if frame.line:
                steps.append(self.step(Kind.LINE, frame.function, frame.file, frame.line, module))
        return self.path(steps, parent)

    def instruction(self, parent: int, address: int, text: str = "") -> int:
        """Find or add an instruction, which has the function and line of its parent."""
        _, function, file, line, module, _, _ = self._steps[self._step_of[parent]]
        step = _Step(Kind.INSTRUCTION, function, file, line, module, address, self._strings[text])
        return self.path([self._step_id(step)], parent)

    def step(self, kind: Kind, function: str, file: str = "", line: int = 0, module: str = "") -> int:
        """Describe one level of the tree, and get an id that `path` takes under any parent."""
        strings = self._strings
        return self._step_id(_Step(kind, strings[function], strings[file], line, strings[module]))

    def path(self, steps: Iterable[int], parent: int = ROOT) -> int:
        """Find or add the context that these steps lead down to."""
        children, parent_of = self._children, self._parent_of
        for step in steps:
            # One number as the key takes less memory and time than a pair.
            child = children.setdefault(step << 32 | parent, len(parent_of))
            if child == len(parent_of):
                parent_of.append(parent)
                self._step_of.append(step)
            parent = child
        return parent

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
        """Add a context as `child` does, but a new one even if an equal one is there.

        This is for inputs that number their contexts, and may hold two that we cannot tell apart.
        """
        self._step_of.append(self._step_under(parent, kind, function, file, line, module, address))
        self._parent_of.append(parent)
        return len(self._parent_of) - 1

    def graft(self, other: Contexts) -> Ints:
        """Find or add every context of a finished tree, and give the id of each."""
        string_of = np.array([self._strings[text] for text in other.strings])
        function, file, module, text = string_of[[other.function, other.file, other.module, other.text],]
        steps = np.stack([other.kind, function, file, other.line, module, other.address, text], axis=1)
        ids = [ROOT]
        for parent, step in zip(other.parent[1:].tolist(), steps[1:].tolist(), strict=True):
            ids.append(self.path([self._step_id(_Step(*step))], ids[parent]))
        return np.array(ids)

    def mark_estimated(self, context: int) -> None:
        """Record that the input does not say how much cost, if any, took the path to this context."""
        step = self._steps[self._step_of[context]]
        self._step_of[context] = self._step_id(step._replace(text=self._strings["estimated"]))

    def build(self) -> tuple[Contexts, Ints]:
        """Give the finished tree, and the position in it of each id that was handed out."""
        position, size = depth_first(self._parent_of)
        order = np.argsort(position)
        steps = np.fromiter(chain.from_iterable(self._steps), np.int64).reshape(-1, len(_Step._fields))
        step_of = np.array(self._step_of)[order]
        columns = {name: column[step_of] for name, column in zip(_Step._fields, steps.T, strict=True)}
        parent, end = position[self._parent_of][order], (position + size)[order]
        return Contexts(parent, end, **columns, strings=tuple(self._strings)), position

    def _step_under(
        self, parent: int, kind: Kind, function: str, file: str, line: int, module: str, address: int
    ) -> int:
        outer, strings = self._steps[self._step_of[parent]], self._strings
        function_id, file_id, module_id = strings[function], strings[file], strings[module]
        if not function:
            function_id, file_id = outer.function, file_id or outer.file
            # A frame's line is that of its definition, where its instructions need not lie.
            if kind is Kind.INSTRUCTION and outer.kind not in (Kind.CALL, Kind.INLINED):
                line = line or outer.line
        # Only a real call can lead into another module.
        if kind is not Kind.CALL:
            module_id = module_id or outer.module
        return self._step_id(_Step(kind, function_id, file_id, line, module_id, address))

    def _step_id(self, step: _Step) -> int:
        number = self._step_ids.setdefault(step, len(self._steps))
        if number == len(self._steps):
            self._steps.append(step)
        return number


def depth_first(parents: list[int]) -> tuple[Ints, Ints]:
    """Give each node's depth-first position and subtree size. Parents must come before their children."""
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
