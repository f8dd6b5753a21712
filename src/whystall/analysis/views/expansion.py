"""Grows a tree of rows from the top, largest first, only as far as it is shown."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from whystall.analysis.views.layout import NOTHING, Draft, Label


class Shape(NamedTuple):
    """None is no limit."""

    limit: int | None = None
    """The most children of a row, before the row for the rest."""
    depth: int | None = None
    """The most levels."""
    least: float = 0
    """A row with less goes into the row for the rest."""
    is_hot: bool = False
    """Only the path of largest children, for as long as one costs more than its parent does itself."""
    most_rows: int | None = None
    most_members: int | None = None
    """The most contexts that all rows together stand for."""


@dataclass(slots=True)
class Node:
    draft: Draft
    weight: float
    own_weight: float
    """What the hot path compares its children with."""
    expand: Callable[[], list["Node"]]
    children: list["Node"] = field(default_factory=list)


def grow(roots: list[Node], shape: Shape, *, folds_subtrees: bool) -> tuple[list[Draft], bool]:
    """The rows, parents first, and whether `most_rows` or `most_members` cut any.

    With `folds_subtrees`, the exclusive value of a row for the rest is all that lies under it.
    """
    top = _chosen(roots, 0, shape, folds_subtrees)
    order = count()
    waiting = [(-node.weight, next(order), node, 0) for node in top]
    rows, members, is_pruned = len(top), 0, False
    while waiting:
        *_, node, depth = heapq.heappop(waiting)
        node.draft.depth = depth
        children = node.expand()
        members += len(node.draft.buckets)
        is_full = rows >= (shape.most_rows or math.inf) or members >= (shape.most_members or math.inf)
        if children and not is_full and depth + 1 != shape.depth:
            node.children = _chosen(children, node.own_weight, shape, folds_subtrees)
        node.draft.is_cut = bool(children) and not node.children
        is_pruned |= bool(children) and is_full
        rows += len(node.children)
        for child in node.children:
            heapq.heappush(waiting, (-child.weight, next(order), child, depth + 1))
    return list(_parents_first(top)), is_pruned


def _chosen(siblings: list[Node], parents_own: float, shape: Shape, folds_subtrees: bool) -> list[Node]:
    ranked = sorted(siblings, key=lambda node: -node.weight)
    if shape.is_hot:
        return [node for node in ranked[:1] if node.weight > parents_own]
    kept = [node for node in ranked[: shape.limit] if not shape.least or node.weight >= shape.least]
    rest = ranked[len(kept) :]
    if not rest:
        return kept
    subtrees = np.concatenate([node.draft.subtrees for node in rest])
    buckets = NOTHING if folds_subtrees else np.concatenate([node.draft.buckets for node in rest])
    draft = Draft(Label(f"{len(rest):,} more"), subtrees, buckets, folded=len(rest))
    return [*kept, Node(draft, sum(node.weight for node in rest), 0, list)]


def _parents_first(top: Sequence[Node]) -> Iterator[Draft]:
    waiting = list(reversed(top))
    while waiting:
        node = waiting.pop()
        yield node.draft
        waiting += reversed(node.children)
