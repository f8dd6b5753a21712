"""Builds a tree of contexts from whole columns, for a reader that needs no loop over them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Ints
from whystall.profile.contexts import Contexts, Kind, depth_first


class Nodes(NamedTuple):
    """The arguments of many calls of `ContextsBuilder.node`. The root is first, and parents precede children.

    `function`, `file` and `module` index a list of distinct strings that starts with "".
    """

    parent: Ints
    kind: Ints
    function: Ints
    file: Ints
    line: Ints
    module: Ints
    address: Ints


def build_tree(nodes: Nodes, strings: Sequence[str]) -> tuple[Contexts, Ints]:
    """Give what `ContextsBuilder.build` would: the tree, and the position in it of each node."""
    # Rows of equal cost are shown in the order in which the input first names them.
    names = np.stack([nodes.function, nodes.file, nodes.module], axis=1)
    first_use = np.full(len(strings), names.size)
    np.minimum.at(first_use, names.ravel(), np.arange(names.size))
    by_first_use = np.argsort(first_use)
    used = by_first_use[first_use[by_first_use] < names.size]

    position, size = depth_first(nodes.parent.tolist())
    order = np.argsort(position)
    function, file, module = np.argsort(by_first_use)[names[order].T.copy()]
    tree = Contexts(
        parent=position[nodes.parent[order]],
        end=(position + size)[order],
        kind=nodes.kind[order],
        function=function,
        file=file,
        line=nodes.line[order],
        module=module,
        address=nodes.address[order],
        text=np.zeros_like(order),
        strings=tuple(strings[number] for number in used.tolist()),
    )
    return _inherit(tree), position


def _inherit(tree: Contexts) -> Contexts:
    """Fill in what each context lacks from its ancestors, by the rules of `ContextsBuilder.child`."""
    is_named = tree.function != 0
    is_under_call = np.isin(tree.kind[tree.parent], (Kind.CALL, Kind.INLINED))
    may_inherit_line = (tree.kind == Kind.INSTRUCTION) & ~is_named & ~is_under_call
    return replace(
        tree,
        function=tree.function[tree.nearest(is_named)],
        file=tree.file[tree.nearest(is_named | (tree.file != 0))],
        line=tree.line[tree.nearest(~may_inherit_line | (tree.line != 0))],
        module=tree.module[tree.nearest((tree.kind == Kind.CALL) | (tree.module != 0))],
    )
