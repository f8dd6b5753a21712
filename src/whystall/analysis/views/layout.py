"""A view's rows before they have values: which contexts each row stands for, and which rows are shown.

Rows are laid out once, and can then be given values for any metric and any track. Take this tree:

    1 main
    ├─ 2 solve
    │  └─ 3 solve        a recursive call
    └─ 4 output
       └─ 5 solve

The flat view's row `solve` takes its exclusive value from contexts 2, 3 and 5. It takes its inclusive
value from the subtrees of 2 and 5 only, because 3 lies inside 2 and would count twice.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from whystall.analysis.scan import Costs
from whystall.profile import Contexts
from whystall.profile.arrays import Floats, Ints, Mask, sum_by

NO_CONTEXTS: Ints = np.zeros(0, dtype=np.int64)
# For fewer values, Python is faster than NumPy.
_MAX_VALUES_FOR_A_SET = 200


class Label(NamedTuple):
    name: str
    file: str | None = None
    line: int | None = None
    module: str | None = None


@dataclass(slots=True)
class LayoutRow:
    label: Label
    subtrees: Ints
    """The inclusive values of these contexts add up to the row's. None lies under another."""
    members: Ints
    """The row's exclusive value is the sum of all that the layout's `owner` gives to these contexts."""
    without_subtrees: Ints = field(default_factory=lambda: NO_CONTEXTS)
    """These contexts add only their exclusive values to the row's inclusive one."""
    depth: int | None = None
    call_site: int | None = None
    folded: int = 0
    """If it is the row for the rest, it stands for this many rows."""
    is_cut: bool = False


@dataclass(frozen=True)
class Layout:
    rows: Sequence[LayoutRow]
    owner: Ints
    """Each context's exclusive value counts as that of this context, as a line's does as its call's."""

    @property
    def cells(self) -> int:
        """`inclusive` holds this many numbers at once for each track."""
        return len(self._subtrees.contexts) + len(self._without_subtrees.contexts) + len(self.rows)

    @property
    def lacks_inclusive(self) -> Mask:
        """A top row that folds several functions has no inclusive value, since they may call each other."""
        return np.array([bool(row.folded and len(row.members) and not row.depth) for row in self.rows], bool)

    def estimated_paths(self, contexts: Contexts, *, is_top_down: bool) -> list[bool]:
        """A call graph has the totals of functions and direct calls, so only longer paths are estimates."""
        if not contexts.is_estimated.any():
            return [False] * len(self.rows)
        return [
            (is_top_down or (row.depth or 0) > 1) and bool(contexts.is_estimated[row.subtrees].any())
            for row in self.rows
        ]

    def inclusive(self, costs: Costs) -> Floats:
        sums = self._subtrees.sum(costs.inclusive)
        if len(self._without_subtrees.contexts):
            sums += self._without_subtrees.sum(costs.exclusive)
        return sums

    def exclusive(self, costs: Costs) -> Floats:
        """A folded row without members stands for whole subtrees, whose cost no other row shows."""
        own = self._members.sum(sum_by(self.owner, costs.exclusive, len(self.owner)))
        is_whole = np.array([bool(row.folded) and not len(row.members) for row in self.rows], bool)
        return np.where(is_whole, self.inclusive(costs), own)

    def largest_first(self, exclusive: Floats, inclusive: Floats, limit: int | None) -> "Layout":
        """Sort a flat view's rows by these values, and fold those after the limit into one."""
        rows = [self.rows[row] for row in np.lexsort((-inclusive, -exclusive)).tolist()]
        if limit and (rest := rows[limit:]):
            members = np.concatenate([row.members for row in rest])
            rows[limit:] = [row_for_the_rest(members, len(rest))]
        return Layout(rows, self.owner)

    @cached_property
    def _subtrees(self) -> "_ContextLists":
        return _ContextLists([row.subtrees for row in self.rows])

    @cached_property
    def _without_subtrees(self) -> "_ContextLists":
        return _ContextLists([row.without_subtrees for row in self.rows])

    @cached_property
    def _members(self) -> "_ContextLists":
        return _ContextLists([row.members for row in self.rows])


class _ContextLists:
    """A list of contexts for each row, joined in one array so that one NumPy call sums them all."""

    def __init__(self, lists: Sequence[Ints]) -> None:
        self.contexts = np.concatenate([NO_CONTEXTS, *lists])
        lengths = np.array([len(contexts) for contexts in lists], dtype=np.int64)
        starts, is_long = np.cumsum(lengths) - lengths, lengths > 1
        # Most rows of a tree have one context, and `reduceat` is slow for those.
        self._firsts, self._empty_rows = np.append(self.contexts, 0)[starts], np.flatnonzero(lengths == 0)
        self._long_rows, self._in_long_rows = np.flatnonzero(is_long), self.contexts[is_long.repeat(lengths)]
        self._starts = np.cumsum(lengths[is_long]) - lengths[is_long]

    def sum(self, values: Floats) -> Floats:
        sums: Floats = values[self._firsts]
        sums[self._empty_rows] = 0
        sums[self._long_rows] = np.add.reduceat(values[self._in_long_rows], self._starts)
        return sums


def row_for_the_rest(members: Ints, folded: int) -> LayoutRow:
    return LayoutRow(Label(f"{folded:,} more"), NO_CONTEXTS, members, folded=folded)


def label_at(contexts: Contexts, name: str, context: int) -> Label:
    file, line = contexts.file.item(context), contexts.line.item(context)
    return _label(contexts, name, file, line, contexts.module.item(context))


def label_of(contexts: Contexts, name: str, members: Ints) -> Label:
    """Label a row with the file, line and module on which all its members agree."""
    files, lines, modules = contexts.file[members], contexts.line[members], contexts.module[members]
    return _label(contexts, name, _common_value(files), _common_value(lines), _common_value(modules))


def runs_of(keys: Ints) -> list[slice]:
    """Find the stretches of equal keys."""
    changes = ((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist()
    return list(map(slice, [0, *changes], [*changes, len(keys)])) if len(keys) else []


def _label(contexts: Contexts, name: str, file: int, line: int, module: int) -> Label:
    strings = contexts.strings
    return Label(name, strings[file] or None, (file and line) or None, strings[module] or None)


def _common_value(values: Ints) -> int:
    if len(values) > _MAX_VALUES_FOR_A_SET:
        values = np.array([values.max(), values.min(where=values != 0, initial=values.max())])
    known = set(values.tolist()) - {0}
    return int(known.pop()) if len(known) == 1 else 0


# ---- Growing a tree of rows


class TreeLimits(NamedTuple):
    """How much of a tree is shown. None is no limit."""

    max_children: int | None = None
    max_depth: int | None = None
    min_weight: float = 0
    """Lighter rows go into their parent's row for the rest, as do those beyond `max_children`."""
    hot_path_only: bool = False
    """Follow only the largest child, for as long as it costs more than its parent does itself."""
    max_rows: float = math.inf
    max_members: float = math.inf
    """All rows together stand for at most about this many contexts."""


@dataclass(slots=True)
class Node:
    """A row of a tree, whose children are made only if they may be shown."""

    row: LayoutRow
    weight: float
    own_weight: float
    """The hot path goes on only to a child that weighs more than this."""
    expand: Callable[[], list["Node"]]
    children: list["Node"] = field(default_factory=list)


def grow(roots: list[Node], limits: TreeLimits, *, folds_subtrees: bool) -> tuple[list[LayoutRow], bool]:
    """Expand the heaviest rows first. Return the rows, parents first, and whether room ran out.

    With `folds_subtrees`, the exclusive value of a row for the rest is all that lies under it.
    """
    top = _shown(roots, 0, limits, folds_subtrees)
    tie_breaker = count()
    heap = [(-node.weight, next(tie_breaker), node, 0) for node in top]
    row_count, member_count, is_pruned = len(top), 0, False
    while heap:
        *_, node, depth = heapq.heappop(heap)
        node.row.depth = depth
        children = node.expand()
        member_count += len(node.row.members)
        is_full = row_count >= limits.max_rows or member_count >= limits.max_members
        if children and not is_full and depth + 1 != limits.max_depth:
            node.children = _shown(children, node.own_weight, limits, folds_subtrees)
        node.row.is_cut = bool(children) and not node.children
        is_pruned |= bool(children) and is_full
        row_count += len(node.children)
        for child in node.children:
            heapq.heappush(heap, (-child.weight, next(tie_breaker), child, depth + 1))
    return list(_parents_first(top)), is_pruned


def _shown(
    siblings: list[Node], parent_weight: float, limits: TreeLimits, folds_subtrees: bool
) -> list[Node]:
    ranked = sorted(siblings, key=lambda node: -node.weight)
    if limits.hot_path_only:
        return [node for node in ranked[:1] if node.weight > parent_weight]
    kept = ranked[: limits.max_children]
    if limits.min_weight:
        kept = [node for node in kept if node.weight >= limits.min_weight]
    rest = ranked[len(kept) :]
    if not rest:
        return kept
    subtrees = np.concatenate([node.row.subtrees for node in rest])
    members = NO_CONTEXTS if folds_subtrees else np.concatenate([node.row.members for node in rest])
    row = LayoutRow(Label(f"{len(rest):,} more"), subtrees, members, folded=len(rest))
    return [*kept, Node(row, sum(node.weight for node in rest), own_weight=0, expand=list)]


def _parents_first(top: Sequence[Node]) -> Iterator[LayoutRow]:
    stack = list(reversed(top))
    while stack:
        node = stack.pop()
        yield node.row
        stack += reversed(node.children)
