"""The call tree: its contexts, and the orders in which tables list its nodes.

Score-P records a task twice: as a stub where it ran, which is often a barrier, and with its callees under
the node TASKS, which is no part of its parent's value. Here only the second counts.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from whystall.inputs import Input
from whystall.profile import ROOT, Contexts
from whystall.profile.arrays import Ints, Mask
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.cube.anchor import Anchor, Definition
from whystall.readers.scorep import add_call

NONE = -1
_GROUPS = ("TASKS", "THREADS", "KERNELS", "PARALLEL", "PER PROCESS METRICS")


@dataclass(frozen=True)
class Calls:
    """Nodes are numbered depth first, which is the order of an exclusive metric's rows."""

    program: str
    """Empty if the file does not name it."""
    contexts: Contexts
    context: Ints
    """Of each node, or NONE for a task's stub."""
    is_apart: Mask
    """Whether a node's value is left out of its parent's inclusive one."""
    end: Ints
    """The subtree of node `n` is `n:end[n]`."""
    inclusive_order: Ints
    """The nodes as an inclusive metric lists them."""

    def callers_among(self, nodes: Ints) -> Ints:
        """For nodes in rising order, the position among them of each one's nearest caller, or NONE."""
        callers, path = [], [(NONE, len(self.end))]
        for position, (node, end) in enumerate(zip(nodes.tolist(), self.end[nodes].tolist(), strict=True)):
            while path[-1][1] <= node:
                path.pop()
            callers.append(path[-1][0])
            path.append((position, end))
        return np.where(self.is_apart[nodes], NONE, np.array(callers, dtype=np.int64))


def read_calls(file: Input, anchor: Anchor) -> Calls:
    nodes = list(anchor["cnode"].values())
    position: dict[Definition | None, int] = {node: index for index, node in enumerate(nodes)}
    parents = [position.get(node.parent, NONE) for node in nodes]
    regions = [_region(file, anchor, node) for node in nodes]
    children = defaultdict[int, list[int]](list)
    for node, parent in enumerate(parents):
        children[parent].append(node)
    is_apart = np.array([(region["role"], region["name"]) == ("artificial", "TASKS") for region in regions])
    contexts, context = _contexts(parents, regions)
    context[_stubs(regions, children, is_apart)] = NONE
    # Each node is followed by all its children, before any of theirs.
    order = []
    for node, parent in enumerate(parents):
        order += [node, *children[node]] if parent == NONE else children[node]
    program = _program([regions[node] for node in children[NONE]])
    return Calls(program, contexts, context, is_apart, _ends(parents), np.array(order))


def _region(file: Input, anchor: Anchor, node: Definition) -> Definition:
    number = node.whole("calleeId")
    if number is None or number not in anchor["region"]:
        raise file.error(f"its anchor.xml is damaged: cnode {node.number} calls no region that is defined")
    return anchor["region"][number]


def _stubs(regions: list[Definition], children: dict[int, list[int]], is_apart: Mask) -> list[int]:
    tasks = {task for root in np.flatnonzero(is_apart).tolist() for task in children[root]}
    called = {regions[task] for task in tasks if regions[task]["role"].startswith("task")}
    return [n for n, region in enumerate(regions) if region in called and n not in tasks and not children[n]]


def _program(roots: list[Definition]) -> str:
    """Newer versions of Score-P name the root after it."""
    names = (root["name"] for root in roots if root["role"] == "artificial")
    return next((name for name in names if name and name not in _GROUPS), "")


def _ends(parents: list[int]) -> Ints:
    ends = list(range(1, len(parents) + 1))
    for node in reversed(range(len(parents))):
        if parents[node] != NONE:
            ends[parents[node]] = max(ends[parents[node]], ends[node])
    return np.array(ends)


def _contexts(parents: list[int], regions: list[Definition]) -> tuple[Contexts, Ints]:
    """Nodes that differ only in their parameters share a context."""
    builder, made, ids = ContextsBuilder(), dict[tuple[int, int], int](), list[int]()
    for parent, region in zip(parents, regions, strict=True):
        caller = ROOT if parent == NONE else ids[parent]
        if (caller, region.number) not in made:
            made[caller, region.number] = _call(builder, caller, region)
        ids.append(made[caller, region.number])
    contexts, index = builder.build()
    return contexts, index[ids]


def _call(builder: ContextsBuilder, caller: int, region: Definition) -> int:
    name = region["name"] or region["mangled_name"] or f"<region {region.number}>"
    return add_call(builder, caller, name, region["mod"], region.whole("begin") or 0)
