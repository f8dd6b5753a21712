"""The calling-context view: each call, under its caller."""

from functools import partial

import numpy as np

from whystall.analysis.scan import Costs
from whystall.analysis.views.expansion import Node, Shape, grow
from whystall.analysis.views.flat import NO_CONTEXT, loop_name
from whystall.analysis.views.layout import NOTHING, Draft, Label, Layout, label_at
from whystall.profile import ROOT, Contexts, Kind
from whystall.profile.arrays import Ints, sum_by
from whystall.symbols.names import file_name


def top_down(
    contexts: Contexts, costs: Costs, shape: Shape, focus: Ints | None, *, with_lines: bool
) -> Layout:
    """From the contexts in `focus`, or from the top. A call's exclusive value has what is not shown in it."""
    is_shown = contexts.is_frame.copy()
    if with_lines:
        is_shown |= (contexts.kind == Kind.LOOP) | ((contexts.kind == Kind.LINE) & (contexts.line > 0))
    bucket = contexts.nearest(is_shown)
    own = sum_by(bucket, costs.exclusive, len(contexts))
    shown = np.flatnonzero(is_shown & ((costs.inclusive != 0) | (costs.exclusive != 0)))
    parents = bucket[contexts.parent[shown]]
    by_parent = shown[np.argsort(parents, kind="stable")]
    first_child = np.append(0, np.cumsum(np.bincount(parents, minlength=len(contexts))))

    def nodes(siblings: Ints) -> list[Node]:
        return [
            Node(_draft(contexts, c), costs.inclusive.item(c), own.item(c), partial(children, c))
            for c in siblings.tolist()
        ]

    def children(parent: int) -> list[Node]:
        return nodes(by_parent[first_child.item(parent) : first_child.item(parent + 1)])

    roots = children(ROOT) if focus is None else nodes(focus[costs.inclusive[focus] != 0])
    drafts, _ = grow(roots, shape, folds_subtrees=True)
    if own[ROOT] and focus is None and not shape.is_hot:
        unplaced = np.flatnonzero(bucket == ROOT)
        drafts.append(Draft(Label(NO_CONTEXT), NOTHING, np.array([ROOT]), unplaced, depth=0))
    return Layout(drafts, bucket)


def _draft(contexts: Contexts, context: int) -> Draft:
    members, is_frame = np.array([context]), contexts.is_frame[context]
    if is_frame:
        name = contexts.strings[contexts.function[context]]
    elif contexts.kind[context] == Kind.LOOP:
        name = loop_name(contexts, context)
    else:
        name = f"{file_name(contexts.strings[contexts.file[context]])}:{contexts.line[context]}"
    call_site = contexts.parent.item(context) if is_frame else None
    return Draft(label_at(contexts, name, context), members, members, call_site=call_site)
